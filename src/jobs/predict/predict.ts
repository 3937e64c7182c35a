import type { Writable } from 'node:stream';
import type { Lobby } from '../../cluster/worker-registry.js';
import { UnitQueue } from '../../cluster/units.js';
import type { Bridge } from '../../link/connect.js';
import { awaitedLater } from '../../core/deferred.js';
import { hasCode, invalidArgument, toFedbridgeError } from '../../core/errors.js';
import type { Target } from '../../data/features/target.js';
import { nameBlock } from '../align.js';
import { checkOptionNames } from '../option-names.js';
import { loggerOf, mostWorkers, observerOf } from '../options.js';
import { checkOutput, writePredictions } from './output.js';
import type { PredictResult } from './output.js';
import { followBlocks, leadBlock } from './score-block.js';
import type { ScoredBlock } from './score-block.js';
import { Scorer } from '../scoring/scorer.js';
import type { ScoringOptions } from '../scoring/scorer.js';
import { StopRequest } from '../stop-request.js';
import { clusterSettings } from '../workers/cluster-settings.js';
import { employWorkers, predictAsWorker } from './workers.js';
import { asMaster, asWorker, quietened } from '../workers/roles.js';

const RESULTS_HELD_PER_WORKER = 2;

export interface PredictOptions extends ScoringOptions {
  /** Where the leader writes its CSV: a file's path, or a stream. */
  out?: string | Writable;
}

/** Scores new rows jointly, with the halves of one training run. */
export async function predict(options: PredictOptions): Promise<PredictResult> {
  checkOptionNames(options);
  return runPrediction(options);
}

/** For the command line, whose options come with its other flags. */
export async function runPrediction(given: PredictOptions): Promise<PredictResult> {
  const stop = new StopRequest(given);
  const options = { ...given, signal: stop.signal };
  let scorer: Scorer | undefined;
  try {
    const cluster = clusterSettings(options);
    const writes = options.role === 'leader' && !cluster?.rank;
    if (writes && options.out === undefined) throw invalidArgument('The leader needs --out, for its predictions.');
    if (writes && typeof options.out === 'string') await checkOutput(options.out, options.data ?? '');
    const ready = (scorer = await Scorer.open(cluster?.rank ? quietened(options) : options, 'predict'));
    if (cluster && ready.source.layout === 'file') {
      throw invalidArgument(
        '--workers shares out blocks, so --data must be a directory of them. Score one file with one worker.',
      );
    }
    if (options.minOverlap && (ready.source.layout === 'blocks' || !ready.source.first.ids)) {
      throw invalidArgument(
        '--min-overlap guards a set intersection, and these rows are joined already. Leave it out.',
      );
    }
    if (!cluster?.rank)
      return await asMaster(cluster, (lobby) =>
        writes ? lead(ready, options.out ?? '', lobby) : follow(ready, lobby),
      );
    await asWorker(cluster, stop, (assignment, dismissal) =>
      predictAsWorker(ready, cluster, assignment, AbortSignal.any([stop.signal, dismissal])),
    );
    return { scored: 0 };
  } catch (caught) {
    throw toFedbridgeError(caught);
  } finally {
    stop.dispose();
    await scorer?.model.close();
  }
}

async function lead(scorer: Scorer, out: string | Writable, lobby: Lobby | undefined): Promise<PredictResult> {
  const observe = observerOf(scorer.options);
  const { blockIds } = scorer.source;
  const queue = new UnitQueue<ScoredBlock>(blockIds, RESULTS_HELD_PER_WORKER * mostWorkers(scorer.options), (units) => {
    observe({ kind: 'units', units });
    if (blockIds.length > 1) observe({ kind: 'progress', done: units.done, total: blockIds.length });
  });
  const writing = awaitedLater(
    writePredictions(out, scorer.half.target as Target, queue.results(), scorer.options.signal),
  );
  writing.catch((caught: unknown) => queue.cancel(toFedbridgeError(caught)));
  try {
    return await withWorkers(scorer, lobby, queue, async (bridge) => {
      await queue.serve((id) => leadBlock(bridge, scorer, id));
      const result = await writing;
      await nameBlock(bridge, undefined);
      return result;
    });
  } catch (caught) {
    queue.cancel(toFedbridgeError(caught));
    await writing.catch(() => {});
    throw caught;
  }
}

function follow(scorer: Scorer, lobby: Lobby | undefined): Promise<PredictResult> {
  return withWorkers(scorer, lobby, undefined, async (bridge) => ({ scored: await followBlocks(bridge, scorer) }));
}

/** Runs rank 0's own pair, and any other workers beside it. Among several, a lost pair is waited for. */
async function withWorkers(
  scorer: Scorer,
  lobby: Lobby | undefined,
  queue: UnitQueue<ScoredBlock> | undefined,
  work: (bridge: Bridge) => Promise<PredictResult>,
): Promise<PredictResult> {
  const { options } = scorer;
  const over = new AbortController();
  const signal = AbortSignal.any([options.signal as AbortSignal, over.signal]);
  signal.addEventListener('abort', () => queue?.cancel(toFedbridgeError(signal.reason)));
  const employing = lobby && employWorkers(lobby, queue, over.signal).catch((caught: unknown) => over.abort(caught));
  try {
    for (;;) {
      try {
        return await scorer.predictWithPeer(signal, work);
      } catch (caught) {
        if (!lobby || !hasCode(caught, 'PEER_LOST')) throw caught;
        loggerOf(options).warn(`${caught.message} Waiting for it to come back.`);
      }
    }
  } finally {
    over.abort();
    await employing;
  }
}
