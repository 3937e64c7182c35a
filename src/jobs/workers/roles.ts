// What training and prediction share in running a party's workers.
import { Lobby } from '../../cluster/worker-registry.js';
import type { ClusterSettings } from '../../cluster/settings.js';
import { Worker } from '../../cluster/worker.js';
import type { Work } from '../../cluster/worker.js';
import { toFedbridgeError } from '../../core/errors.js';
import { loggerOf } from '../options.js';
import type { JobOptions } from '../options.js';
import type { StopRequest } from '../stop-request.js';

/** Runs rank 0's job, and tells the workers how it ended. A party of one has no lobby. */
export async function asMaster<Result>(
  cluster: ClusterSettings | undefined,
  job: (lobby?: Lobby) => Promise<Result>,
): Promise<Result> {
  const lobby = cluster && (await Lobby.open(cluster));
  try {
    const result = await job(lobby);
    await lobby?.close();
    return result;
  } catch (caught) {
    const error = toFedbridgeError(caught);
    await lobby?.close(error);
    throw error;
  }
}

/** Runs a rank above 0 until rank 0 says that the job is over. */
export async function asWorker(cluster: ClusterSettings, stop: StopRequest, work: Work): Promise<void> {
  const worker = new Worker(cluster, stop.signal);
  stop.onInterrupt(() => void worker.report());
  await worker.run(work, () => stop.isInterrupted);
  stop.check();
}

/** Rank 0 speaks for the party, so the others keep to warnings and errors. */
export function quietened<Options extends JobOptions>(options: Options): Options {
  const logger = loggerOf(options);
  const pass = (level: 'debug' | 'warn' | 'error') => (message: string) =>
    logger[level](`Rank ${options.workerRank}: ${message}`);
  return {
    ...options,
    logger: { debug: pass('debug'), info: pass('debug'), warn: pass('warn'), error: pass('error') },
  };
}
