// Scoring a file, or one block of a directory, with the peer.
import type { Exchange } from '../../link/bridge/exchange.js';
import { joined } from '../../core/arrays.js';
import type { Prediction } from '../scoring/predictions.js';
import { encodeRows } from '../../data/features/preprocess.js';
import type { Table } from '../../data/table/table.js';
import { encodeLabels } from '../../data/features/target.js';
import type { Target } from '../../data/features/target.js';
import { intersectRows, nameBlock, namedBlocks, verifyRows } from '../align.js';
import { loggerOf, observerOf } from '../options.js';
import { outputWidth } from '../../metrics/scores.js';
import { WHOLE_FILE, allRows } from '../../data/table/source.js';
import type { Tensors } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import { receiveLogits, sendActivations } from '../scoring/joint-inference.js';
import { predictionsFor } from '../scoring/scorer.js';
import type { Scorer } from '../scoring/scorer.js';

const BATCH_ROWS = 1024;

export interface ScoredBlock {
  /** One for each of the leader's rows, in its order. */
  predictions: Prediction[];
  /** Of the scored rows that have a label. */
  logits: Float32Array;
  labels: Float32Array;
}

async function sharedRows(exchange: Exchange, { options }: Scorer, table: Table, blockId: string): Promise<Int32Array> {
  if (blockId !== WHOLE_FILE || !table.ids) return verifyRows(exchange, table, blockId, options);
  observerOf(options)({ kind: 'phase', phase: 'matching' });
  const rows = await intersectRows(exchange, table, options);
  observerOf(options)({ kind: 'phase', phase: 'predicting' });
  return rows;
}

function* batchesOf({ half }: Scorer, table: Table, rows: Int32Array): Iterable<{ inputs: Tensors; rowCount: number }> {
  for (let from = 0; from < rows.length; from += BATCH_ROWS) {
    const features = encodeRows(half.preprocess, table, rows.subarray(from, from + BATCH_ROWS));
    yield { inputs: features.gather(allRows(features)), rowCount: features.rowCount };
  }
}

export async function leadBlock(exchange: Exchange, scorer: Scorer, blockId: string): Promise<ScoredBlock> {
  const target = scorer.half.target as Target;
  const context = scorer.on(exchange);
  const isShared = await nameBlock(exchange, blockId);
  if (!isShared)
    loggerOf(scorer.options).warn(`The follower lacks the block ${quoted(blockId)}, so its rows get no prediction.`);
  const table = await scorer.source.read(blockId);
  const rows = isShared ? await sharedRows(exchange, scorer, table, blockId) : new Int32Array();
  const pieces: Float32Array[] = [];
  for (const batch of batchesOf(scorer, table, rows)) pieces.push((await receiveLogits(context, batch)).data);

  const logits = joined(pieces);
  const labels = encodeLabels(target, table, rows);
  const width = outputWidth(target);
  const ids = table.ids ?? Array.from(allRows(table), (row) => `${blockId}#${row + 1}`);
  return {
    predictions: predictionsFor(target, ids, rows, logits),
    logits: logits.filter((_, at) => !Number.isNaN(labels[Math.floor(at / width)])),
    labels: labels.filter((label) => !Number.isNaN(label)),
  };
}

/** Scores each block that the leader names, until it names no more. Resolves to the rows scored. */
export async function followBlocks(exchange: Exchange, scorer: Scorer): Promise<number> {
  const context = scorer.on(exchange);
  let rowCount = 0;
  for await (const blockId of namedBlocks(exchange, scorer.source, scorer.options)) {
    const table = await scorer.source.read(blockId);
    const rows = await sharedRows(exchange, scorer, table, blockId);
    for (const { inputs } of batchesOf(scorer, table, rows)) await sendActivations(context, inputs);
    rowCount += rows.length;
  }
  return rowCount;
}
