// The command line's parser, built from the schemas in `commands.ts`.
import { readFileSync } from 'node:fs';
import { Command, Option } from 'commander';
import { packagePath } from '../../core/package-path.js';
import { COMMANDS } from './commands.js';
import type { CommandSchema } from './commands.js';
import { applyConfigFile } from './config-file.js';
import { flagsFor } from './flag.js';
import { examplesText, helpLayout } from './help.js';

/** The script that supervised processes run. */
export const PROGRAM = packagePath('dist/cli/main.js');

function layOutHelp(command: Command, examples?: string[]): void {
  command.configureHelp(helpLayout(command)).helpOption('-h, --help', 'show this help');
  if (examples)
    command.addHelpText('after', ({ error }) => examplesText(examples, process[error ? 'stderr' : 'stdout'].columns));
}

function addCommand(
  program: Command,
  name: string,
  { summary, argument, options, examples, verbs }: CommandSchema,
): void {
  const command = program
    .command(name, { isDefault: name === 'train' })
    .description(summary)
    .optionsGroup('General:');
  layOutHelp(command, examples);
  if (argument) command.argument(argument);
  if (argument === '<command...>') command.passThroughOptions();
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
  layOutHelp(program, ['fedbridge demo', ...COMMANDS.train.examples, 'fedbridge train --help']);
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
    // A program with no default command refuses the word, and suggests the one that was meant.
    const strict = new Command().exitOverride().showHelpAfterError('See fedbridge --help.');
    for (const name of Object.keys(COMMANDS)) strict.command(name);
    strict.parse([first], { from: 'user' });
  }
  program.parse(args.length > 0 ? args : [first], { from: 'user' });
  applyConfigFile(chosen);
  return chosen;
}
