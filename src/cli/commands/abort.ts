import type { Command } from 'commander';
import { abortJob } from '../../run/control/control-server.js';
import { printLines } from '../watching.js';

export async function run(command: Command): Promise<number> {
  const { grace = 10 } = command.opts<{ grace?: number }>();
  printLines(await abortJob(command.args[0], { graceMs: grace * 1000 }));
  return 0;
}
