// The command line's parser, built from the schemas in `commands.ts`.
import { readFileSync } from 'node:fs';
import { Command, Option } from 'commander';
import { packagePath } from '../../core/package-path.js';
import { COMMANDS } from './commands.js';
import type { CommandSchema } from './commands.js';
import { applyConfigFile } from './config-file.js';
import { flagsFor } from './flag.js';

/** The script that supervised processes run. */
export const PROGRAM = packagePath('dist/cli/main.js');

const examplesText = (examples: string[]): string => `\nExamples:\n  ${examples.join('\n  ')}`;

function addCommand(
  program: Command,
  name: string,
  { summary, argument, options, examples, verbs }: CommandSchema,
): void {
  const command = program
    .command(name, { isDefault: name === 'train' })
    .description(summary)
    .optionsGroup('General:')
    .helpOption('-h, --help', 'show this help');
  if (argument) command.argument(argument);
  if (argument === '<command...>') command.passThroughOptions();
  if (examples) command.addHelpText('after', examplesText(examples));
  if (verbs) command.enablePositionalOptions();
  for (const [verb, schema] of Object.entries(verbs ?? {})) addCommand(command, verb, schema);
  const flags = flagsFor(options);
  for (const flag of flags)
    command.addOption(flag).on(`option:${flag.name()}`, (text: string) => flag.typed.push(text));
  if (!flags.some(({ hidden }) => hidden)) return;
  command.addOption(new Option('--help-all', 'show the rarer flags too')).on('option:help-all', () => {
    for (const flag of flags) flag.hideHelp(false);
    command.help();
  });
}

export function buildProgram(): Command {
  const { version } = JSON.parse(readFileSync(packagePath('package.json'), 'utf8')) as { version: string };
  const program = new Command('fedbridge')
    .description('Two organisations train one model on their own columns, without sharing a row.')
    .addHelpText('after', examplesText(['fedbridge demo', ...COMMANDS.train.examples, 'fedbridge train --help']))
    .version(version)
    .enablePositionalOptions()
    .configureOutput({
      outputError: (text, write) =>
        write(
          text.replace(
            /(too many arguments for '(train|match|screen|predict|serve)'.*)/,
            '$1 Give the data with --data.',
          ),
        ),
    })
    .exitOverride();
  for (const [name, schema] of Object.entries(COMMANDS)) addCommand(program, name, schema);
  return program;
}

/** The command that the arguments choose, with its flags read. Throws a CommanderError once help or a fault is printed. */
export function parseCommand(args: string[]): Command {
  const program = buildProgram();
  let chosen = program;
  for (const command of program.commands.flatMap((one) => (one.commands.length > 0 ? one.commands : [one])))
    command.action(() => void (chosen = command));
  const [first = '--help'] = args;
  if (!first.startsWith('-') && first !== 'help' && !Object.hasOwn(COMMANDS, first)) {
    program.error(`error: unknown command '${first}'. See fedbridge --help.`);
  }
  program.parse(args.length > 0 ? args : [first], { from: 'user' });
  applyConfigFile(chosen);
  return chosen;
}
