import { setImmediate as nextTurn } from 'node:timers/promises';
import type { DriftMonitor } from '../../../data/checks/drift.js';
import { encodeRows } from '../../../data/features/preprocess.js';
import type { Preprocess } from '../../../data/features/preprocess.js';
import { IdIndex } from '../../../data/ids/id-index.js';
import { allRows, idsOf } from '../../../data/table/source.js';
import type { Table } from '../../../data/table/table.js';
import { markFound } from './feature-source.js';
import type { FeatureSource } from './feature-source.js';

/** A new file is prepared while the old one serves, so it may hold the thread only for this many cells at a time. */
const CELLS_PER_TURN = 20_000;

/** Every row is encoded once here, so that one which the model cannot take refuses the file, and not a request. */
export async function fileRows(
  table: Table,
  preprocess: Preprocess,
  drift: DriftMonitor,
  signal?: AbortSignal,
): Promise<FeatureSource> {
  const ids = idsOf(table);
  const index = new IdIndex(ids);
  const everyRow = allRows(table);
  const rowsPerTurn = Math.ceil(CELLS_PER_TURN / (table.columns.length + 1));
  for (let from = 0; from < everyRow.length; from += rowsPerTurn) {
    const rows = everyRow.subarray(from, from + rowsPerTurn);
    for (const row of rows) index.add(ids.at(row), row);
    encodeRows(preprocess, table, rows);
    drift.add(table, rows);
    await nextTurn();
    signal?.throwIfAborted();
  }
  return {
    timeoutMs: 0,
    lookup(keys) {
      const rows = keys.map((key) => index.get(key));
      const features = encodeRows(preprocess, table, Int32Array.from(rows.filter((row) => row !== undefined)));
      return Promise.resolve({ found: markFound(rows), features });
    },
    close: () => index.free(),
  };
}
