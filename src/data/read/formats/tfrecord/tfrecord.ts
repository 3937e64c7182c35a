import { messageOf } from '../../../../core/errors.js';
import { freeArrays } from '../../../../core/tensor.js';
import type { ByteFile } from '../../bytes.js';
import { compareText } from '../../cells.js';
import { dataError } from '../../faults.js';
import { MAX_COLUMNS } from '../../limits.js';
import type { Batch, Cell, RowSource } from '../../row-source.js';
import { ExampleReader } from './tf-example.js';
import { FRAME_BYTES, readRecords, type Records } from './frames.js';

/** `isEnough` says whether the names found so far are all that will be asked for. */
export async function openTfRecord(file: ByteFile, isEnough: (names: string[]) => boolean): Promise<RowSource> {
  // There is no header, and any record may lack a feature, so the names take a pass of their own.
  const found = new Set<string>();
  let [recordCount, byteCount] = [0, 0];
  const finder = new ExampleReader((name) => void found.add(name));
  search: for await (const records of readRecords(file)) {
    finder.use(records.bytes);
    for (const [i, { start, end }] of records.spans.entries()) {
      readExample(file, finder, records, i, 0);
      recordCount++;
      byteCount += end - start + FRAME_BYTES;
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
    // A stream that inflates gzip may still be reading on another thread.
    free: () => freeArrays(file.held?.length && !file.isGzip ? [new Uint8Array(file.held[0].buffer)] : []),
    batches: (wantedColumns) => readBatches(file, names, wantedColumns),
  };
}

async function* readBatches(file: ByteFile, names: string[], wantedColumns: readonly number[]): AsyncIterable<Batch> {
  const slots = new Map(wantedColumns.map((index) => [names[index], index]));
  const reader = new ExampleReader((name) => slots.get(name));
  for await (const records of readRecords(file)) {
    reader.use(records.bytes);
    const rows = records.spans.map((_, i) => readExample(file, reader, records, i, names.length));
    yield { rows, places: rows.map((_, i) => records.firstPlace + i) };
  }
}

function readExample(
  { path }: ByteFile,
  reader: ExampleReader,
  { spans, firstPlace }: Records,
  index: number,
  width: number,
): Cell[] {
  const row = new Array<Cell>(width).fill(null);
  try {
    reader.readInto(row, spans[index].start, spans[index].end);
  } catch (cause) {
    const where = `${path}, record ${firstPlace + index}`;
    throw dataError(`${where} is not a tf.train.Example (${messageOf(cause)}). Write the rows as such.`, cause);
  }
  return row;
}
