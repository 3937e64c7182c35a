import type { Tensors } from '../../core/tensor.js';
import { encodeRows, type Preprocess } from '../../data/features/preprocess.js';
import { allRows } from '../../data/table/source.js';
import type { Table } from '../../data/table/table.js';

/** Both parties must cut their rows alike, so this is part of the protocol. */
const BATCH_ROWS = 1024;

export interface Batch {
  /** Of the table. */
  rows: Int32Array;
  rowCount: number;
  inputs: Tensors;
}

/** These rows as a trained half takes them. */
export function* batchesOf(
  preprocess: Preprocess,
  table: Table,
  all: Int32Array,
  mostRows = BATCH_ROWS,
): Iterable<Batch> {
  const size = Math.min(BATCH_ROWS, mostRows);
  for (let from = 0; from < all.length; from += size) {
    const rows = all.subarray(from, from + size);
    const features = encodeRows(preprocess, table, rows);
    yield { rows, rowCount: rows.length, inputs: features.gather(allRows(features)) };
  }
}
