import type { Command } from 'commander';
import { wasAborted } from '../../ops/control.js';
import { supervise } from '../../ops/supervisor.js';
import { runDirectoryOf } from '../../job/options.js';
import type { TrainOptions } from '../../job/options.js';
import { flagsOf, invalidFlag } from '../job-options.js';
import { PROGRAM } from '../program-path.js';
import { parseCommand } from '../program.js';
import { openLogger } from '../watching.js';

export async function run(command: Command): Promise<number> {
  const { maxRestarts = 10 } = command.opts<{ maxRestarts?: number }>();
  const job = parseCommand(command.args);
  if (!['train', 'predict', 'serve'].includes(job.name())) throw invalidFlag('launch runs train, predict or serve.');
  const flags = flagsOf(job);
  const sinceMs = Date.now();
  return supervise([{ label: flags.role ?? job.name(), args: command.args }], {
    program: PROGRAM,
    maxRestarts,
    restartArgs: (args) => (job.opts().fresh ? [...args, '--no-fresh'] : args),
    logger: await openLogger(flags),
    wasAborted: () => wasAborted(runDirectoryOf(flags as TrainOptions), sinceMs),
  });
}
