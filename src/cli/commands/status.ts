import type { Command } from 'commander';
import { findJobDirectory, readStatus } from '../../run/control/control-client.js';
import { formatStatus } from '../../run/control/job-status.js';
import { printLines } from '../terminal/watching.js';

export async function run(command: Command): Promise<number> {
  const status = await readStatus(await findJobDirectory(command.args[0]));
  printLines(command.opts().json ? JSON.stringify(status) : formatStatus(status));
  return 0;
}
