// Lets a job server read flags as the command line does: those of a submitted command, and those of its server.json.
import { CommanderError } from 'commander';
import type { Command } from 'commander';
import { invalidArgument } from '../../core/errors.js';
import type { Values } from '../../options/option.js';
import type { FlagReader } from '../../server/policy/job-options.js';
import { applyConfig } from './config-file.js';
import { buildProgram } from './program.js';

function commandNamed(name: string): Command {
  const silence = (): void => {};
  const command = buildProgram().commands.find((one) => one.name() === name) as Command;
  return command.configureOutput({ writeOut: silence, writeErr: silence, outputError: silence });
}

function givenIn(command: Command, source: string): Values {
  return Object.fromEntries(
    Object.entries(command.opts()).filter(([name]) => command.getOptionValueSource(name) === source),
  );
}

export const flagReader: FlagReader = {
  words(name, words) {
    try {
      return givenIn(commandNamed(name).parse(words, { from: 'user' }), 'cli');
    } catch (caught) {
      if (!(caught instanceof CommanderError)) throw caught;
      throw invalidArgument(
        caught.exitCode === 0 ? `For help, run: fedbridge ${name} --help` : caught.message.replace(/^error: /, ''),
      );
    }
  },

  config(name, flags, baseDir) {
    const command = commandNamed(name);
    applyConfig(command, flags, baseDir);
    return givenIn(command, 'config');
  },
};
