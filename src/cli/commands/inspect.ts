import type { Command } from 'commander';
import { inspect } from '../../jobs/inspect.js';
import { openLogger, printLines } from '../terminal/watching.js';

export async function run(command: Command): Promise<number> {
  const logger = await openLogger(command);
  printLines(await inspect(command.args[0], { ...command.opts(), logger }));
  return 0;
}
