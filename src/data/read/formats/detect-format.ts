// Opens a file of any format as a RowSource. The format is told from the file's first bytes, never from its name.
// To add a format, write a folder beside this file that returns a RowSource, and recognise it in openSource().
import { openBytes } from '../bytes.js';
import { openCsv } from './csv/csv.js';
import { dataError } from '../faults.js';
import type { RowSource } from '../row-source.js';
import { isTfRecord } from './tfrecord/frames.js';

/** Files that are given by mistake, by how they start when read as Latin-1. */
const OTHER_FORMATS: [start: string, advice: string][] = [
  ['PK\x03\x04', 'a workbook or a zip archive. Save its table as CSV'],
  ['\xd0\xcf\x11\xe0', 'an old Excel workbook. Save its table as CSV'],
  ['\x28\xb5\x2f\xfd', 'compressed with Zstandard. Unpack it, or compress it with gzip'],
  ['BZh91AY', 'compressed with bzip2. Unpack it, or compress it with gzip'],
  ['\xfd7zXZ', 'compressed with xz. Unpack it, or compress it with gzip'],
  ['ARROW1', 'an Arrow file. Save it as Parquet'],
  ['SQLite format', 'an SQLite database. Export its table as CSV'],
  ['%PDF-', 'a PDF document. Give the data as CSV'],
  ['{"', 'JSON. Give the data as CSV or Parquet'],
  ['[{', 'JSON. Give the data as CSV or Parquet'],
  ['\xff\xfe\0\0', 'in UTF-32. Save it as UTF-8'],
  ['\0\0\xfe\xff', 'in UTF-32. Save it as UTF-8'],
];

export interface ExpectedColumns {
  /** The id, label and validation columns, by which a CSV file's header is found. */
  keyNames: string[];
  /** Known once a schema is fixed. */
  featureNames?: string[];
}

/** The readers of the rarer formats are loaded only when one turns up. */
export async function openSource(path: string, { keyNames, featureNames }: ExpectedColumns): Promise<RowSource> {
  const file = await openBytes(path, isTfRecord);
  const start = file.head.toString('latin1', 0, 16);
  if (isTfRecord(file.head)) return (await import('./tfrecord/tfrecord.js')).openTfRecord(file);
  // A CSV file may have a first column named PAR1; in Parquet a binary page header follows.
  if (start.startsWith('PAR1') && !/^[ -~\t\r\n]*$/.test(start)) {
    if (file.isGzip) throw dataError(`${path} is a Parquet file inside gzip. Unpack it.`);
    return (await import('./parquet/parquet.js')).openParquet(path);
  }
  const other = OTHER_FORMATS.find(([magic]) => start.startsWith(magic));
  if (other) throw dataError(`${path} is ${other[1]}.`);

  if (start === '' && featureNames) return emptyBlock(path, [...keyNames, ...featureNames]);
  return openCsv(file, keyNames);
}

/** Jobs that write a block for each partition leave empty files for the empty ones. */
function emptyBlock(path: string, names: string[]): RowSource {
  return { path, unit: 'line', format: 'csv', description: 'empty', names, rowEstimate: 0, batches: () => [] };
}
