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
import { checkOutputs } from '../common/outputs.js';
import type { Job } from '../common/run-job.js';
import { wantsFigures } from '../scoring/options.js';
import { checkScoringOptions } from '../scoring/inputs.js';
import { type Measured, plainScores, writeFigures } from './metrics.js';
import { PREDICT_OPTIONS, predictionJobDirectory } from './options.js';
import type { PredictConfig } from './options.js';
import { writePredictions } from './output.js';
import type { PredictResult } from './output.js';
import { Predictor } from './predictor.js';
import { followBlocks, leadBlock, withPredictingPeer } from './score-block.js';
import type { ScoredBlock } from './score-block.js';
import { assignWorkers, predictAsWorker } from './workers.js';

const RESULTS_HELD_PER_WORKER = 2;

export const predictJob: Job<PredictConfig, PredictResult> = {
  options: PREDICT_OPTIONS,

  async check(options) {
    const { role, from, data, out, metrics, report } = options;
    checkScoringOptions('predict', options);
    const scoresFile = role === 'leader' && typeof out === 'string' ? out : undefined;
    if (!isLaterRank(options)) await checkOutputs({ out: scoresFile, metrics, report }, data);
    if (role === 'follower' || isLaterRank(options)) return { reads: from };
    if (out === undefined) throw invalidArgument('The leader needs --out, for its predictions.');
    if (typeof out !== 'string') return { reads: from };
    const hasBlocks = !options.oneTable && (await isDirectory(data));
    return hasBlocks ? { writes: predictionJobDirectory(out) } : { reads: from };
  },

  async run(options, context) {
    const cluster = clusterSettings(options);
    const predictor = await Predictor.open(options, context);
    try {
      const { layout, first } = predictor.source;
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
          isLeader ? lead(predictor, options.out ?? '', registry) : follow(predictor, registry),
        );
      }
      await asWorker(cluster, context.stop, (assignment, signal) =>
        predictAsWorker(predictor, cluster, assignment, signal),
      );
      return { scored: 0 };
    } finally {
      // Only now, since one block, such as one day's rows, need not be like the whole of training.
      predictor.drift.warn(context.logger);
      predictor.unknownLabels?.warn(context.logger);
      await predictor.close();
    }
  },
};

async function lead(
  predictor: Predictor,
  out: string | Writable,
  registry: WorkerRegistry | undefined,
): Promise<PredictResult> {
  const { observe } = predictor.context;
  const { blockIds } = predictor.source;
  const queue = new UnitQueue<ScoredBlock>(
    blockIds,
    RESULTS_HELD_PER_WORKER * mostWorkers(predictor.options),
    (units) => {
      observe({ kind: 'units', units });
      if (blockIds.length > 1) observe({ kind: 'progress', done: units.done, total: blockIds.length });
    },
  );
  const writing = awaitedLater(writePredictions(out, queue.results(), predictor.context));
  writing.catch((caught: unknown) => queue.cancel(toFedbridgeError(caught)));
  const { rows, fallback, measured } = await withWorkers(predictor, registry, queue, async (bridge) => {
    await queue.serve((id) => leadBlock(bridge, predictor, id));
    const written = await writing;
    await nameBlock(bridge, undefined);
    return written;
  }).catch(async (caught: unknown) => {
    queue.cancel(toFedbridgeError(caught));
    await writing.catch(() => {});
    throw caught;
  });
  const result = await resultOf(predictor, measured);
  const scores = plainScores(predictor.half.target as Target, measured);
  return { rows, ...result, scored: result.scored + fallback, scores, ...(predictor.options.fallback && { fallback }) };
}

async function follow(predictor: Predictor, registry: WorkerRegistry | undefined): Promise<PredictResult> {
  return resultOf(
    predictor,
    await withWorkers(predictor, registry, undefined, (bridge) => followBlocks(bridge, predictor)),
  );
}

/** The figures are worked out after the link has closed, so that the peer need not wait for them. */
async function resultOf(predictor: Predictor, measured: Measured[]): Promise<PredictResult> {
  const scored = measured.reduce((sum, { rowCount }) => sum + rowCount, 0);
  return wantsFigures(predictor.options)
    ? { scored, metrics: await writeFigures(predictor, measured, scored) }
    : { scored };
}

/** Runs rank 0's own pair, and any other workers beside it. Among several, a lost pair is waited for. */
async function withWorkers<Result>(
  predictor: Predictor,
  registry: WorkerRegistry | undefined,
  queue: UnitQueue<ScoredBlock> | undefined,
  work: (bridge: Bridge) => Promise<Result>,
): Promise<Result> {
  const over = new AbortController();
  const signal = AbortSignal.any([predictor.context.stop.signal, over.signal]);
  signal.addEventListener('abort', () => queue?.cancel(toFedbridgeError(signal.reason)));
  const assigning =
    registry && assignWorkers(registry, queue, over.signal).catch((caught: unknown) => over.abort(caught));
  try {
    const reconnectsAfter = ({ code }: { code: string }): boolean => registry !== undefined && code === 'PEER_LOST';
    return await withPredictingPeer(predictor, { signal, reconnectsAfter }, work);
  } finally {
    over.abort();
    await assigning;
  }
}
