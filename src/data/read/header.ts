// Finds the row of column names in a CSV file or a sheet, and the rows below it that hold no data.
import { counted, flagOf, formatCount, quoted } from '../../core/text.js';
import { fold, textOf } from './cells.js';
import { dataError, listNames, locate, type Origin } from './faults.js';
import { MAX_BLANK_CHARS, MAX_BLANK_LINES } from './limits.js';
import type { Scalar } from './row-source.js';

export const MAX_TITLE_ROWS = 50;
const SAMPLE_ROWS = 200;
/** Some files have a blank line or two after every row. */
const BLANK_LINES_PER_ROW = 4;
const NUMBER = /^[+-]?[\d.,]*\d$/;

export interface Header {
  names: string[];
  headerLine: number;
  /** The cells of each row: more than the names if the rows end in a separator. */
  rowWidth: number;
  hasKeyName: boolean;
  /** The share of the rows that have the usual width. */
  regularity: number;
  /** The rows right above the header that are as wide as the table, and so may be data and not a title. */
  wideRowsAbove: number;
}

interface SampleRow {
  cells: readonly Scalar[];
  line: number;
}

/** Looks for the header among the first rows, below any title. `keyNames` are columns that it should have. */
export function findHeader(
  sample: readonly Scalar[][],
  lines: readonly number[],
  keyNames: readonly string[],
): Header | undefined {
  return plainHeader(sample, lines[0], keyNames) ?? searchForHeader(sample, lines, keyNames);
}

/** What the search would find in a regular table that starts with its names. A small block costs less so. */
function plainHeader(sample: readonly Scalar[][], headerLine: number, keyNames: readonly string[]): Header | undefined {
  const cells = sample.at(0) ?? [];
  const names = cells.map(textOf);
  if (names.includes('') || cells.some(isBlank) || sample.some(({ length }) => length !== cells.length)) return;
  const keys = keyNames.map(fold);
  if (!names.some((name) => keys.includes(fold(name)))) return;
  return { names, headerLine, rowWidth: names.length, hasKeyName: true, regularity: 1, wideRowsAbove: 0 };
}

function searchForHeader(
  sample: readonly Scalar[][],
  lines: readonly number[],
  keyNames: readonly string[],
): Header | undefined {
  const rows = sample
    .slice(0, SAMPLE_ROWS)
    .map((cells, i): SampleRow => ({ cells, line: lines[i] }))
    .filter(({ cells }) => !isBlankRow(cells));
  if (rows.length === 0) return undefined;
  const usualWidth = commonest(rows.map(({ cells }) => cells.length));
  const usualRows = rows.filter(({ cells }) => cells.length === usualWidth);
  const usedWidths = usualRows.map(({ cells }) => usedWidth(cells)).sort((a, b) => a - b);
  // The median, so that one row with a stray cell at its end is not the only full one.
  const fullWidth = Math.max(usedWidths[usedWidths.length >> 1], Math.min(2, usedWidths[usedWidths.length - 1]));
  const isFull = ({ cells }: SampleRow): boolean => usedWidth(cells) >= fullWidth && isMostlyFilled(cells);
  const keys = new Set(keyNames.map(fold));
  const hasKey = ({ cells }: SampleRow): boolean => cells.some((cell) => keys.has(fold(textOf(cell))));
  const wideRowsAbove = (header: SampleRow): number => {
    const at = rows.indexOf(header);
    const isWide = (row: SampleRow, i: number): boolean => isFull(row) && row.line === header.line - (at - i);
    return at - 1 - rows.slice(0, at).findLastIndex((row, i) => !isWide(row, i));
  };
  // A row of data may hold a key's name too, as the state "ID" does.
  const isNamed = (row: SampleRow): boolean => hasKey(row) && !(row.cells.some(isNumber) && wideRowsAbove(row) > 1);

  const top = rows.slice(0, MAX_TITLE_ROWS);
  const header = top.find((row) => isFull(row) && isNamed(row)) ?? top.find(isNamed) ?? top.find(isFull) ?? top[0];
  const names = header.cells.slice(0, usedWidth(header.cells)).map(textOf);
  const isPadded = usualWidth >= names.length && usedWidths[usedWidths.length >> 1] <= names.length;
  return {
    names,
    headerLine: header.line,
    rowWidth: isPadded ? usualWidth : header.cells.length,
    hasKeyName: hasKey(header),
    regularity: usualRows.length / rows.length,
    wideRowsAbove: wideRowsAbove(header),
  };
}

/** Tells the data from the title, the header, its repeats and the blank rows, in one pass over a file. */
export class RowFilter {
  private readonly blanks: BlankLineLimit;
  private readonly foldedNames: string[];
  /** Empty if the names are numbers, since a row of data could then equal them. */
  private readonly nameSet: Set<string>;
  private readonly repeats = { count: 0, firstLine: 0 };

