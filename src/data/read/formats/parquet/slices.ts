import { asyncBufferFromFile, type ParquetParsers, parquetScan } from 'hyparquet';
import { compressors } from 'hyparquet-compressors';
import { flagOf, quoted } from '../../../../core/text.js';
import { dataError } from '../../faults.js';
import type { Cell, Scalar } from '../../row-source.js';

/** A row group may hold millions of rows, so it is decoded in windows. */
const WINDOW_ROWS = 2 ** 17;
const SLICE_VALUES = 2 ** 14;

export interface SliceRequest {
  path: string;
  columns: string[];
  maxRows: number;
}

/** Some rows, column by column. In a Float64Array NaN is a missing value. */
export interface Slice {
  rowCount: number;
  columns: (Cell[] | Float64Array)[];
}

const isoTime = (ms: number): string => new Date(ms).toISOString();

/** Times become text, and so are read just as they would be from a CSV file. */
const PARSERS: Partial<ParquetParsers> = {
  dateFromDays: (days) => isoTime(days * 86_400_000).slice(0, 10),
  timestampFromMilliseconds: (ms) => isoTime(Number(ms)),
  timestampFromMicroseconds: (us) => isoTime(Number(us / 1000n)),
  timestampFromNanoseconds: (ns) => isoTime(Number(ns / 1_000_000n)),
  jsonFromBytes: (bytes) => Buffer.from(bytes).toString(),
};

export async function* readSlices({ path, columns, maxRows }: SliceRequest): AsyncGenerator<Slice, undefined> {
  const file = await asyncBufferFromFile(path);
  const scan = await parquetScan({ file, columns, compressors, parsers: PARSERS, geoparquet: false });
  // The library decodes a column of lists whole, whichever rows are asked for.
  const hasLists = scan.metadata.schema.some((element) => element.repetition_type === 'REPEATED');
  for (const group of scan.ranges) {
    const groupEnd = Math.min(group.rowEnd, maxRows);
    const windowRows = hasLists ? Infinity : WINDOW_ROWS;
    for (let rowStart = group.rowStart; rowStart < groupEnd; rowStart += windowRows) {
      const rowEnd = Math.min(groupEnd, rowStart + windowRows);
      const window: Slice = { rowCount: rowEnd - rowStart, columns: [] };
      for (const column of columns) {
        const values = await scan.readColumn({ column, rowStart, rowEnd });
        if (values.length !== window.rowCount) throw new Error(`the column ${quoted(column)} lacks rows`);
        window.columns.push(cellsOf(values, path, column));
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

function cellsOf(values: ArrayLike<unknown>, path: string, column: string): Cell[] | Float64Array {
  const scalarOf = (value: unknown): Scalar => {
    if (typeof value === 'number' || typeof value === 'string') return value;
    if (value === null || value === undefined) return null;
    if (typeof value === 'boolean') return String(value);
    if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : value;
    if (value instanceof Uint8Array) return `0x${Buffer.from(value).toString('hex')}`;
    throw dataError(
      `${path}: the column ${quoted(column)} holds structs or maps. Flatten it into columns, or name it in ${flagOf('exclude')}.`,
    );
  };
  const cells = new Array<Cell>(values.length);
  let areNumbers = true;
  for (let i = 0; i < values.length; i++) {
    const value = values[i];
    const list = Array.isArray(value) ? (value.flat(Infinity) as unknown[]).map(scalarOf) : undefined;
    const cell = list ? (list.length > 1 ? list : (list[0] ?? null)) : scalarOf(value);
    areNumbers &&= cell === null || typeof cell === 'number';
    cells[i] = cell;
  }
  return areNumbers ? new Float64Array(cells.length).map((_, i) => (cells[i] as number | null) ?? NaN) : cells;
}
