import { randomBytes } from 'node:crypto';
import type { Command } from 'commander';
import { invalidArgument, messageOf } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { parseAddress } from '../../core/net/address.js';
import { freePort } from '../../core/net/free-port.js';
import { flagOf } from '../../core/text.js';
import { isPipe } from '../../data/read/bytes.js';
import { predictionJobDirectory } from '../../jobs/predict/options.js';
import { DEFAULT_HEARTBEAT_TIMEOUT_MS, DEFAULT_START_TIMEOUT_MS } from '../../link/transport/net/settings.js';
import type { TrainingOptions } from '../../methods/method.js';
import { faultIn, pick, withDefaults } from '../../options/option.js';
import type { Completed } from '../../options/option.js';
import { runDirectoryOf } from '../../options/training.js';
import { WORKER_OPTIONS, workerCounts } from '../../options/workers.js';
import type { WorkerOptions } from '../../options/workers.js';
import { wasBegunSince } from '../../run/store/checkpoint-store.js';
import { wasAborted } from '../../run/control/control-client.js';
import { discoverHosts } from '../../supervision/hosts/discovery.js';
import { launchOnHosts } from '../../supervision/hosts/launcher.js';
import { DEFAULT_COOLDOWN_MS, HOST_OPTIONS } from '../../supervision/hosts/options.js';
import { supervise } from '../../supervision/supervisor.js';
import type { ChildSpec } from '../../supervision/supervisor.js';
import { flagsOf } from '../flags/job-options.js';
import type { Flags } from '../flags/job-options.js';
import { COMMANDS } from '../flags/commands.js';
import { PROGRAM, parseCommand } from '../flags/program.js';
import { defaultMasterPort } from '../flags/ranks.js';
import { openLogger } from '../terminal/watching.js';

const MAX_WORKERS_HERE = 256;
const SCRIPT_TIMEOUT_MS = 30_000;
/** A login and the start of Node must fit in it, however short the job's own heartbeat timeout is. */
const SHORTEST_HOST_TIMEOUT_MS = 5000;
/** The variables that a job reads. A worker on another host gets them from the launcher. */
const JOB_VARIABLES = /^(FEDBRIDGE_|FL_|EGRESS_|APPLICATION_ID$)/;

type LaunchOptions = Completed<typeof COMMANDS.launch.options>;

/** The command that is launched. */
interface LaunchedJob {
  command: Command;
  args: string[];
  flags: Flags;
  dir: string;
  isFresh: boolean;
  logger: Logger;
}

export async function run(launch: Command): Promise<number> {
  const command = parseCommand(launch.args);
  const flags = flagsOf(command);
  const own = withDefaults(COMMANDS.launch.options, launch.opts());
  const { workers = 1, hostDiscoveryScript } = own;
  if (!['train', 'predict', 'serve'].includes(command.name()))
    throw invalidArgument('launch runs train, predict or serve.');
  if (command.name() === 'serve' && (workers > 1 || hostDiscoveryScript !== undefined))
    throw invalidArgument(
      `serve has one worker a party, so leave out ${flagOf(workers > 1 ? 'workers' : 'hostDiscoveryScript')}.`,
    );
  const stray = Object.keys(HOST_OPTIONS).find((name) => launch.getOptionValueSource(name) === 'cli');
  if (stray && hostDiscoveryScript === undefined)
    throw invalidArgument(`launch takes ${flagOf(stray)} only with --host-discovery-script.`);
  const options = flags as TrainingOptions;
  if (options.data !== undefined && (await isPipe(options.data)))
    throw invalidArgument(
      'launch starts a job again after a failure, and a pipe can be read only once. Give --data a file.',
    );
  const job = {
    command,
    args: launch.args,
    flags,
    dir: command.name() === 'train' ? runDirectoryOf(options) : predictionJobDirectory(options.out ?? ''),
    isFresh: Boolean(options.fresh),
    logger: await openLogger(launch, flags),
  };
  return hostDiscoveryScript === undefined ? runHere(job, own) : runOnHosts(job, own, hostDiscoveryScript);
}

