// Rank 0's side of the other ranks. Each begins as soon as the partner's worker of its rank is there, and ends when its
// own data does. None ever waits for another.
import { randomBytes } from 'node:crypto';
import { workerLink } from '../../cluster/settings.js';
import type { WorkerRegistry } from '../../cluster/worker-registry.js';
import { MAX_TIMER_MS, pause } from '../../core/clock.js';
import { FedbridgeError, toFedbridgeError } from '../../core/errors.js';
import { flagOf, formatDuration } from '../../core/text.js';
import { Bridge } from '../../link/connect.js';
import { answerCalls } from './calls.js';
import type { CallMaster } from './calls.js';

const LOOK_EVERY_MS = 50;
/** A rank above 0 waits for its peer for as long as rank 0 lets it. */
export const UNTIL_DISMISSED_MS = MAX_TIMER_MS;

export interface ServedRun {
  callsOf(rank: number): CallMaster;
  /** Rejects if the run cannot go on without the rank's unfinished blocks. */
  lose(rank: number): Promise<void>;
  isOwnPartDone(): boolean;
}

/** Resolves when every rank has finished, or has stayed away for the start timeout. */
export async function serveRanks(registry: WorkerRegistry, run: ServedRun, signal: AbortSignal): Promise<void> {
  const { workers, startTimeoutMs, logger } = registry.settings;
  const [served, working, lost] = [new Set<number>(), new Set<number>(), new Set<number>()];
  const awaitedSinceMs = new Map(Array.from({ length: workers - 1 }, (_, at) => [at + 1, performance.now()]));
  let failure: FedbridgeError | undefined;
  const fail = (caught: unknown): FedbridgeError => (failure ??= toFedbridgeError(caught));

  async function serve(rank: number): Promise<void> {
    const [key, address] = [randomBytes(8).toString('hex'), registry.memberOf(rank)?.address ?? ''];
    const gone = new AbortController();
    served.add(rank);
    registry.assign(rank, { key, members: [{ rank, address }], protocol: 'fedlearner' }, (error) => gone.abort(error));
    const link = workerLink(registry.settings, { peer: address }, key, AbortSignal.any([signal, gone.signal]));
    const call = run.callsOf(rank);
    try {
      // The worker listens only once it has its peer.
      const worker = await Bridge.connect({ ...link, startTimeoutMs: UNTIL_DISMISSED_MS });
      awaitedSinceMs.delete(rank);
      working.add(rank);
      logger.info(`Rank ${rank} has joined, with the partner's worker ${rank}.`);
      await answerCalls(worker, (...request) => call(...request).catch((caught) => Promise.reject(fail(caught))));
      await worker.close().catch(() => {});
    } catch {
      gone.abort();
      if (signal.aborted || failure || registry.failure) return;
      registry.dismiss(rank);
      if (working.has(rank)) {
        await run.lose(rank);
        lost.add(rank);
        awaitedSinceMs.set(rank, performance.now());
        logger.warn(`Lost worker ${rank} of this party, or its peer. The others go on, and it may come back.`);
      }
      served.delete(rank);
    } finally {
      working.delete(rank);
    }
  }

  for (let hasSaidSo = false; ; await pause(LOOK_EVERY_MS, signal)) {
    signal.throwIfAborted();
    failure ??= registry.failure;
    if (failure) throw failure;
    for (const rank of registry.waiting) if (!served.has(rank)) serve(rank).catch(fail);
    if (!run.isOwnPartDone() || working.size > 0) continue;
    if ([...awaitedSinceMs.values()].every((sinceMs) => performance.now() - sinceMs > startTimeoutMs)) break;
    if (!hasSaidSo) logger.info(`Waiting for rank ${[...awaitedSinceMs.keys()].join(', ')} to meet its peer.`);
    hasSaidSo = true;
  }
  const waited = `within ${formatDuration(startTimeoutMs)}`;
  for (const rank of awaitedSinceMs.keys()) {
    if (lost.has(rank))
      throw new FedbridgeError('PEER_LOST', `Worker ${rank} or its peer did not come back ${waited}.`);
    logger.warn(
      `Rank ${rank} did not meet its peer ${waited}, so the run went without it. Check ${flagOf('workers')}.`,
    );
  }
}
