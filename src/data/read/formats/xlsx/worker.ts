import { serialize } from 'node:v8';
import { unzipSync } from 'fflate';
import readWorkbook from 'read-excel-file/universal';
import { formatBytes, quoted } from '../../../../core/text.js';
import { fold } from '../../cells.js';
import { listNames } from '../../faults.js';
import { MAX_TITLE_ROWS } from '../../header.js';
import { MAX_WORKBOOK_BYTES } from '../../limits.js';
import type { Scalar } from '../../row-source.js';

const BATCH_CELLS = 2 ** 14;
const MIN_BATCH_ROWS = 200;
/** A cell that holds only a time of day is on the day before Excel's calendar starts. */
const TIME_ONLY = /^(1899-12-3[01])T/;

export interface Sheet {
  name: string;
  /** The other sheets that have cells. */
  others: string[];
  rowCount: number;
  /** Lists of rows, serialized, so that the main thread can unpack them a few at a time. */
  batches: Uint8Array[];
}

/** The named sheet, or else the first whose top rows name a key column, or the first that has cells. A refusal is a sentence to follow the file's name. */
export default async function readSheet(request: {
  bytes: Uint8Array;
  name?: string;
  keyNames: readonly string[];
}): Promise<Sheet | { refusal: string }> {
  const { bytes, name, keyNames } = request;
  const sizes = new Map<string, number>();
  unzipSync(bytes, { filter: (entry) => !sizes.set(entry.name, (sizes.get(entry.name) ?? 0) + entry.originalSize) });
  if (!sizes.has('xl/workbook.xml'))
    return { refusal: 'is a zip archive, but no .xlsx workbook. Save its table as CSV.' };
  if ([...sizes].reduce((sum, [path, size]) => sum + (/\.(xml|rels)$/.test(path) ? size : 0), 0) > MAX_WORKBOOK_BYTES) {
    return { refusal: `unpacks to more than the limit of ${formatBytes(MAX_WORKBOOK_BYTES)}. Save its table as CSV.` };
  }

  const sheets = await readWorkbook(new Blob([bytes]), { trim: false, parseNumber });
  const filled = sheets.filter(({ data }) => data?.length > 0);
  const hasKey = ({ data }: (typeof sheets)[number]): boolean =>
    data
      .slice(0, MAX_TITLE_ROWS)
      .some((row) => row.some((cell) => keyNames.some((key) => fold(key) === fold(String(cell)))));
  const chosen =
    name === undefined
      ? (filled.find(hasKey) ?? filled[0] ?? sheets[0])
      : sheets.find(({ sheet }) => fold(sheet) === fold(name));
  if (!chosen) {
    const names = listNames(sheets.map(({ sheet }) => sheet));
    return { refusal: `has no sheet ${quoted(name ?? '')}. Its sheets are ${names}.` };
  }
  const { sheet, data = [] } = chosen;
  // A table need not start in column A.
  const margin = (data[0] ?? []).findIndex((_, column) => data.some((row) => row[column] !== null));
  const step = Math.max(MIN_BATCH_ROWS, Math.ceil(BATCH_CELLS / (data[0]?.length || 1)));
  const batches = Array.from({ length: Math.ceil(data.length / step) }, (_, i) =>
    serialize(data.slice(i * step, (i + 1) * step).map((row) => row.slice(Math.max(0, margin)).map(scalarOf))),
  );
  const others = filled.filter((other) => other !== chosen).map((other) => other.sheet);
  return { name: sheet, others, rowCount: data.length, batches };
}

/** Some writers store all the digits of an id that a double cannot hold. */
function parseNumber(text: string): number | bigint {
  return /^-?\d+$/.test(text) && !Number.isSafeInteger(Number(text)) ? BigInt(text) : Number(text);
}

/** Dates and truth values become text, and so are read just as they would be from a CSV file. */
function scalarOf(value: unknown): Scalar {
  if (typeof value === 'boolean') return String(value);
  if (!(value instanceof Date)) return value as Scalar;
  if (Number.isNaN(value.getTime())) return 'not a date';
  // A time is stored as a fraction of a day, which the library rounds down: 10:30 may come as 10:29:59.999.
  const iso = new Date(value.getTime() + Number(value.getUTCMilliseconds() === 999)).toISOString();
  const text = iso.replace(/(\.000)?Z$/, '');
  return TIME_ONLY.test(text) ? text.replace(TIME_ONLY, '') : text.replace(/T00:00:00$/, '').replace('T', ' ');
}
