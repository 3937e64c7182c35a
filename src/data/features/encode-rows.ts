import { elementCount } from '../../core/tensor.js';
import { flagOf, formatCount, quoted } from '../../core/text.js';
import { fold, hashText } from '../read/cells.js';
import { columnFinder, isMissingAt, keyAt, spanOf, wideIntegerAt } from '../table/columns.js';
import { type Encoding, type InputEncoding, isIntegerType, type Preprocess, widthOf } from './encoding.js';
import { dataError, locate } from '../read/faults.js';
import { type EncodedInput, Features, isRun } from './features.js';
import { withRoomForLists } from './lists.js';
import { scoreAt } from './normal-scores.js';
import type { Column, NumberColumn, Table } from '../table/table.js';

/** Filling this many entries at a time keeps the rows being written in the cache. */
const TILE_ENTRIES = 2 ** 16;
/** Beyond this a standardised value grows only with its logarithm, so that one wild cell cannot swamp a batch. */
const TAIL_START = 6;

const ARRAYS = { float32: Float32Array, float64: Float64Array, int32: Int32Array, int64: BigInt64Array };

type Values = InstanceType<(typeof ARRAYS)[keyof typeof ARRAYS]>;
/** Writes the entries for one of the table's rows, starting at an index of the input. */
type Writer = (row: number, at: number) => void;

/** The column that an encoding reads, and the input that it writes. */
interface WriterContext {
  table: Table;
  input: InputEncoding;
  values: Values;
  column: Column;
  /** Where a row's value is in the column. */
  indexOf: (row: number) => number;
}

/** Serving encodes a few rows at a time, and must not index a large vocabulary for each request. */
const positionsByVocabulary = new WeakMap<string[], Map<string, number>>();
/** Every block asks, and a vector has hundreds of encodings. */
const rawVectorInputs = new WeakMap<InputEncoding, boolean>();

/** Encodes these rows of the table, in this order. */
export function encodeRows(preprocess: Preprocess, table: Table, rows: Int32Array): Features {
  const findColumn = columnFinder(table);
  const widths = new Map(table.schema.columns.map(({ name, width }) => [fold(name), width]));
  const encodeInput = (input: InputEncoding): EncodedInput => {
    const rowWidth = elementCount(input.rowShape);
    const { lists } = input;
    const first = input.encodings.at(0)?.column ?? '';
    const isOneVector = widths.get(fold(first)) === rowWidth && !lists && isRawVector(input, first);
    const vectors = isOneVector && vectorsOf(findColumn(first), rows, rowWidth);
    if (vectors) return { input, values: vectors };
    const values = new ARRAYS[input.dtype](rows.length * rowWidth);
    if (lists)
      (values as Float64Array).fill((input.dtype === 'int64' ? BigInt(lists.padding) : lists.padding) as number);
    const writers = input.encodings.map((encoding) => {
      const width = widths.get(fold(encoding.column)) ?? 1;
      const context = { table, input, values, column: findColumn(encoding.column) };
      if (lists) return { write: listWriter(encoding, context, width), entryCount: input.rowShape.at(-1) ?? 0 };
      const indexOf = (row: number): number => row * width + encoding.element;
      return { write: writerOf(encoding, { indexOf, ...context }), entryCount: widthOf([encoding]) };
    });
    const tileRows = Math.ceil(TILE_ENTRIES / rowWidth);
    for (let start = 0; start < rows.length; start += tileRows) {
      const end = Math.min(rows.length, start + tileRows);
      let offset = 0;
      for (const { write, entryCount } of writers) {
        for (let i = start; i < end; i++) write(rows[i], i * rowWidth + offset);
        offset += entryCount;
      }
    }
    return { input, values };
  };
  return new Features(rows.length, withRoomForLists(preprocess, table, rows).inputs.map(encodeInput));
}

function isRawVector(input: InputEncoding, name: string): boolean {
  const isRaw =
    rawVectorInputs.get(input) ??
    (input.dtype === 'float32' &&
      input.encodings.every(
        ({ method, column, element }, at) => method === 'raw' && column === name && element === at,
      ));
  rawVectorInputs.set(input, isRaw);
  return isRaw;
}

/**
 * The quick way for an input that takes one column as it is. Rows that follow each other share the column's memory.
 * Undefined if a value is missing, which the writers report.
 */
function vectorsOf(column: Column, rows: Int32Array, width: number): Float32Array | undefined {
  if (!('values' in column) || column.hasMissing) return undefined;
  const { values } = column;
  if (values instanceof Float32Array && isRun(rows)) {
    return values.subarray(rows[0] * width, (rows[0] + rows.length) * width);
  }
  const copy = new Float32Array(rows.length * width);
  rows.forEach((row, at) => copy.set(values.subarray(row * width, (row + 1) * width), at * width));
  return copy;
}

/** Writes each value of a row's list as a single one would be. Missing values are left out. */
function listWriter(encoding: Encoding, context: Omit<WriterContext, 'indexOf'>, width: number): Writer {
  const { column } = context;
  let index = 0;
  const write = writerOf(encoding, { ...context, indexOf: () => index });
  return (row, at) => {
    const [start, end] = spanOf(column, width, row);
    for (index = start; index < end; index++) if (!isMissingAt(column, index)) write(row, at++);
  };
}

