import { expect, test } from 'vitest';
import { COMMANDS } from '../../src/cli/flags/commands.js';
import { examplesText } from '../../src/cli/flags/help.js';
import { buildProgram } from '../../src/cli/flags/program.js';
import { expectFailure, run } from '../support/cli.js';

const withVerbs = (command) => [command, ...command.commands.flatMap(withVerbs)];
const helpOf = (command, width) => command.configureOutput({ getOutHelpWidth: () => width }).helpInformation();
const named = (name) => buildProgram().commands.find((command) => command.name() === name);
const EXAMPLES = Object.values(COMMANDS)
  .flatMap((schema) => [schema, ...Object.values(schema.verbs ?? {})])
  .flatMap(({ examples = [] }) => examples);

test.each([40, 60, 80])('every help fits %i columns, with its rarer flags too', (width) => {
  const lines = withVerbs(buildProgram()).flatMap((command) => {
    for (const flag of command.options) flag.hideHelp(false);
    return helpOf(command, width).split('\n').slice(1);
  });
  expect(lines.length).toBeGreaterThan(500);
  // A flag's own name cannot be broken.
  expect(lines.filter((line) => line.length > width && !/^ {2}--\S+ <\w+>$/.test(line))).toEqual([]);
});

test.each([60, 80])('examples fit %i columns, and can still be pasted', (width) => {
  const text = examplesText(EXAMPLES, width);
  expect(text.split('\n').filter((line) => line.length > width)).toEqual([]);
  expect(text.replaceAll('\\\n    ', '').split('\n  ').slice(1)).toEqual(EXAMPLES);
});

test('the help has one order, says whose a flag is, and speaks of training only where there was one', () => {
  const [match, train, predict] = ['match', 'train', 'predict'].map((name) => helpOf(named(name), 200));
  expect(match.match(/^\w+(?=:$)/gm)).toEqual(['Link', 'Data', 'Privacy', 'Watching', 'General']);
  expect(predict.match(/^\w+(?=:$)/gm).slice(2)).toEqual(['Explaining', 'Privacy', 'Speed', 'Watching', 'General']);
  expect(train).toMatch(/--max-cuts <n> +\(follower\) /);
  expect(train).toMatch(/--trees <n> +\(leader\) /);
  expect(train).toMatch(/both parties give it: network, trees or scorecard; default: network\n/);
  expect(match).toContain('--min-overlap');
  expect(match).not.toContain('training');
  expect(predict).toContain('or as in training');
});

test('a misspelt command gets a suggestion', async () => {
  expectFailure(await run(['trian']), 2, /unknown command 'trian'\n\(Did you mean train\?\)/);
});
