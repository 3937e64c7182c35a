import { on } from 'node:events';
import { MessageChannel } from 'node:worker_threads';
import { asyncBufferFromFile, parquetMetadataAsync, parquetSchema } from 'hyparquet';
import { Piscina } from 'piscina';
import { FedbridgeError, messageOf } from '../../../../core/errors.js';
import { packagePath } from '../../../../core/package-path.js';
import { printable } from '../../../../core/text.js';
import { dataError } from '../../faults.js';
import type { Slice, SliceRequest } from './slices.js';
import type { WorkerReply } from './worker.js';
import type { Batch, Cell, RowSource } from '../../row-source.js';

/** What pandas calls the row numbers that it saves. */
const PANDAS_INDEX = /^__index_level_\d+__$/;

/** Decoding cannot be interrupted, and on a damaged file the library may reject promises that nobody awaits. */
const pool = new Piscina({
  filename: packagePath('dist/data/read/formats/parquet/worker.js'),
  minThreads: 0,
  maxThreads: 4,
  idleTimeout: 1000,
  execArgv: [],
});
// A crash during a task rejects that task. One between tasks loses nothing.
pool.on('error', () => {});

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

async function* slicesFromWorker(request: SliceRequest): AsyncIterable<Slice> {
  const { port1: port, port2 } = new MessageChannel();
  const failed = new AbortController();
  const { signal } = failed;
  pool.run({ ...request, port: port2 }, { transferList: [port2], signal }).catch((caught) => failed.abort(caught));
  try {
    port.postMessage('next');
    for await (const [{ slice, failure }] of on(port, 'message', { signal }) as AsyncIterable<[WorkerReply]>) {
      // Aborting ends the thread, so that what a damaged file left running cannot harm the next file.
      if (failure) failed.abort(failure.isExplained ? dataError(failure.message) : new Error(failure.message));
      if (!slice) break;
      // The next slice is requested first, so that both threads work at once.
      port.postMessage('next');
      yield slice;
    }
  } catch (caught) {
    failed.abort(caught);
  } finally {
    port.postMessage('stop');
  }
  signal.throwIfAborted();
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
