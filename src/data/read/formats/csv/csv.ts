import { formatCount } from '../../../../core/text.js';
import { occurrences } from '../../cells.js';
import type { TextFile, TextSample } from '../../decode-text.js';
import { dataError, EmptyFileError, type Origin } from '../../faults.js';
import { findHeader, type Header, RowFilter, usedWidth } from '../../header.js';
import { MAX_LINE_CHARS } from '../../limits.js';
import type { Batch, RowSource } from '../../row-source.js';
import { type Dialect, splitLeadingCells, splitRows, type SplitText } from './split.js';

const DELIMITERS: Record<string, string> = { ',': 'commas', ';': 'semicolons', '\t': 'tabs', '|': 'bars' };

const MAX_REUSED_CHARS = 8192;

interface Layout extends Header {
  dialect: Dialect;
  /** The rows of a short file, kept from the search for its header so that the first pass need not split it again. */
  wholeFile?: SplitText;
}

/** What makes one separator likelier than another, in order of weight. */
const CRITERIA: ((layout: Layout) => number)[] = [
  ({ hasKeyName }) => Number(hasKeyName),
  ({ names }) => Number(names.length > 1),
  ({ regularity }) => regularity,
  ({ headerLine }) => -headerLine,
  ({ names }) => names.length,
];

export function openCsv(text: TextFile, sample: TextSample, keyNames: readonly string[]): RowSource {
  const { path } = text.file;
  const origin = { path, unit: 'line' } as const;
  const layout = findLayout(sample, keyNames);
  if (!layout) {
    if (sample.text.trim().length > MAX_LINE_CHARS) throw tooLong(path, 1);
    if (sample.text.includes('"')) throw badQuotes(path, 1);
    if (!sample.isWhole) throw dataError(`${path} starts with hundreds of blank lines. Remove them.`);
    throw new EmptyFileError(`${path} is empty. It needs a line of column names, then the rows.`);
  }
  const { names, headerLine, dialect } = layout;
  let filter: RowFilter | undefined;
  return {
    path,
    unit: origin.unit,
    format: 'csv',
    names,
    headerLine,
    rowEstimate: sample.lineEstimate,
    batches: (wanted) => readBatches(origin, text, layout, (filter = new RowFilter(origin, layout)), wanted),
    describe: () =>
      `CSV in ${text.describe()}, separated by ${DELIMITERS[dialect.delimiter]}, header on line ${headerLine}`,
    warnings: () => [...text.warnings(), ...(filter?.warnings() ?? [])],
  };
}

function findLayout({ text, isWhole }: TextSample, keyNames: readonly string[]): Layout | undefined {
  const newline = occurrences(text, '\r') > 2 * occurrences(text, '\n') ? '\r' : '\n';
  const best = (delimiters: string[]): Layout | undefined => {
    const layouts = delimiters.flatMap((delimiter) => {
      const dialect = { delimiter, newline } as const;
      const split = splitRows(text, dialect, 1, isWhole);
      const header = findHeader(split.rows, split.lines, keyNames);
      const wholeFile = isWhole && text.length <= MAX_REUSED_CHARS ? split : undefined;
      return header ? { dialect, wholeFile, ...header } : [];
    });
    return layouts.sort((a, b) => CRITERIA.map((score) => score(b) - score(a)).find(Boolean) ?? 0).at(0);
  };
  // A separator that never occurs can win only in a file of one column.
  const likely = best(Object.keys(DELIMITERS).filter((delimiter) => text.includes(delimiter)));
  return likely?.hasKeyName && likely.names.length > 1 ? likely : best(Object.keys(DELIMITERS));
}

async function* readBatches(
  { path }: Origin,
  text: TextFile,
  layout: Layout,
  filter: RowFilter,
  wanted: readonly number[],
): AsyncIterable<Batch> {
  const { dialect, names, wholeFile } = layout;
  layout.wholeFile = undefined;
  if (wholeFile) {
    yield checkedRows(path, wholeFile, layout, filter);
    return;
  }
  const cellCount = wanted.reduce((most, index) => Math.max(most, index + 1), 1);
  const isUsual = (first: string): boolean => first.trim() !== '' && !filter.isName(first);
  const leading = cellCount * 2 <= names.length ? { cellCount, rowWidth: names.length, isUsual } : undefined;
  let rest = '';
  let line = 1;
  let triedChars = 0;
  for await (const chunk of text.chunks()) {
    rest += chunk;
    // Waiting for a long row to double keeps the work on it linear.
    if (chunk === '' || rest.length < Math.min(2 * triedChars, MAX_LINE_CHARS)) continue;
    const quick = leading && line > layout.headerLine && splitLeadingCells(rest, dialect, line, leading);
    const split = quick || splitRows(rest, dialect, line, false);
    yield quick ? { rows: quick.rows, places: quick.lines.slice(0, -1) } : checkedRows(path, split, layout, filter);
    rest = split.rest;
    triedChars = rest.length;
    line = split.lines[split.rows.length];
    if (rest.length > MAX_LINE_CHARS) throw tooLong(path, line);
  }
  if (rest !== '') yield checkedRows(path, splitRows(rest, dialect, line, true), layout, filter);
}

function checkedRows(path: string, split: SplitText, { names, rowWidth }: Header, filter: RowFilter): Batch {
  const { rows, lines, badQuoteRow } = split;
  const batch: Batch = { rows: [], places: [] };
  for (let i = 0; i < (badQuoteRow ?? rows.length); i++) {
    const row = rows[i];
    if (!filter.isData(row, lines[i])) continue;
    if (row.length !== names.length && (row.length !== rowWidth || usedWidth(row) > names.length)) {
      throw filter.wrongWidth(lines[i], row.length);
    }
    batch.rows.push(row);
    batch.places.push(lines[i]);
  }
  if (badQuoteRow !== undefined) throw badQuotes(path, lines[badQuoteRow]);
  return batch;
}

function badQuotes(path: string, line: number): Error {
  return dataError(
    `${path}, line ${line}: a quoted value is not closed, or text follows its closing quote. ` +
      'Write a quote inside a quoted value twice ("").',
  );
}

function tooLong(path: string, line: number): Error {
  return dataError(
    `${path}, line ${line}: the row is longer than the limit of ${formatCount(MAX_LINE_CHARS)} characters. ` +
      'Look for a quote that is never closed.',
  );
}