/** In the environment, the token needs no file that a killed launcher would leave behind. */
const newClusterToken = (): NodeJS.ProcessEnv => ({ FEDBRIDGE_CLUSTER_TOKEN: randomBytes(32).toString('hex') });

async function runHere(job: LaunchedJob, { workers = 1, maxRestarts }: LaunchOptions): Promise<number> {
  const { command, args, flags, dir, isFresh, logger } = job;
  if (workers < 1 || workers > MAX_WORKERS_HERE)
    throw invalidArgument(`launch takes --workers from 1 to ${MAX_WORKERS_HERE}.`);
  const sinceMs = Date.now();
  return supervise(workers === 1 ? [{ label: flags.role ?? command.name(), args }] : await workerSpecs(args, workers), {
    program: PROGRAM,
    maxRestarts,
    restartArgs: (first) => (isFresh && wasBegunSince(dir, sinceMs) ? [...first, '--no-fresh'] : first),
    logger,
    wasAborted: () => wasAborted(dir, sinceMs),
    endsWithFirst: true,
  });
}

async function workerSpecs(args: string[], workers: number): Promise<ChildSpec[]> {
  const shared = ['--workers', `${workers}`, '--master-addr', `127.0.0.1:${await freePort('127.0.0.1')}`];
  const env = newClusterToken();
  return Array.from({ length: workers }, (_, rank) => ({
    label: `Rank ${rank}`,
    env,
    args: [...args, ...shared, '--worker-rank', `${rank}`],
  }));
}

async function runOnHosts(job: LaunchedJob, own: LaunchOptions, path: string): Promise<number> {
  const { command, flags, dir, isFresh, logger } = job;
  const { masterAddr, startTimeoutMs = DEFAULT_START_TIMEOUT_MS, heartbeatTimeoutMs } = flags;
  const fault = faultIn(HOST_OPTIONS, own);
  if (fault) throw invalidArgument(`${fault}.`);
  const script = { path, defaultSlots: own.slotsPerHost, timeoutMs: Math.min(SCRIPT_TIMEOUT_MS, startTimeoutMs) };
  // A script that fails the first time is most likely wrong, and is not tried again.
  const listing = await discoverHosts(script).catch((caught: unknown) => {
    throw invalidArgument(messageOf(caught), caught);
  });
  const given: WorkerOptions = { ...pick(WORKER_OPTIONS, command.opts()), ...pick(WORKER_OPTIONS, own) };
  if ((given.workers ?? given.minWorkers ?? given.maxWorkers) === undefined) {
    given.workers = [...listing.values()].reduce((sum, slots) => sum + slots, 0);
    if (given.workers === 0)
      throw invalidArgument(`${path} lists no slot yet. Say with --workers how many to wait for.`);
  }
  const counts = workerCounts(given);
  const variables = Object.entries(process.env).filter(([name]) => JOB_VARIABLES.test(name));
  return launchOnHosts(
    {
      ...counts,
      script,
      remoteShell: own.remoteShell,
      cooldownMs: own.hostCooldownMs ?? DEFAULT_COOLDOWN_MS,
      maxRestarts: own.maxRestarts,
      startTimeoutMs,
      master: masterAddr === undefined ? { port: defaultMasterPort(flags) } : parseAddress(masterAddr, '--master-addr'),
      order: {
        cwd: process.cwd(),
        args: [PROGRAM, ...job.args, ...Object.entries(counts).flatMap(([name, count]) => [flagOf(name), `${count}`])],
        env: { ...Object.fromEntries(variables), ...newClusterToken() },
        jobDirectory: dir,
        isFresh,
        timeoutMs: Math.max(SHORTEST_HOST_TIMEOUT_MS, heartbeatTimeoutMs ?? DEFAULT_HEARTBEAT_TIMEOUT_MS),
      },
      seesRun: () => wasBegunSince(dir, 0),
      logger,
    },
    listing,
  );
}
