import type { Command } from 'commander';
import { formatStatus, readStatus } from '../../run/control/control-server.js';
import { printLines } from '../watching.js';

export async function run(command: Command): Promise<number> {
  const status = await readStatus(command.args[0]);
  printLines(command.opts().json ? JSON.stringify(status) : formatStatus(status));
  return 0;
}
