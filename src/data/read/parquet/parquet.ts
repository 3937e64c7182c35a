import { on } from 'node:events';
import { Worker } from 'node:worker_threads';
import { asyncBufferFromFile, parquetMetadataAsync, parquetSchema } from 'hyparquet';
import { FedbridgeError, messageOf } from '../../../core/errors.js';
import { packagePath } from '../../../core/package-path.js';
import { printable } from '../../../core/text.js';
import { dataError } from '../faults.js';
import type { Slice, SliceRequest } from './slices.js';
import type { WorkerReply } from './worker.js';
import type { Batch, Cell, RowSource } from '../row-source.js';

/** What pandas calls the row numbers that it saves. */
const PANDAS_INDEX = /^__index_level_\d+__$/;

export async function openParquet(path: string): Promise<RowSource> {
  const { rowCount, storedNames } = await readMetadata(path);
  return {
    path,
    unit: 'row',
    format: 'parquet',
    description: 'Parquet',
    names: storedNames.map((name) => (PANDAS_INDEX.test(name) ? '' : name.trim())),
    rowEstimate: rowCount,
    async *batches(wantedColumns, maxRows) {
      const request = { path, columns: wantedColumns.map((index) => storedNames[index]), maxRows };
      let place = 1;
      try {
        for await (const slice of slicesFromWorker(request)) {
          yield batchOf(slice, wantedColumns, storedNames.length, place);
          place += slice.rowCount;
        }
      } catch (caught) {
        throw unreadable(path, caught);
      }
    },
  };
}

async function readMetadata(path: string): Promise<{ rowCount: number; storedNames: string[] }> {
  try {
    const metadata = await parquetMetadataAsync(await asyncBufferFromFile(path));
    const storedNames = parquetSchema(metadata).children.map(({ element }) => element.name);
    if (!storedNames.every((name) => typeof name === 'string')) throw new Error('a column has no name');
    return { rowCount: Math.max(0, Number(metadata.num_rows) || 0), storedNames };
  } catch (caught) {
    throw unreadable(path, caught);
  }
}

/** Decoding cannot be interrupted, and on a damaged file the library may reject promises that nobody awaits. */
async function* slicesFromWorker(request: SliceRequest): AsyncIterable<Slice> {
  const worker = new Worker(packagePath('dist/data/read/parquet/worker.js'), { workerData: request, execArgv: [] });
  // While slices are read, a crash ends the loop below. After the loop, it can be ignored.
  worker.on('error', () => {});
  const replies = on(worker, 'message') as AsyncIterable<[WorkerReply]>;
  try {
    worker.postMessage('next');
    for await (const [{ slice, failure }] of replies) {
      if (failure) throw failure.isExplained ? dataError(failure.message) : new Error(failure.message);
      if (!slice) return;
      // Asked for ahead, so that the two threads work at once.
      worker.postMessage('next');
      yield slice;
    }
  } finally {
    await worker.terminate();
  }
}

function batchOf({ rowCount, columns }: Slice, indices: readonly number[], width: number, firstPlace: number): Batch {
  const rows = Array.from({ length: rowCount }, (_, row) => {
    const cells = new Array<Cell>(width).fill(null);
    for (let i = 0; i < indices.length; i++) {
      const cell = columns[i][row];
      if (!Number.isNaN(cell)) cells[indices[i]] = cell;
    }
    return cells;
  });
  return { rows, places: rows.map((_, row) => firstPlace + row) };
}

function unreadable(path: string, cause: unknown): FedbridgeError {
  if (cause instanceof FedbridgeError) return cause;
  const reason = printable(messageOf(cause));
  return dataError(`${path} cannot be read as Parquet (${reason}). Copy it again, or export it as CSV.`, cause);
}
