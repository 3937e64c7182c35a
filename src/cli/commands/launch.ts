import { randomBytes } from 'node:crypto';
import type { Command } from 'commander';
import { invalidArgument } from '../../core/errors.js';
import { freePort } from '../../core/net/free-port.js';
import { isPipe } from '../../data/read/bytes.js';
import { predictionJobDirectory } from '../../jobs/predict/options.js';
import type { TrainingOptions } from '../../methods/method.js';
import { runDirectoryOf } from '../../options/training.js';
import { wasBegunSince } from '../../run/store/checkpoint-store.js';
import { wasAborted } from '../../run/control/control-client.js';
import { supervise } from '../../server/supervisor.js';
import type { ChildSpec } from '../../server/supervisor.js';
import { flagsOf } from '../flags/job-options.js';
import { withDefaults } from '../../options/option.js';
import { COMMANDS } from '../flags/commands.js';
import { PROGRAM, parseCommand } from '../flags/program.js';
import { openLogger } from '../terminal/watching.js';

const MAX_WORKERS_HERE = 256;

export async function run(command: Command): Promise<number> {
  const job = parseCommand(command.args);
  const flags = flagsOf(job);
  const { workers, maxRestarts } = withDefaults(COMMANDS.launch.options, command.opts());
  if (!['train', 'predict', 'serve'].includes(job.name()))
    throw invalidArgument('launch runs train, predict or serve.');
  if (workers < 1 || workers > MAX_WORKERS_HERE)
    throw invalidArgument(`launch takes --workers from 1 to ${MAX_WORKERS_HERE}.`);
  if (workers > 1 && job.name() === 'serve')
    throw invalidArgument('serve has one worker a party, so leave out --workers.');
  const options = flags as TrainingOptions;
  if (options.data !== undefined && (await isPipe(options.data)))
    throw invalidArgument(
      'launch starts a job again after a failure, and a pipe can be read only once. Give --data a file.',
    );
  const dir = job.name() === 'train' ? runDirectoryOf(options) : predictionJobDirectory(options.out ?? '');
  const sinceMs = Date.now();
  return supervise(
    workers === 1
      ? [{ label: flags.role ?? job.name(), args: command.args }]
      : await workerSpecs(command.args, workers),
    {
      program: PROGRAM,
      maxRestarts,
      restartArgs: (args) => (options.fresh && wasBegunSince(dir, sinceMs) ? [...args, '--no-fresh'] : args),
      logger: await openLogger(command, flags),
      wasAborted: () => wasAborted(dir, sinceMs),
      endsWithFirst: true,
    },
  );
}

async function workerSpecs(args: string[], workers: number): Promise<ChildSpec[]> {
  const shared = ['--workers', `${workers}`, '--master-addr', `127.0.0.1:${await freePort('127.0.0.1')}`];
  // In the environment, the token needs no file that a killed launcher would leave behind.
  const env = { FEDBRIDGE_CLUSTER_TOKEN: randomBytes(32).toString('hex') };
  return Array.from({ length: workers }, (_, rank) => ({
    label: `Rank ${rank}`,
    env,
    args: [...args, ...shared, '--worker-rank', `${rank}`],
  }));
}
