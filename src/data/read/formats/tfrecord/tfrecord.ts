import { messageOf } from '../../../../core/errors.js';
import type { ByteFile } from '../../bytes.js';
import { compareText } from '../../cells.js';
import { dataError } from '../../faults.js';
import { MAX_COLUMNS } from '../../limits.js';
import type { Batch, Cell, RowSource } from '../../row-source.js';
import { ExampleReader } from './tf-example.js';
import { readRecords } from './frames.js';

export async function openTfRecord(file: ByteFile): Promise<RowSource> {
  // There is no header, and any record may lack a feature, so the names take a pass of their own.
  const found = new Set<string>();
  let rowEstimate = 0;
  for await (const { rows } of readExamples(file, 0, (name) => void found.add(name))) {
    rowEstimate += rows.length;
    if (found.size > MAX_COLUMNS) break;
  }
  // Writers put the features of a record in no fixed order.
  const names = [...found].sort(compareText);
  return {
    path: file.path,
    unit: 'record',
    format: 'tfrecord',
    description: `TFRecord of tf.train.Example${file.isGzip ? ', gzip' : ''}`,
    names,
    rowEstimate,
    batches(wantedColumns) {
      const slots = new Map(wantedColumns.map((index) => [names[index], index]));
      return readExamples(file, names.length, (name) => slots.get(name));
    },
  };
}

async function* readExamples(
  file: ByteFile,
  width: number,
  slotOf: (name: string) => number | undefined,
): AsyncIterable<Batch> {
  for await (const { records, firstPlace } of readRecords(file)) {
    const places = records.map((_, i) => firstPlace + i);
    const rows = records.map((record, i) => {
      const row = new Array<Cell>(width).fill(null);
      try {
        new ExampleReader(record).readInto(row, slotOf);
      } catch (cause) {
        const where = `${file.path}, record ${places[i]}`;
        throw dataError(`${where} is not a tf.train.Example (${messageOf(cause)}). Write the rows as such.`, cause);
      }
      return row;
    });
    yield { rows, places };
  }
}
