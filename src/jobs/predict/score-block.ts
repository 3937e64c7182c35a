// Scoring a file, or one block of a directory, with the peer.
import type { Exchange } from '../../link/bridge/exchange.js';
import { joined } from '../../core/tensor.js';
import type { Prediction } from '../scoring/predictions.js';
import { encodeRows } from '../../data/features/preprocess.js';
import type { Table } from '../../data/table/table.js';
import { encodeLabels } from '../../data/features/target.js';
import type { Target } from '../../data/features/target.js';
import { intersectRows, nameBlock, namedBlocks, verifyRows } from '../common/align.js';
import { outputWidth } from '../../metrics/scores.js';
import { WHOLE_FILE, allRows } from '../../data/table/source.js';
import type { Tensors } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import { receiveLogits, sendActivations } from '../../protocol/joint-inference.js';
import { predictionsFor } from '../scoring/scorer.js';
import type { Scorer } from '../scoring/scorer.js';
import type { PredictConfig } from './options.js';
import type { Bridge } from '../../link/connect.js';
import { deriveSeed } from '../../core/random.js';
import type { ReconnectOptions } from '../../run/context.js';

const BATCH_ROWS = 1024;

export type Predictor = Scorer<PredictConfig>;

export interface ScoredBlock {
  /** One for each of the leader's rows, in its order. */
  predictions: Prediction[];
  /** Of the scored rows that have a label. */
  logits: Float32Array;
  labels: Float32Array;
}

/** Connects, shakes hands, and does the work. */
export function withPredictingPeer<Result>(
  scorer: Predictor,
  { signal, reconnectsAfter }: { signal: AbortSignal } & ReconnectOptions,
  work: (peer: Bridge) => Promise<Result>,
): Promise<Result> {
  const { context, half, options } = scorer;
  const runKey = deriveSeed('predict', half.pairing, options.workerRank ?? 0).toString('hex');
  return context.withPeer(
    async (peer) => {
      await scorer.shakeHands(peer);
      context.observe({ kind: 'phase', phase: 'predicting' });
      return work(peer);
    },
    { link: () => ({ protocol: 'fedbridge', signal, runKey }), reconnectsAfter },
  );
}

async function sharedRows(
  exchange: Exchange,
  { options, features, context }: Predictor,
  table: Table,
  blockId: string,
): Promise<Int32Array> {
  if (blockId !== WHOLE_FILE || !table.ids) return verifyRows(exchange, table, blockId, options.role);
  context.observe({ kind: 'phase', phase: 'matching' });
  const rows = await intersectRows(exchange, table, options, features, context);
  context.observe({ kind: 'phase', phase: 'predicting' });
  return rows;
}

function* batchesOf(
  { half }: Predictor,
  table: Table,
  rows: Int32Array,
): Iterable<{ inputs: Tensors; rowCount: number }> {
  for (let from = 0; from < rows.length; from += BATCH_ROWS) {
    const features = encodeRows(half.preprocess, table, rows.subarray(from, from + BATCH_ROWS));
    yield { inputs: features.gather(allRows(features)), rowCount: features.rowCount };
  }
}

export async function leadBlock(exchange: Exchange, scorer: Predictor, blockId: string): Promise<ScoredBlock> {
  const target = scorer.half.target as Target;
  const context = scorer.on(exchange);
  const isShared = await nameBlock(exchange, blockId);
  if (!isShared)
    scorer.context.logger.warn(`The follower lacks the block ${quoted(blockId)}, so its rows get no prediction.`);
  const table = await scorer.source.read(blockId);
  const rows = isShared ? await sharedRows(exchange, scorer, table, blockId) : new Int32Array();
  const pieces: Float32Array[] = [];
  for (const batch of batchesOf(scorer, table, rows)) pieces.push((await receiveLogits(context, batch)).data);

  const logits = joined(pieces);
  const labels = encodeLabels(target, table, rows);
  scorer.drift.add(table, rows);
  scorer.unknownLabels?.add(table, rows, labels);
  const width = outputWidth(target);
  const ids = Array.from(allRows(table), (row) => table.ids?.written(row) ?? `${blockId}#${row + 1}`);
  return {
    predictions: predictionsFor(target, ids, rows, logits),
    logits: logits.filter((_, at) => !Number.isNaN(labels[Math.floor(at / width)])),
    labels: labels.filter((label) => !Number.isNaN(label)),
  };
}

/** Scores each block that the leader names, until it names no more. Resolves to the rows scored. */
export async function followBlocks(exchange: Exchange, scorer: Predictor): Promise<number> {
  const context = scorer.on(exchange);
  let rowCount = 0;
  for await (const blockId of namedBlocks(exchange, scorer.source, scorer.context.logger)) {
    const table = await scorer.source.read(blockId);
    const rows = await sharedRows(exchange, scorer, table, blockId);
    for (const { inputs } of batchesOf(scorer, table, rows)) await sendActivations(context, inputs);
    scorer.drift.add(table, rows);
    rowCount += rows.length;
  }
  return rowCount;
}
