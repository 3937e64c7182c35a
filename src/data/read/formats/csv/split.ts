import { createRequire } from 'node:module';
import type Papa from 'papaparse';
import { occurrences } from '../../cells.js';

export interface Dialect {
  delimiter: string;
  /** The CR of a CRLF is trimmed from the last cell, so that the two may be mixed. */
  newline: '\n' | '\r';
}

export interface SplitText {
  rows: string[][];
  /** The line on which each row starts, and then the line after them. */
  lines: number[];
  /** An unfinished row, to put in front of the next chunk. */
  rest: string;
  /** The first row whose quotes do not pair up. */
  badQuoteRow?: number;
}

interface Parsed {
  data: string[][];
  errors: { row: number }[];
  meta: { cursor: number };
}

const QUOTE = 0x22;
/** Bounds the stack that the pattern for needless quotes needs. */
const MAX_UNQUOTED_CHARS = 2 ** 19;

const require = createRequire(import.meta.url);
let papa: typeof Papa | undefined;

/** Splits text that starts at the start of a row. Unless it `isLast`, its final row is left in `rest`. */
export function splitRows(chunk: string, dialect: Dialect, firstLine: number, isLast: boolean): SplitText {
  let text = chunk.includes('"') ? withoutSpaceBeforeQuotes(withoutNeedlessQuotes(chunk, dialect), dialect) : chunk;
  if (isLast && !text.endsWith(dialect.newline)) text += dialect.newline;
  const { Parser } = (papa ??= require('papaparse') as typeof Papa);
  const { data: rows, errors, meta } = new Parser({ fastMode: false, ...dialect }).parse(text, 0, true) as Parsed;
  const rest = text.slice(meta.cursor);

  const spansLines = text.includes('"') && occurrences(text, dialect.newline) > rows.length;
  const lines = [firstLine];
  for (const [i, row] of rows.entries()) {
    lines.push(lines[i] + 1 + (spansLines ? occurrences(row.join(''), dialect.newline) : 0));
  }
  // In the unfinished row a closing quote may only lack the separator that the next chunk brings.
  const badQuoteRow = errors.find(({ row }) => row < rows.length)?.row ?? (isLast && rest ? rows.length : undefined);
  return { rows, lines, rest, badQuoteRow };
}

/**
 * Like splitRows, but gives only the first cells of each row, which is quicker when only the ids are
 * wanted. Undefined if the text has quotes, or a row that needs a closer look.
 */
export function splitLeadingCells(
  text: string,
  { delimiter, newline }: Dialect,
  firstLine: number,
  { cellCount, rowWidth, isUsual }: { cellCount: number; rowWidth: number; isUsual: (firstCell: string) => boolean },
): SplitText | undefined {
  if (text.includes('"')) return undefined;
  const rows: string[][] = [];
  const lines = [firstLine];
  const delimiterCode = delimiter.charCodeAt(0);
  let start = 0;
  for (let end = text.indexOf(newline); end >= 0; end = text.indexOf(newline, (start = end + 1))) {
    const row: string[] = [];
    let width = 1;
    for (let at = start; at < end; at++) {
      if (text.charCodeAt(at) !== delimiterCode || width++ > cellCount) continue;
      row.push(text.slice(start, at));
      start = at + 1;
    }
    if (width !== rowWidth || !isUsual(row[0])) return undefined;
    lines.push(firstLine + rows.push(row));
  }
  return { rows, lines, rest: text.slice(start) };
}

/** Drops the quotes from the leading rows in which they protect nothing, since Papa Parse is far quicker without. */
function withoutNeedlessQuotes(text: string, { delimiter, newline }: Dialect): string {
  if (text.length > MAX_UNQUOTED_CHARS) return text;
  const bare = `[^"${delimiter}${newline}]*`;
  const simpleCells = new RegExp(`^(?:(?:"${bare}"\\r?|${bare})[${delimiter}${newline}])*`).exec(text)?.[0] ?? '';
  const end = simpleCells.lastIndexOf(newline) + 1;
  // Over bytes this takes less than half the time of replaceAll.
  const bytes = Buffer.from(text.slice(0, end));
  let length = 0;
  for (let i = 0; i < bytes.length; i++) if (bytes[i] !== QUOTE) bytes[length++] = bytes[i];
  return bytes.toString('utf8', 0, length) + text.slice(end);
}

/** Papa Parse takes the quotes of `a, "b"` for text. The pattern passes over each quoted cell, which stays as it is. */
function withoutSpaceBeforeQuotes(text: string, { delimiter, newline }: Dialect): string {
  if (!text.includes(' "')) return text;
  return text.replace(new RegExp(`(^|[${delimiter}${newline}]) *("[^"]*(?:""[^"]*)*"?)`, 'g'), '$1$2');
}