  constructor(
    private readonly origin: Origin,
    private readonly header: Header,
  ) {
    this.blanks = new BlankLineLimit(origin);
    this.foldedNames = header.names.map(fold);
    this.nameSet = new Set(header.names.every((name) => name === '' || isNumber(name)) ? [] : this.foldedNames);
  }

  isData(row: readonly Scalar[], line: number): boolean {
    if (line <= this.header.headerLine) return false;
    if (isBlankRow(row)) {
      this.blanks.add(line, row.join().length);
      return false;
    }
    return !(this.isName(row[0]) && this.isRepeatedHeader(row, line));
  }

  isName(cell: Scalar): boolean {
    return this.nameSet.has(fold(textOf(cell)));
  }

  /** Joining files end to end leaves their headers among the rows. */
  private isRepeatedHeader(row: readonly Scalar[], line: number): boolean {
    const cells = row.slice(0, usedWidth(row)).map((cell) => fold(textOf(cell)));
    if (cells.length !== this.foldedNames.length) return false;
    if (cells.every((cell, i) => cell === this.foldedNames[i])) {
      this.repeats.count++;
      this.repeats.firstLine ||= line;
      // Repeats count as blank, so that a file of nothing else is refused quickly too.
      this.blanks.add(line, row.join().length);
      return true;
    }
    if (!this.header.hasKeyName || cells.sort().join() !== this.foldedNames.toSorted().join()) return false;
    throw dataError(
      `${locate(this.origin, line)}: the header is repeated with its columns in another order. ` +
        `Put the joined files in a directory, and give ${flagOf('oneTable')}.`,
    );
  }

  warnings(): string[] {
    const { origin, repeats } = this;
    const { names, headerLine, hasKeyName, wideRowsAbove } = this.header;
    const taken = `${locate(origin, headerLine)} is taken for the header (${listNames(names, 3)})`;
    return [
      wideRowsAbove > 0 &&
        `${taken}, which leaves out ${counted(wideRowsAbove, 'full row')} above it. ` +
          `If that is wrong, name the column of ids with ${flagOf('idColumn')}.`,
      !hasKeyName &&
        names.filter(isNumber).length * 2 >= names.length &&
        `${taken}, but it looks like data. If it is, add a row of column names above it.`,
      repeats.count > 0 &&
        `${locate(origin, repeats.firstLine)} repeats the header. Left out ${counted(repeats.count, 'such row')}.`,
    ].filter((warning) => warning !== false);
  }

  wrongWidth(line: number, width: number): Error {
    const { names, rowWidth } = this.header;
    const where = locate(this.origin, line);
    const advice =
      width < names.length
        ? `It ends before the column ${quoted(names[width])}. Complete the row or remove it.`
        : `Column ${names.length + 1} has no name. Name it, or put quotes around a value that holds the separator.`;
    if (width === rowWidth) return dataError(`${where}: a cell stands beyond the last named column. ${advice}`);
    return dataError(`${where}: the row has ${counted(width, 'cell')}, but the header has ${names.length}. ${advice}`);
  }
}

/** Blank lines count against no other limit, and a small gzip file can hold billions. */
export class BlankLineLimit {
  private count = 0;
  private chars = 0;

  constructor(private readonly origin: Origin) {}

  add(line: number, length: number): void {
    const allowed = MAX_BLANK_LINES + BLANK_LINES_PER_ROW * (line - ++this.count);
    if (this.count <= allowed && (this.chars += length) <= MAX_BLANK_CHARS) return;
    throw dataError(
      `${locate(this.origin, line)}: the file has more blank lines than the limit of ${formatCount(MAX_BLANK_LINES)} ` +
        `lines or ${formatCount(MAX_BLANK_CHARS)} characters. Remove them.`,
    );
  }
}

function isBlank(cell: Scalar): boolean {
  // 0x1a is the end-of-file mark of DOS.
  return cell === null || (typeof cell === 'string' && (cell.trim() === '' || cell === '\x1a'));
}

function isBlankRow(row: readonly Scalar[]): boolean {
  return row.every(isBlank);
}

function isNumber(cell: Scalar): boolean {
  return NUMBER.test(textOf(cell));
}

/** The width without the empty cells at the end. */
export function usedWidth(cells: readonly Scalar[]): number {
  return cells.findLastIndex((cell) => textOf(cell) !== '') + 1;
}

function isMostlyFilled(cells: readonly Scalar[]): boolean {
  return cells.filter((cell) => !isBlank(cell)).length * 2 >= usedWidth(cells);
}

/** Of values that are equally common, the last. */
function commonest(values: readonly number[]): number {
  const counts = new Map<number, number>();
  let best = values[0];
  for (const value of values) {
    const count = (counts.get(value) ?? 0) + 1;
    counts.set(value, count);
    if (count >= (counts.get(best) ?? 0)) best = value;
  }
  return best;
}
