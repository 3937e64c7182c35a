import { type AsyncBuffer, asyncBufferFromFile, parquetMetadataAsync, parquetScan, parquetSchema } from 'hyparquet';
import { quoted } from '../../../../core/text.js';
import type { Cell } from '../../row-source.js';
import { ColumnDecoder, type ColumnRequest, PARSERS } from './values.js';

/** A row group may hold millions of rows, so it is decoded in windows. */
const WINDOW_ROWS = 2 ** 17;
const SLICE_VALUES = 2 ** 14;

export interface SliceRequest {
  path: string;
  /** The content, if it is in memory. */
  bytes?: Uint8Array;
  columns: ColumnRequest[];
  maxRows: number;
}

/** Some rows, column by column. In a Float64Array NaN is a missing value. */
export interface Slice {
  rowCount: number;
  columns: (Cell[] | Float64Array)[];
}

export async function openRandomAccess(path: string, bytes: Uint8Array | undefined): Promise<AsyncBuffer> {
  if (!bytes) return asyncBufferFromFile(path);
  return { byteLength: bytes.length, slice: (start, end) => new Uint8Array(bytes.subarray(start, end)).buffer };
}

export async function* readSlices({ path, bytes, columns, maxRows }: SliceRequest): AsyncGenerator<Slice, undefined> {
  // Loaded here, so that the main thread does not load the codecs.
  const { compressors } = await import('hyparquet-compressors');
  const file = await openRandomAccess(path, bytes);
  const metadata = await parquetMetadataAsync(file, { geoparquet: false });
  const trees = new Map(parquetSchema(metadata).children.map((tree) => [tree.element.name, tree]));
  const decoders = columns.map((column) => new ColumnDecoder(path, column, trees.get(column.name)!));
  const names = columns.map(({ name }) => name);
  const scan = await parquetScan({ file, metadata, columns: names, compressors, parsers: PARSERS, utf8: false });
  // The library decodes a column of lists whole, whichever rows are asked for.
  const hasLists = scan.metadata.schema.some((element) => element.repetition_type === 'REPEATED');
  for (const group of scan.ranges) {
    const groupEnd = Math.min(group.rowEnd, maxRows);
    const windowRows = hasLists ? Infinity : WINDOW_ROWS;
    for (let rowStart = group.rowStart; rowStart < groupEnd; rowStart += windowRows) {
      const rowEnd = Math.min(groupEnd, rowStart + windowRows);
      const window: Slice = { rowCount: rowEnd - rowStart, columns: [] };
      for (const [i, column] of names.entries()) {
        const values = await scan.readColumn({ column, rowStart, rowEnd });
        if (values.length !== window.rowCount) throw new Error(`the column ${quoted(column)} lacks rows`);
        window.columns.push(decoders[i].cellsOf(values));
      }
      yield* inSlices(window);
    }
  }
}

function* inSlices({ rowCount, columns }: Slice): Iterable<Slice> {
  const widthOf = (cells: Slice['columns'][number]): number =>
    Array.isArray(cells) ? (cells.find((cell) => Array.isArray(cell))?.length ?? 1) : 1;
  const step = Math.ceil(SLICE_VALUES / columns.reduce((sum, cells) => sum + widthOf(cells), 1));
  for (let start = 0; start < rowCount; start += step) {
    const end = Math.min(rowCount, start + step);
    yield { rowCount: end - start, columns: columns.map((cells) => cells.slice(start, end)) };
  }
}
