#!/usr/bin/env node
import { setFlagsFromString } from 'node:v8';
import { CommanderError } from 'commander';
import type { Command } from 'commander';
import { toFedbridgeError } from '../core/errors.js';
import { exitWithSupervisor } from '../supervision/supervised-child.js';
import { HOSTED_VARIABLE } from '../server/child/messages.js';
import { exitCodeOf } from './terminal/exit-codes.js';
import { parseCommand } from './flags/program.js';

/** Should something still hold the process once its command has ended, it is not waited for any longer. */
const EXIT_GRACE_MS = 2000;

function report(caught: unknown): number {
  if (caught instanceof CommanderError) return caught.exitCode === 0 ? 0 : 2;
  const error = toFedbridgeError(caught);
  process.stderr.write(`error: ${error.message}\n`);
  return exitCodeOf(error);
}

async function main(): Promise<number> {
  const command = parseCommand(process.argv.slice(2));
  if (process.env[HOSTED_VARIABLE] && process.send) {
    const { receiveJobOptions } = await import('../server/child/hosted-job.js');
    for (const [name, value] of Object.entries(await receiveJobOptions()))
      command.setOptionValueWithSource(name, value, 'cli');
  }
  // Each command loads only what it needs, which keeps start-up short. One file runs all the verbs of a command.
  const name = command.parent?.parent ? command.parent.name() : command.name();
  const { run } = (await import(`./commands/${name}.js`)) as { run: (command: Command) => Promise<number> };
  // A step's tensors live outside V8's heap but count towards its limit. With a heap as small as ours, V8 would then
  // collect all of it every few steps. This is the largest growth that V8 would choose by itself. It is set
  // after the imports, since a changed flag makes V8 reject the compiled code that Node ships for its own modules.
  setFlagsFromString('--heap-growing-percent=300');
  return run(command);
}

exitWithSupervisor();
process.on('uncaughtException', (caught) => process.exit(report(caught)));
// Whoever read our output has left, as `head` does. That is no reason to lose a run.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});
process.exitCode = await main().catch(report);
process.stdout.write('', () => setTimeout(() => process.exit(), EXIT_GRACE_MS).unref());
