import { on } from 'node:events';
import { Worker } from 'node:worker_threads';
import { asyncBufferFromFile, type FileMetaData, parquetMetadataAsync, parquetSchema } from 'hyparquet';
import { FedbridgeError, messageOf } from '../core/errors.js';
import { packagePath } from '../core/package-path.js';
import { printable } from '../core/text.js';
import { dataError } from './faults.js';
import { readSlices, type Slice, type SliceRequest } from './parquet-slices.js';
import type { WorkerReply } from './parquet-worker.js';
import type { Batch, Cell, RowSource } from './source.js';

/** Decoding a column chunk cannot be interrupted. One larger than this would hold up the event loop. */
const MAX_VALUES_ON_THIS_THREAD = 50_000;
const MAX_BYTES_ON_THIS_THREAD = 2 ** 20;
/** What pandas calls the row numbers that it saves. */
const PANDAS_INDEX = /^__index_level_\d+__$/;

export async function openParquet(path: string): Promise<RowSource> {
  const { metadata, storedNames } = await readMetadata(path);
  const isLarge = metadata.row_groups.some(({ columns }) =>
    columns.some(
      ({ meta_data: chunk }) =>
        chunk &&
        (chunk.num_values > MAX_VALUES_ON_THIS_THREAD || chunk.total_uncompressed_size > MAX_BYTES_ON_THIS_THREAD),
    ),
  );
  return {
    path,
    unit: 'row',
    format: 'parquet',
    description: 'Parquet',
    names: storedNames.map((name) => (PANDAS_INDEX.test(name) ? '' : name.trim())),
    rowEstimate: Math.max(0, Number(metadata.num_rows)),
    async *batches(wantedColumns, maxRows) {
      const request = { path, columns: wantedColumns.map((index) => storedNames[index]), maxRows };
      let place = 1;
      try {
        for await (const slice of isLarge ? slicesFromWorker(request) : readSlices(request)) {
          yield batchOf(slice, wantedColumns, storedNames.length, place);
          place += slice.rowCount;
        }
      } catch (caught) {
        throw unreadable(path, caught);
      }
    },
  };
}

async function readMetadata(path: string): Promise<{ metadata: FileMetaData; storedNames: string[] }> {
  try {
    const metadata = await parquetMetadataAsync(await asyncBufferFromFile(path));
    return { metadata, storedNames: parquetSchema(metadata).children.map(({ element }) => element.name) };
  } catch (caught) {
    throw unreadable(path, caught);
  }
}

async function* slicesFromWorker(request: SliceRequest): AsyncIterable<Slice> {
  const worker = new Worker(packagePath('dist/data/parquet-worker.js'), { workerData: request, execArgv: [] });
  // One slice is asked for ahead, so that the two threads work at once.
  const replies = on(worker, 'message') as AsyncIterable<[WorkerReply]>;
  try {
    worker.postMessage('next');
    for await (const [{ slice, failure }] of replies) {
      if (failure) throw failure.isExplained ? dataError(failure.message) : new Error(failure.message);
      if (!slice) return;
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
