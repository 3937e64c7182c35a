import { fold, occurrences, textOf } from '../../cells.js';
import { type Dialect, isBlankRow, splitRows } from './split.js';

export const DELIMITERS: Record<string, string> = { ',': 'commas', ';': 'semicolons', '\t': 'tabs', '|': 'bars' };
const MAX_TITLE_ROWS = 50;
const SAMPLE_ROWS = 200;

export interface Layout extends Dialect {
  names: string[];
  headerLine: number;
  /** The cells of each row: more than the names if the rows end in a separator. */
  rowWidth: number;
}

interface Candidate extends Layout {
  hasKnownName: boolean;
  /** The share of the rows that have the usual width. */
  regularity: number;
}

/** Finds the separator and the header, below any title. `knownNames` are columns that the header should have. */
export function findLayout(sample: string, isWhole: boolean, knownNames: readonly string[]): Layout | undefined {
  const newline = occurrences(sample, '\r') > 2 * occurrences(sample, '\n') ? '\r' : '\n';
  const known = new Set(knownNames.map(fold));
  const candidates = Object.keys(DELIMITERS).flatMap(
    (delimiter) => layoutWith({ delimiter, newline }, sample, isWhole, known) ?? [],
  );
  const criteria = [
    (layout: Candidate) => Number(layout.hasKnownName),
    (layout: Candidate) => Number(layout.names.length > 1),
    (layout: Candidate) => layout.regularity,
    (layout: Candidate) => -layout.headerLine,
    (layout: Candidate) => layout.names.length,
  ];
  return candidates.sort((a, b) => criteria.map((score) => score(b) - score(a)).find((lead) => lead !== 0) ?? 0).at(0);
}

function layoutWith(dialect: Dialect, sample: string, isWhole: boolean, known: Set<string>): Candidate | undefined {
  const split = splitRows(sample, dialect, 1, isWhole);
  const rows = split.rows
    .slice(0, SAMPLE_ROWS)
    .map((cells, i) => ({ cells: cells.map(textOf), line: split.lines[i] }))
    .filter(({ cells }) => !isBlankRow(cells));
  if (rows.length === 0) return undefined;

  const usualWidth = commonest(rows.map(({ cells }) => cells.length));
  const top = rows.slice(0, MAX_TITLE_ROWS);
  const named = top.filter(({ cells }) => cells.some((cell) => known.has(fold(cell))));
  const fullWidth = Math.max(...rows.map(({ cells }) => (cells.length === usualWidth ? usedWidth(cells) : 0)));
  const isFull = ({ cells }: { cells: string[] }): boolean => usedWidth(cells) >= fullWidth && isMostlyFilled(cells);
  const header = named.find(isFull) ?? named.at(0) ?? top.find(isFull) ?? top[0];

  const names = header.cells.slice(0, usedWidth(header.cells));
  const usualRows = rows.filter(({ cells }) => cells.length === usualWidth);
  const isPadded = usualWidth >= names.length && usualRows.every(({ cells }) => usedWidth(cells) <= names.length);
  return {
    ...dialect,
    names,
    headerLine: header.line,
    rowWidth: isPadded ? usualWidth : header.cells.length,
    hasKnownName: named.length > 0,
    regularity: usualRows.length / rows.length,
  };
}

/** The width without the empty cells at the end. */
export function usedWidth(cells: readonly string[]): number {
  return cells.findLastIndex((cell) => cell.trim() !== '') + 1;
}

function isMostlyFilled(cells: readonly string[]): boolean {
  return cells.filter(Boolean).length * 2 >= usedWidth(cells);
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
