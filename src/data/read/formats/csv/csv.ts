import { formatCount, quoted } from '../../../../core/text.js';
import type { ByteFile } from '../../bytes.js';
import { occurrences } from '../../cells.js';
import { DELIMITERS, findLayout, type Layout, usedWidth } from './layout.js';
import { isBlankRow, splitRows, type SplitText } from './split.js';
import { TextFile } from '../../decode-text.js';
import { counted, dataError } from '../../faults.js';
import { MAX_LINE_CHARS } from '../../limits.js';
import type { Batch, RowSource } from '../../row-source.js';

const MIN_SAMPLE_LINES = 8;

export async function openCsv(file: ByteFile, knownNames: readonly string[]): Promise<RowSource> {
  const { path } = file;
  const text = new TextFile(file);
  const { sample, lineCount, isWhole } = await readSample(text);
  if (isBinary(sample)) throw dataError(`${path} is not a CSV, Parquet or TFRecord file, or its start is damaged.`);
  const layout = findLayout(sample, isWhole, knownNames);
  if (!layout) {
    if (sample.length > MAX_LINE_CHARS) throw tooLong(path, 1);
    if (sample.includes('"')) throw badQuotes(path, 1);
    throw dataError(`${path} is empty. It needs a line of column names, then the rows.`);
  }
  return {
    path,
    unit: 'line',
    format: 'csv',
    names: layout.names,
    headerLine: layout.headerLine,
    rowEstimate: isWhole ? lineCount + 1 : Math.ceil((file.byteEstimate / sample.length) * lineCount),
    get description() {
      const encoding = text.encoding ?? 'UTF-8';
      return `CSV in ${encoding}${file.isGzip ? ', gzip' : ''}, separated by ${DELIMITERS[layout.delimiter]}, header on line ${layout.headerLine}`;
    },
    batches: () => readBatches(path, text, layout),
  };
}

/** NULs may pad text, but other control codes are rare in it. */
function isBinary(sample: string): boolean {
  const start = sample.slice(0, 1024);
  const controlCount = start.match(/[^\0\t\n\r -\uffff]/g)?.length ?? 0;
  return controlCount > 2 + start.length / 50;
}

async function readSample(text: TextFile): Promise<{ sample: string; lineCount: number; isWhole: boolean }> {
  let sample = '';
  let lineCount = 0;
  for await (const chunk of text.chunks()) {
    const isEnough = lineCount >= MIN_SAMPLE_LINES || sample.length > MAX_LINE_CHARS;
    if (isEnough && chunk !== '') return { sample, lineCount, isWhole: false };
    sample += chunk;
    lineCount += Math.max(occurrences(chunk, '\n'), occurrences(chunk, '\r'));
  }
  return { sample, lineCount, isWhole: true };
}

async function* readBatches(path: string, text: TextFile, layout: Layout): AsyncIterable<Batch> {
  const dialect = { delimiter: layout.delimiter, newline: layout.newline };
  let rest = '';
  let line = 1;
  let triedChars = 0;
  for await (const chunk of text.chunks()) {
    rest += chunk;
    // Waiting for a long row to double keeps the work on it linear.
    if (rest.length < Math.min(2 * triedChars, MAX_LINE_CHARS)) continue;
    const split = splitRows(rest, dialect, line, false);
    yield checkedRows(path, split, layout);
    rest = split.rest;
    triedChars = rest.length;
    line = split.lines[split.rows.length];
    if (rest.length > MAX_LINE_CHARS) throw tooLong(path, line);
  }
  yield checkedRows(path, splitRows(rest, dialect, line, true), layout);
}

function checkedRows(path: string, { rows, lines, badQuoteRow }: SplitText, layout: Layout): Batch {
  const { names, headerLine, rowWidth } = layout;
  const batch: Batch = { rows: [], places: [] };
  for (let i = 0; i < (badQuoteRow ?? rows.length); i++) {
    const row = rows[i];
    if (lines[i] <= headerLine || isBlankRow(row)) continue;
    if (row.length !== names.length && (row.length !== rowWidth || usedWidth(row) > names.length)) {
      throw wrongWidth(path, lines[i], row.length, names);
    }
    batch.rows.push(row);
    batch.places.push(lines[i]);
  }
  if (badQuoteRow !== undefined) throw badQuotes(path, lines[badQuoteRow]);
  return batch;
}

function wrongWidth(path: string, line: number, width: number, names: readonly string[]): Error {
  const advice =
    width < names.length
      ? `It ends before the column ${quoted(names[width])}. Complete the row or remove it.`
      : `Column ${names.length + 1} has no name. Put quotes around a value that holds the separator.`;
  return dataError(
    `${path}, line ${line}: the row has ${counted(width, 'cell')}, but the header has ${names.length}. ${advice}`,
  );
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