function writerOf(encoding: Encoding, context: WriterContext): Writer {
  const { values, column, indexOf } = context;
  const put = (at: number, value: number): void => {
    if (values instanceof BigInt64Array) values[at] = BigInt(value);
    else values[at] = value;
  };
  const keyOf = (row: number): string => keyAt(column, indexOf(row));
  switch (encoding.method) {
    case 'raw':
      return isIntegerType(context.input.dtype)
        ? rawIntegerWriter(encoding, context)
        : rawFloatWriter(encoding, context);
    case 'scale': {
      const numbers = numbersOf(encoding, context).values;
      const { center, scale } = encoding;
      return (row, at) => void (values[at] = compressTail((numbers[indexOf(row)] - center) / scale) || 0);
    }
    case 'rank': {
      const numbers = numbersOf(encoding, context).values;
      return (row, at) => void (values[at] = scoreAt(encoding, numbers[indexOf(row)]) || 0);
    }
    case 'gap-flag': {
      const numbers = numbersOf(encoding, context).values;
      return (row, at) => void (values[at] = Number(Number.isNaN(numbers[indexOf(row)])));
    }
    case 'one-hot': {
      const positions = positionsIn(encoding.vocabulary);
      return (row, at) => {
        const position = positions.get(keyOf(row));
        if (position !== undefined) values[at + position] = 1;
      };
    }
    case 'ordinal': {
      const positions = positionsIn(encoding.vocabulary);
      const middle = (positions.size - 1) / 2;
      return (row, at) => void (values[at] = ((positions.get(keyOf(row)) ?? middle) - middle) / (middle || 1));
    }
    case 'lookup': {
      const positions = positionsIn(encoding.vocabulary);
      return (row, at) => put(at, (encoding.offset + (positions.get(keyOf(row)) ?? -1) + 1) % encoding.tableRows);
    }
    case 'number': {
      const numbers = numbersOf(encoding, context).values;
      return (row, at) => void (values[at] = numbers[indexOf(row)]);
    }
    case 'position': {
      const positions = positionsIn(encoding.vocabulary);
      return (row, at) => void (values[at] = positions.get(keyOf(row)) ?? positions.size);
    }
    case 'mask':
      return (_row, at) => put(at, 1);
    case 'hash':
      return (row, at) => put(at, encoding.offset + (hashText(keyOf(row), encoding.salt) % encoding.buckets));
  }
}

function compressTail(value: number): number {
  const excess = Math.abs(value) - TAIL_START;
  return excess > 0 ? Math.sign(value) * (TAIL_START + Math.log1p(excess)) : value;
}

function positionsIn(vocabulary: string[]): Map<string, number> {
  const positions = positionsByVocabulary.get(vocabulary) ?? new Map(vocabulary.map((key, i) => [key, i]));
  positionsByVocabulary.set(vocabulary, positions);
  return positions;
}

function numbersOf(encoding: Encoding, { column, table }: WriterContext): NumberColumn {
  if ('values' in column) return column;
  throw dataError(
    `${table.path}: the column ${quoted(encoding.column)} holds text, but the model is trained on numbers.`,
  );
}

function rawFloatWriter(encoding: Encoding, context: WriterContext): Writer {
  const { values, indexOf } = context;
  const numbers = numbersOf(encoding, context).values;
  return (row, at) => {
    const value = numbers[indexOf(row)];
    if (Number.isNaN(value)) throw missingValueError(encoding, context, row);
    values[at] = value;
  };
}

function rawIntegerWriter(encoding: Encoding & { method: 'raw' }, context: WriterContext): Writer {
  const { values, indexOf, input, table } = context;
  const column = numbersOf(encoding, context);
  const { tableRows } = encoding;
  const [least, most] = input.dtype === 'int32' ? [-(2 ** 31), 2 ** 31 - 1] : [-(2 ** 63), 2 ** 64];
  return (row, at) => {
    const value = column.values[indexOf(row)];
    if (Number.isNaN(value)) throw missingValueError(encoding, context, row);
    // ONNX counts a negative index from the end of the table.
    const fits = tableRows === undefined ? value >= least && value <= most : value >= -tableRows && value < tableRows;
    if (!Number.isInteger(value) || !fits) {
      const needed = tableRows === undefined ? `an ${input.dtype}` : `a row of a table of ${formatCount(tableRows)}`;
      const advice =
        tableRows === undefined ? `name the column in ${flagOf('categorical')}` : `give ${flagOf('preprocess')} auto`;
      throw dataError(
        `${locate(table, table.places[row], encoding.column)}: ${value} is not ${needed}, ` +
          `as the input ${quoted(input.name)} needs. Correct it, or ${advice}.`,
      );
    }
    if (values instanceof BigInt64Array) values[at] = wideIntegerAt(column, indexOf(row)) ?? BigInt(value);
    else values[at] = value;
  };
}

function missingValueError({ column }: Encoding, { table }: WriterContext, row: number): Error {
  return dataError(
    `${locate(table, table.places[row], column)}: the value is missing, and this column is fed to the model as it is. ` +
      `Fill it in, or train with ${flagOf('preprocess')} auto.`,
  );
}
