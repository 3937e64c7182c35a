import { on } from 'node:events';
import { MessageChannel } from 'node:worker_threads';
import { type FileMetaData, parquetMetadataAsync, parquetSchema } from 'hyparquet';
import { FedbridgeError, messageOf } from '../../../../core/errors.js';
import { packagePath } from '../../../../core/package-path.js';
import { printable } from '../../../../core/text.js';
import type { ByteFile } from '../../bytes.js';
import { fold } from '../../cells.js';
import { dataError, EmptyFileError } from '../../faults.js';
import type { Batch, Cell, OpenOptions, RowSource } from '../../row-source.js';
import { decoderThreads } from '../../threads.js';
import { pandasNotes } from './pandas.js';
import { openRandomAccess, type Slice, type SliceRequest } from './slices.js';
import type { WorkerReply } from './worker.js';

/** What pandas calls the row numbers that it saves. */
const PANDAS_INDEX = /^__index_level_\d+__$/;

export async function openParquet({ path, held }: ByteFile, { features = [] }: OpenOptions): Promise<RowSource> {
  const bytes = held && shared(held);
  const { metadata, storedNames } = await readMetadata(path, bytes);
  if (metadata.num_rows === 0n) throw new EmptyFileError(`${path} has column names but no rows.`);
  const names = storedNames.map((name) => (PANDAS_INDEX.test(name) ? '' : name.trim()));
  const { rangeIndex, durationUnits } = pandasNotes(metadata);
  const index = rangeIndex && !names.map(fold).includes(fold(rangeIndex.name)) ? rangeIndex : undefined;
  const numberNames = new Set(
    features.filter(({ kind, unit }) => kind === 'number' && !unit).map(({ name }) => fold(name)),
  );
  return {
    path,
    unit: 'row',
    format: 'parquet',
    names: index ? [...names, index.name] : names,
    rowEstimate: Math.max(1, Number(metadata.num_rows) || 0),
    describe: () => 'Parquet',
    async *batches(wantedColumns, maxRows) {
      const stored = wantedColumns.filter((at) => at < names.length);
      const columns = stored.map((at) => {
        const name = storedNames[at];
        return { name, durationUnit: durationUnits.get(name), keepsIntegers: numberNames.has(fold(names[at])) };
      });
      let place = 1;
      try {
        for await (const slice of slicesFromWorker({ path, bytes, columns, maxRows })) {
          const batch = batchOf(slice, stored, names.length, place);
          if (index) batch.rows.forEach((row, i) => row.push(index.start + index.step * (batch.places[i] - 1)));
          yield batch;
          place += slice.rowCount;
        }
      } catch (caught) {
        throw unreadable(path, caught);
      }
    },
  };
}

/** In memory that a thread can read without a copy. */
function shared(pieces: readonly Buffer[]): Uint8Array {
  const whole = Buffer.from(new SharedArrayBuffer(pieces.reduce((sum, { length }) => sum + length, 0)));
  pieces.reduce((at, piece) => at + piece.copy(whole, at), 0);
  return whole;
}

async function readMetadata(
  path: string,
  bytes?: Uint8Array,
): Promise<{ metadata: FileMetaData; storedNames: string[] }> {
  try {
    const metadata = await parquetMetadataAsync(await openRandomAccess(path, bytes));
    const storedNames = parquetSchema(metadata).children.map(({ element }) => element.name);
    if (!storedNames.every((name) => typeof name === 'string')) throw new Error('a column has no name');
    return { metadata, storedNames };
  } catch (caught) {
    throw unreadable(path, caught);
  }
}

async function* slicesFromWorker(request: SliceRequest): AsyncIterable<Slice> {
  const { port1: port, port2 } = new MessageChannel();
  const failed = new AbortController();
  const { signal } = failed;
  const filename = packagePath('dist/data/read/formats/parquet/worker.js');
  decoderThreads
    .run({ ...request, port: port2 }, { filename, transferList: [port2], signal })
    .catch((caught) => failed.abort(caught));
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
