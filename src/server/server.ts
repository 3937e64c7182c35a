// `fedbridge server`: one long-lived process for a party, which runs jobs with the peer's server.
//
//   policy/    reads server.json, and decides a job's options
//   records/   the jobs, their logs, the audit log and the budgets, on disk
//   child/     a job's process, and its channel to the server
//   queue/     what starts when, and what the two servers say to each other
//   control/   the owner's socket and the page; client/ is the socket's other end
//
// The server is itself a job of the runner, which gives it its lock, `status`, signals and reconnecting.
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { invalidArgument, messageOf, toFedbridgeError } from '../core/errors.js';
import { deriveSeed } from '../core/random.js';
import { noStats } from '../core/stats.js';
import type { Stats } from '../core/stats.js';
import type { Job } from '../jobs/common/run-job.js';
import { httpAddress } from '../jobs/serve/http/server.js';
import { linkSettings } from '../link/transport/net/settings.js';
import { SharedPort } from '../link/transport/net/shared-port.js';
import type { Given } from '../options/option.js';
import { SERVER_OPTIONS } from '../options/server.js';
import type { JobContext, JobOptions } from '../run/context.js';
import { abortJob } from '../run/control/control-client.js';
import { controlPaths } from '../run/control/control-files.js';
import { keptSecret } from '../run/store/secret.js';
import { JobControl } from './control/job-control.js';
import { serveOwner } from './control/socket-server.js';
import type { FlagReader } from './policy/job-options.js';
import { readPolicy, warnOfLostFlags } from './policy/policy.js';
import type { Policy } from './policy/policy.js';
import { FollowerQueue } from './queue/follower-queue.js';
import type { JobQueue } from './queue/job-queue.js';
import { Launcher } from './queue/launcher.js';
import type { LaunchSettings } from './queue/launcher.js';
import { LeaderQueue } from './queue/leader-queue.js';
import { stayLinked } from './queue/stay-linked.js';
import { AuditLog } from './records/audit-log.js';
import { hasEnded, STATES } from './records/job-info.js';
import { JobStore } from './records/job-store.js';

/** A job's process leaves by itself when its server dies. One that is still there by now is killed. */
const LEFTOVER_GRACE_MS = 1000;
const METRICS_EVERY_MS = 1000;

export interface ServerConfig
  extends JobOptions, Given<typeof SERVER_OPTIONS>, Pick<LaunchSettings, 'program' | 'sharedFlags'> {
  httpToken?: string;
  /** The options in the server's `--config` that are for commands by hand. */
  configured: string[];
  flagReader: FlagReader;
}

export const serverJob: Job<ServerConfig, never> = {
  options: SERVER_OPTIONS,

  check(options) {
    const { dir, role, flagReader, protocol, http } = options;
    if (dir === undefined) throw invalidArgument('server needs --dir, the directory that holds its server.json.');
    if (protocol === 'fedlearner')
      throw invalidArgument('fedbridge server needs its own protocol, so leave out --protocol fedlearner.');
    // Without a token of the user's, the page makes its own.
    if (http !== undefined) httpAddress({ ...options, httpToken: 'any' });
    readPolicy(dir, role, flagReader);
    return { writes: dir, option: 'dir' };
  },

  async run(options, context) {
    const { role, flagReader, stats = noStats } = options;
    const { logger, stop } = context;
    const dir = resolve(options.dir as string);
    const ending = new AbortController();
    const onFailure = (caught: unknown): void => ending.abort(toFedbridgeError(caught));
    const currentPolicy = (): Policy => {
      const policy = readPolicy(dir, role, flagReader, logger);
      warnOfLostFlags(policy, options.configured, logger);
      return policy;
    };

    const store = await JobStore.open(dir);
    const launcher = new Launcher(options, store);
    const dependencies = { store, audit: new AuditLog(dir), launcher, logger, stats, onFailure };
    const queue = new (role === 'leader' ? LeaderQueue : FollowerQueue)(dependencies, currentPolicy());
    const control = new JobControl(queue, store, flagReader);
    const port = new SharedPort((id, socket, opening) => queue.passConnection(id, socket, opening));
    const closers: (() => unknown)[] = [() => queue.close(), () => port.close()];
    try {
      await endLeftovers(store, context);
      await queue.recover();
      const { listen } = linkSettings(options);
      if (listen) await port.open(listen);
      if (options.http !== undefined) {
        const { servePage } = await import('./control/page-server.js');
        closers.push(await servePage(control, { ...options, dir }, logger));
      }
      closers.push(await serveOwner(control, dir), reportMetrics(queue, store, stats));
      context.onReload(() => {
        try {
          queue.changePolicy(currentPolicy());
          logger.info('Read server.json again. Jobs that are running keep their flags.');
        } catch (caught) {
          logger.error(`The old policy stays in force. ${messageOf(caught)}`);
        }
      });
      stop.check();
      // The link stays up until the jobs have stopped, since a checkpoint takes both parties.
      stop.signal.addEventListener('abort', () => void queue.close().finally(() => ending.abort(stop.reason)));
      // By this key the peer knows a restarted server at once, without waiting for the old link to time out.
      const runKey = deriveSeed(await keptSecret(join(dir, 'key'))).toString('hex');
      return await stayLinked(queue, context, { runKey, sharedPort: port.own.source, signal: ending.signal });
    } finally {
      for (const close of closers) await close();
    }
  },
};

/** Makes sure that no process of an earlier server is left, before any job starts again. */
async function endLeftovers(store: JobStore, { logger }: JobContext): Promise<void> {
  const suspects = store.all.filter(
    ({ id, starts }) => starts > 0 && existsSync(controlPaths(store.outputOf(id)).socket),
  );
  const ends = suspects.map(({ id }) =>
    // One that cannot be ended still holds its directory, so its job waits for it and does not run twice.
    abortJob(store.outputOf(id), { graceMs: LEFTOVER_GRACE_MS }).catch((caught: unknown) =>
      logger.warn(messageOf(caught)),
    ),
  );
  await Promise.all(ends);
}

/** Returns a function that stops it. */
function reportMetrics(queue: JobQueue, store: JobStore, stats: Stats): () => void {
  const timer = setInterval(() => {
    const { all } = store;
    for (const state of STATES.filter((one) => !hasEnded(one)))
      stats.record('server.jobs', all.filter((job) => job.state === state).length, state);
    stats.record('server.reserved_bytes', queue.reservedBytes);
    stats.record('server.linked', Number(queue.isLinked));
  }, METRICS_EVERY_MS);
  return () => clearInterval(timer);
}
