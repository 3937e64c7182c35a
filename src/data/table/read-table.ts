import { setImmediate as nextTurn } from 'node:timers/promises';
import { dateOrderOf } from './values/dates.js';
import { readFailure } from '../read/faults.js';
import { type ExpectedColumns, openSource } from '../read/formats/detect-format.js';
import { explainRefusal, RefusedId } from './ids.js';
import { type Selection, selectColumns } from './select-columns.js';
import type { Batch, RowSource } from '../read/row-source.js';
import { ColumnError, InferenceMismatch } from './inference/schema.js';
import { TypeInference } from './inference/type-inference.js';
import type { ReadOptions, Table } from './table.js';
import { TableBuilder } from './table-builder.js';
import { warnOfOddColumns } from './warnings.js';

const GUESS_ROWS = 200;
const GUESS_CELLS = 100_000;
const MAX_BUSY_MS = 20;

/** Reads a CSV, Parquet or TFRecord file, which is told from its content. */
export async function readTable(path: string, options: ReadOptions = {}): Promise<Table> {
  try {
    const source = await openSource(path, expectedColumns(options));
    const selection = selectColumns(source, options);
    const read = (guessRows: number): Promise<Table> => inferAndBuild(source, selection, options, guessRows);
    // type-inference.ts says why the first rows are tried first.
    const table = await read(Math.min(GUESS_ROWS, Math.ceil(GUESS_CELLS / selection.features.length))).catch(
      (caught) => {
        if (caught instanceof ColumnError || caught instanceof InferenceMismatch) return read(Infinity);
        throw caught;
      },
    );
    if (!options.schema) warnOfOddColumns(source, table, options);
    return table;
  } catch (caught) {
    throw readFailure(path, caught);
  }
}

function expectedColumns({ idColumn = 'id', labelColumn, validColumn, schema }: ReadOptions): ExpectedColumns {
  const idNames = new Set([idColumn, ...idColumn.split(',').map((name) => name.trim())]);
  const keyNames = [...idNames, labelColumn, validColumn].filter((name) => name !== undefined);
  return { keyNames, featureNames: schema?.columns.map(({ name }) => name) };
}

async function inferAndBuild(
  source: RowSource,
  selection: Selection,
  options: ReadOptions,
  guessRows: number,
): Promise<Table> {
  const { dateFormat } = options;
  const inference = new TypeInference(
    source,
    selection,
    dateFormat === undefined ? undefined : dateOrderOf(dateFormat),
  );
  let rowsLeft = guessRows;
  for await (const { rows, places } of batchesOf(source, selection, guessRows)) {
    inference.add({ rows: rows.slice(0, rowsLeft), places });
    if ((rowsLeft -= rows.length) <= 0) break;
  }
  const builder = new TableBuilder(source, selection, inference.formats(guessRows < Infinity), options);
  try {
    for await (const batch of batchesOf(source, selection, Infinity)) builder.add(batch);
  } catch (caught) {
    if (!(caught instanceof RefusedId && selection.ids)) throw caught;
    const batches = batchesOf(source, selection, Infinity);
    throw await explainRefusal(
      caught,
      { source, idColumns: selection.ids, used: usedColumns(selection), batches },
      options,
    );
  }
  return builder.finish();
}

function usedColumns({ ids = [], label, valid, features }: Selection): number[] {
  return [...ids, label, valid, ...features].flatMap((column) => column?.index ?? []);
}

/** Yields to the event loop now and then, so that heartbeats are still sent during a long read. */
async function* batchesOf(source: RowSource, selection: Selection, maxRows: number): AsyncIterable<Batch> {
  let turnAtMs = performance.now();
  for await (const batch of source.batches(usedColumns(selection), maxRows)) {
    yield batch;
    if (performance.now() - turnAtMs < MAX_BUSY_MS) continue;
    await nextTurn();
    turnAtMs = performance.now();
  }
}
