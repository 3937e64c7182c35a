import type { Command } from 'commander';
import { abortJob, findJobDirectory } from '../../run/control/control-client.js';
import { printLines } from '../terminal/watching.js';

export async function run(command: Command): Promise<number> {
  const { graceMs = 10_000 } = command.opts<{ graceMs?: number }>();
  printLines(await abortJob(await findJobDirectory(command.args[0]), { graceMs }));
  return 0;
}
