// What training and prediction share in running a party's workers.
import { invalidArgument, toFedbridgeError } from '../../core/errors.js';
import type { ClusterSettings } from '../../cluster/settings.js';
import { isLoopback, parseAddress } from '../../core/net/address.js';
import { deriveSeed } from '../../core/random.js';
import { linkSettings } from '../../link/transport/net/settings.js';
import { workerCounts } from '../../options/workers.js';
import type { JobOptions } from '../../run/context.js';
import type { StopRequest } from '../../run/stop-request.js';
import { Worker } from '../../cluster/worker.js';
import type { Work } from '../../cluster/worker.js';
import { WorkerRegistry } from '../../cluster/worker-registry.js';
import { localToken } from '../../cluster/local-token.js';

/** Undefined for a party of one worker. */
export function clusterSettings(options: JobOptions): ClusterSettings | undefined {
  const { workers, minWorkers, maxWorkers } = workerCounts(options);
  const { workerRank: rank = 0, masterAddr, clusterToken, role } = options;
  if (maxWorkers === 1) return undefined;
  if (rank >= maxWorkers)
    throw invalidArgument(`--worker-rank ${rank} is too high for ${maxWorkers} workers, whose ranks start at 0.`);
  if (masterAddr === undefined)
    throw invalidArgument('Several workers need --master-addr, where rank 0 listens for the others.');
  const link = linkSettings(options);
  const master = parseAddress(masterAddr, '--master-addr');
  if (clusterToken === link.token)
    throw invalidArgument("The cluster token is the peer's token too. Give --cluster-token-file another.");
  if (!isLoopback(master.host) && clusterToken === undefined) {
    throw invalidArgument('--master-addr is beyond this machine, so the workers need --cluster-token-file.');
  }
  if (!isLoopback(master.host) && !link.tls && !options.insecure) {
    throw invalidArgument(
      '--master-addr is beyond this machine, and the workers would speak in clear text. Turn on TLS, or give --insecure.',
    );
  }
  const { receiveTimeoutMs, maxBufferedBytes, maxTensorBytes, startTimeoutMs, logger } = link;
  const { cert, key } = (link.tls?.context ?? {}) as { cert?: string; key?: string };
  return {
    ...{ rank, workers, minWorkers, maxWorkers, master, startTimeoutMs, logger },
    // In a header, the token has to be plain characters.
    token: deriveSeed(role, clusterToken ?? localToken()).toString('hex'),
    tls: cert && key ? { cert, key } : undefined,
    heartbeatTimeoutMs: link.heartbeatTimeoutsMs.fedbridge,
    limits: { receiveTimeoutMs, maxBufferedBytes, maxTensorBytes },
  };
}

/** Runs rank 0's job, and tells the workers how it ended. A party of one has no registry. */
export async function asMaster<Result>(
  cluster: ClusterSettings | undefined,
  job: (registry?: WorkerRegistry) => Promise<Result>,
): Promise<Result> {
  const registry = cluster && (await WorkerRegistry.open(cluster));
  try {
    const result = await job(registry);
    await registry?.close();
    return result;
  } catch (caught) {
    const error = toFedbridgeError(caught);
    await registry?.close(error);
    throw error;
  }
}

/** Runs a rank above 0 until rank 0 says that the job is over. The work's signal also aborts when the job is stopped. */
export async function asWorker(cluster: ClusterSettings, stop: StopRequest, work: Work): Promise<void> {
  const worker = new Worker(cluster, stop.signal);
  stop.onInterrupt(() => void worker.report());
  await worker.run(
    (assignment, dismissal) => work(assignment, AbortSignal.any([stop.signal, dismissal])),
    () => stop.isInterrupted,
  );
  stop.check();
}
