// The `predict` job: it scores a file, or a directory block by block, with the peer. Only the leader gets the scores.
import type { Writable } from 'node:stream';
import { UnitQueue } from '../../cluster/units.js';
import type { WorkerRegistry } from '../../cluster/worker-registry.js';
import { awaitedLater } from '../../core/deferred.js';
import { invalidArgument, toFedbridgeError } from '../../core/errors.js';
import type { Target } from '../../data/features/target.js';
import { isDirectory } from '../../data/table/source.js';
import type { Bridge } from '../../link/connect.js';
import { isLaterRank, mostWorkers } from '../../options/workers.js';
import { nameBlock } from '../common/align.js';
import { asMaster, asWorker, clusterSettings } from '../common/cluster.js';
import type { Job } from '../common/run-job.js';
import { Scorer, checkScoringOptions } from '../scoring/scorer.js';
import { PREDICT_OPTIONS, predictionJobDirectory } from './options.js';
import type { PredictConfig } from './options.js';
import { checkOutput, writePredictions } from './output.js';
import type { PredictResult } from './output.js';
import { followBlocks, leadBlock, withPredictingPeer } from './score-block.js';
import type { Predictor, ScoredBlock } from './score-block.js';
import { assignWorkers, predictAsWorker } from './workers.js';

const RESULTS_HELD_PER_WORKER = 2;

export const predictJob: Job<PredictConfig, PredictResult> = {
  options: PREDICT_OPTIONS,

  async check(options) {
    const { role, from, data, out } = options;
    checkScoringOptions('predict', options);
    if (role === 'follower' || isLaterRank(options)) return { reads: from };
    if (out === undefined) throw invalidArgument('The leader needs --out, for its predictions.');
    if (typeof out !== 'string') return { reads: from };
    await checkOutput(out, data);
    const hasBlocks = !options.oneTable && (await isDirectory(data));
    return hasBlocks ? { writes: predictionJobDirectory(out) } : { reads: from };
  },

  async run(options, context) {
    const cluster = clusterSettings(options);
    const scorer = await Scorer.open('predict', options, context);
    try {
      const { layout, first } = scorer.source;
      if (cluster && layout === 'file') {
        throw invalidArgument(
          '--workers shares out blocks, so --data must be a directory of them. Score one file with one worker.',
        );
      }
      if (options.minOverlap && (layout === 'blocks' || !first.ids)) {
        throw invalidArgument(
          '--min-overlap guards a set intersection, and these rows are joined already. Leave it out.',
        );
      }
      if (!cluster?.rank) {
        const isLeader = options.role === 'leader';
        return await asMaster(cluster, (registry) =>
          isLeader ? lead(scorer, options.out ?? '', registry) : follow(scorer, registry),
        );
      }
      await asWorker(cluster, context.stop, (assignment, signal) =>
        predictAsWorker(scorer, cluster, assignment, signal),
      );
      return { scored: 0 };
    } finally {
      // Only now, since one block, such as one day's rows, need not be like the whole of training.
      scorer.drift.warn(context.logger);
      scorer.unknownLabels?.warn(context.logger);
      await scorer.model.close();
    }
  },
};

async function lead(
  scorer: Predictor,
  out: string | Writable,
  registry: WorkerRegistry | undefined,
): Promise<PredictResult> {
  const { observe } = scorer.context;
  const { blockIds, first } = scorer.source;
  const queue = new UnitQueue<ScoredBlock>(blockIds, RESULTS_HELD_PER_WORKER * mostWorkers(scorer.options), (units) => {
    observe({ kind: 'units', units });
    if (blockIds.length > 1) observe({ kind: 'progress', done: units.done, total: blockIds.length });
  });
  const writing = awaitedLater(
    writePredictions(out, scorer.half.target as Target, first.ids?.columns, queue.results(), scorer.context),
  );
  writing.catch((caught: unknown) => queue.cancel(toFedbridgeError(caught)));
  try {
    return await withWorkers(scorer, registry, queue, async (bridge) => {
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

function follow(scorer: Predictor, registry: WorkerRegistry | undefined): Promise<PredictResult> {
  return withWorkers(scorer, registry, undefined, async (bridge) => ({ scored: await followBlocks(bridge, scorer) }));
}

/** Runs rank 0's own pair, and any other workers beside it. Among several, a lost pair is waited for. */
async function withWorkers(
  scorer: Predictor,
  registry: WorkerRegistry | undefined,
  queue: UnitQueue<ScoredBlock> | undefined,
  work: (bridge: Bridge) => Promise<PredictResult>,
): Promise<PredictResult> {
  const over = new AbortController();
  const signal = AbortSignal.any([scorer.context.stop.signal, over.signal]);
  signal.addEventListener('abort', () => queue?.cancel(toFedbridgeError(signal.reason)));
  const assigning =
    registry && assignWorkers(registry, queue, over.signal).catch((caught: unknown) => over.abort(caught));
  try {
    const reconnectsAfter = ({ code }: { code: string }): boolean => registry !== undefined && code === 'PEER_LOST';
    return await withPredictingPeer(scorer, { signal, reconnectsAfter }, work);
  } finally {
    over.abort();
    await assigning;
  }
}
