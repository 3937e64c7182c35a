import { messageOf } from '../../../../core/errors.js';
import type { ByteFile } from '../../bytes.js';
import { compareText } from '../../cells.js';
import { dataError } from '../../faults.js';
import { MAX_COLUMNS } from '../../limits.js';
import type { Cell, RowSource } from '../../row-source.js';
import { ExampleReader } from './tf-example.js';
import { FRAME_BYTES, readRecords } from './frames.js';

/** `isEnough` says whether the names found so far are all that will be asked for. */
export async function openTfRecord(file: ByteFile, isEnough: (names: string[]) => boolean): Promise<RowSource> {
  // There is no header, and any record may lack a feature, so the names take a pass of their own.
  const found = new Set<string>();
  let [recordCount, byteCount] = [0, 0];
  search: for await (const { records, firstPlace } of readRecords(file)) {
    for (const [i, record] of records.entries()) {
      readExample(file, record, firstPlace + i, 0, (name) => void found.add(name));
      recordCount++;
      byteCount += record.length + FRAME_BYTES;
      if (found.size > MAX_COLUMNS || (i === 0 && isEnough([...found]))) break search;
    }
  }
  // Writers put the features of a record in no fixed order.
  const names = [...found].sort(compareText);
  return {
    path: file.path,
    unit: 'record',
    format: 'tfrecord',
    describe: () => `TFRecord of tf.train.Example${file.isGzip ? ', gzip' : ''}`,
    names,
    rowEstimate: Math.max(recordCount, Math.ceil((recordCount * file.byteEstimate) / byteCount) || 0),
    async *batches(wantedColumns) {
      const slots = new Map(wantedColumns.map((index) => [names[index], index]));
      const slotOf = (name: string): number | undefined => slots.get(name);
      for await (const { records, firstPlace } of readRecords(file)) {
        const places = records.map((_, i) => firstPlace + i);
        yield { rows: records.map((record, i) => readExample(file, record, places[i], names.length, slotOf)), places };
      }
    },
  };
}

function readExample(
  { path }: ByteFile,
  record: Buffer,
  place: number,
  width: number,
  slotOf: (name: string) => number | undefined,
): Cell[] {
  const row = new Array<Cell>(width).fill(null);
  try {
    new ExampleReader(record).readInto(row, slotOf);
  } catch (cause) {
    const where = `${path}, record ${place}`;
    throw dataError(`${where} is not a tf.train.Example (${messageOf(cause)}). Write the rows as such.`, cause);
  }
  return row;
}
