// Opens a file of any format as a RowSource. The format is told from the file's first bytes, never from its name.
// To add a format, write a folder beside this file that returns a RowSource, and recognise it in openFormat().
import { type ByteFile, openBytes } from '../bytes.js';
import { fold } from '../cells.js';
import { TextFile } from '../decode-text.js';
import { dataError, EmptyFileError } from '../faults.js';
import type { OpenOptions, RowSource } from '../row-source.js';
import { openCsv } from './csv/csv.js';
import { openJsonLines } from './json/json-lines.js';
import { isTfRecord } from './tfrecord/frames.js';

/** Files that are given by mistake, by how they start when read as Latin-1. */
const OTHER_FORMATS: [start: string, advice: string][] = [
  ['\xd0\xcf\x11\xe0', 'an old Excel workbook, or one with a password. Save it as plain .xlsx or as CSV'],
  ['\x28\xb5\x2f\xfd', 'compressed with Zstandard. Unpack it, or compress it with gzip'],
  ['BZh91AY', 'compressed with bzip2. Unpack it, or compress it with gzip'],
  ['\xfd7zXZ', 'compressed with xz. Unpack it, or compress it with gzip'],
  ['ARROW1', 'an Arrow file. Save it as Parquet'],
  ['SQLite format', 'an SQLite database. Export its table as CSV'],
  ['%PDF-', 'a PDF document. Give the data as CSV'],
  ['\xff\xfe\0\0', 'in UTF-32. Save it as UTF-8'],
  ['\0\0\xfe\xff', 'in UTF-32. Save it as UTF-8'],
];

/** An object, perhaps below a comment or a code fence, which the reader of JSON lines will then name. */
const JSON_START = /^\s*(?:(?:\/\/|#|```)[^\n]*\n){0,5}\{\s*["}]/;

/** Throws an EmptyFileError if the file has no columns to show, unless `features` says which it would have. */
export async function openFile(path: string, options: OpenOptions): Promise<RowSource> {
  const file = await openBytes(path, isTfRecord, options.signal);
  const source = await openFormat(file, options).catch(async (caught: unknown) => {
    await file.checkUnchanged();
    if (caught instanceof EmptyFileError && options.features) return emptySource(file.path, options);
    throw caught;
  });
  return Object.assign(source, { checkUnchanged: () => file.checkUnchanged() });
}

/** The readers of the rarer formats are loaded only when one turns up. */
async function openFormat(file: ByteFile, options: OpenOptions): Promise<RowSource> {
  const { path, head } = file;
  const start = head.toString('latin1', 0, 16);
  if (isTfRecord(head)) {
    const keyNames = options.keyNames.map((name) => (name === 'id' ? 'example_id' : name));
    return (await import('./tfrecord/tfrecord.js')).openTfRecord(file, hasAllColumns({ ...options, keyNames }));
  }
  // A CSV file may have a first column named PAR1; in Parquet a binary page header follows.
  const isParquet = start.startsWith('PAR1') && !/^[ -~\t\r\n]*$/.test(start);
  const isZip = start.startsWith('PK\x03\x04');
  if (file.isGzip && (isParquet || isZip)) {
    throw dataError(`${path} is a ${isParquet ? 'Parquet file' : 'workbook'} inside gzip. Unpack it.`);
  }
  if (isParquet) return (await import('./parquet/parquet.js')).openParquet(file, options);
  if (isZip) return (await import('./xlsx/xlsx.js')).openWorkbook(file, options);
  const other = OTHER_FORMATS.find(([magic]) => start.startsWith(magic));
  if (other) throw dataError(`${path} is ${other[1]}.`);

  const text = new TextFile(file, options);
  const sample = await text.sample();
  if (isBinary(sample.text)) {
    throw dataError(`${path} is not a CSV, JSON lines, .xlsx, Parquet or TFRecord file, or its start is damaged.`);
  }
  if (/^\s*\[\s*\{/.test(sample.text)) {
    throw dataError(`${path} is one JSON array. Write one object to a line, as \`jq -c '.[]'\` does.`);
  }
  if (JSON_START.test(sample.text)) return openJsonLines(text, sample, hasAllColumns(options));
  return openCsv(text, sample, options.keyNames);
}

/** NULs may pad text. Other control codes are rare in it, or of a few kinds, such as those that colour a terminal. */
function isBinary(sample: string): boolean {
  const start = sample.slice(0, 1024);
  const controls = start.match(/[^\0\t\n\r -\uffff]/g) ?? [];
  const hasCleanHeader = /^[\t -\uffff]+[\r\n]/.test(start);
  return controls.length > 2 + start.length / 50 && new Set(controls).size > 3 && !hasCleanHeader;
}

/** Lets a format that has no header stop looking for names once it has all that will be read. */
function hasAllColumns({ keyNames, features }: OpenOptions): (names: string[]) => boolean {
  if (!features) return () => false;
  return (names) => {
    const found = new Set(names.map(fold));
    return keyNames.every((name) => found.has(fold(name))) && features.every(({ name }) => found.has(fold(name)));
  };
}

/** Jobs that write a file for each partition leave empty files for the empty ones. */
export function emptySource(path: string, { keyNames, features = [] }: OpenOptions): RowSource {
  const names = [
    ...new Map([...keyNames, ...features.map(({ name }) => name)].map((name) => [fold(name), name])).values(),
  ];
  return { path, unit: 'line', format: 'csv', names, rowEstimate: 0, describe: () => 'empty', batches: () => [] };
}
