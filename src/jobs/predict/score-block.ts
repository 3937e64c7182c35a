// Scoring a file, or one block of a directory, with the peer.
import { setImmediate } from 'node:timers/promises';
import { deriveSeed } from '../../core/random.js';
import { joined } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import { encodeLabels, type Target } from '../../data/features/target.js';
import { WHOLE_FILE } from '../../data/table/source.js';
import type { Table } from '../../data/table/table.js';
import { weightsOf } from '../../data/table/weights.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import type { Bridge } from '../../link/connect.js';
import { logitsOf } from '../../onnx/inference-model.js';
import { receiveInputs, sendActivations } from '../../protocol/joint-inference.js';
import type { ReconnectOptions } from '../../run/context.js';
import { intersectRows, nameBlock, namedBlocks, verifyRows } from '../common/align.js';
import { batchesOf } from '../common/batches.js';
import type { Fallback } from '../scoring/fallback.js';
import type { Measured } from './metrics.js';
import type { Predictor } from './predictor.js';
import { ScoreSheet } from './score-sheet.js';

export interface ScoredBlock {
  /** All the leader's rows, and those of them that the baseline scored. */
  rowCount: number;
  fallbackCount: number;
  /** Of the CSV. The pieces hold a line for each of the leader's rows, in its order. */
  header: string;
  pieces: Iterable<string>;
  measured: Measured;
}

/** Connects, shakes hands, and does the work. */
export function withPredictingPeer<Result>(
  predictor: Predictor,
  { signal, reconnectsAfter }: { signal: AbortSignal } & ReconnectOptions,
  work: (peer: Bridge) => Promise<Result>,
): Promise<Result> {
  const { context, half, options } = predictor;
  const runKey = deriveSeed('predict', half.pairing, options.workerRank ?? 0).toString('hex');
  return context.withPeer(
    async (peer) => {
      await predictor.shakeHands(peer);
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

export async function leadBlock(exchange: Exchange, predictor: Predictor, blockId: string): Promise<ScoredBlock> {
  const { half, model, options, context, baseline, counter } = predictor;
  const target = half.target as Target;
  const isShared = await nameBlock(exchange, blockId);
  if (!isShared) {
    const effect = options.fallback ? 'get the fallback' : 'get no prediction';
    context.logger.warn(`The follower lacks the block ${quoted(blockId)}, so its rows ${effect}.`);
  }
  const table = await predictor.source.read(blockId);
  const rows = isShared ? await sharedRows(exchange, predictor, table, blockId) : new Int32Array();
  const reasons = await predictor.reasons();
  const sheet = new ScoreSheet(target, table, blockId, {
    ...options,
    causes: (reasons.alone ?? reasons.joint)?.names ?? [],
  });
  const compared = counter && table.labels && baseline;
  const [together, alone]: Float32Array[][] = [[], []];
  const link = predictor.on(exchange);
  for (const batch of batchesOf(half.preprocess, table, rows)) {
    const inputs = await receiveInputs(link, batch);
    const logits = await logitsOf(model, inputs);
    sheet.add(batch.rows, 'both', logits, await reasons.joint?.contributions(inputs, logits));
    together.push(logits);
    if (compared) alone.push(await logitsOf(compared.model, batch.inputs));
  }
  const lacked = options.fallback ? sheet.unscoredRows : new Int32Array();
  for (const { rows: some, inputs } of batchesOf(half.preprocess, table, lacked)) {
    const logits = await logitsOf((baseline as Fallback).model, inputs);
    sheet.add(some, 'baseline', logits, await reasons.alone?.contributions(inputs, logits));
    // Nothing else here waits, and the link must have its turn.
    await setImmediate();
  }

  const labels = encodeLabels(target, table, rows);
  predictor.drift.add(table, rows);
  predictor.unknownLabels?.add(table, rows, labels);
  const measured = {
    rowCount: rows.length,
    logits: joined(together),
    labels,
    weights: weightsOf(table, rows),
    alone: compared && joined(alone),
    counts: counter?.count(table, rows),
  };
  return {
    rowCount: table.rowCount,
    fallbackCount: lacked.length,
    header: sheet.header(),
    pieces: sheet.pieces(),
    measured,
  };
}

/** Scores each block that the leader names, until it names no more. */
export async function followBlocks(exchange: Exchange, predictor: Predictor): Promise<Measured[]> {
  const { source, half, context, counter } = predictor;
  const link = predictor.on(exchange);
  const measured: Measured[] = [];
  for await (const blockId of namedBlocks(exchange, source, context.logger)) {
    const table = await source.read(blockId);
    const rows = await sharedRows(exchange, predictor, table, blockId);
    for (const { inputs } of batchesOf(half.preprocess, table, rows)) await sendActivations(link, inputs);
    predictor.drift.add(table, rows);
    measured.push({ rowCount: rows.length, counts: counter?.count(table, rows) });
  }
  return measured;
}
