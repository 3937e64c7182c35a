// Lists of varying length, as indices into embedding tables. An input takes them padded along its last axis, and the input
// `NAME_mask` says which entries are real. The built-in network gets such a pair for each column, and pools it.
import { elementCount, formatShape, type TensorSpec } from '../../core/tensor.js';
import { counted, flagOf, formatCount, quoted } from '../../core/text.js';
import { fold } from '../read/cells.js';
import { dataError, locate } from '../read/faults.js';
import { MAX_PADDED_VALUES } from '../read/limits.js';
import { columnFinder, isMissingAt, spanOf } from '../table/columns.js';
import type { Column, ColumnSchema, Table } from '../table/table.js';
import type { Encoding, InputDType, InputEncoding, Preprocess } from './encoding.js';
import { FieldStats } from './field-stats.js';

export const maskNameOf = (input: string): string => `${input}_mask`;

/** The values of a column of lists, taken together as one field. */
export class ListStats extends FieldStats {
  constructor(
    private readonly column: ColumnSchema,
    maxCategories?: number,
  ) {
    super({ ...column, width: 1 }, 0, maxCategories);
  }

  override add(column: Column, rows: Int32Array): void {
    const indices: number[] = [];
    for (const row of rows) {
      const [start, end] = spanOf(column, this.column.width, row);
      for (let at = start; at < end; at++) if (!isMissingAt(column, at)) indices.push(at);
    }
    super.add(column, Int32Array.from(indices));
  }
}

/** The shape of a row of an input that takes so many lists. An open last axis starts at 1, and grows with the data. */
export function listShapeFor(spec: TensorSpec, columns: readonly ColumnSchema[]): number[] {
  const rowShape = spec.shape.slice(1).map((size) => size ?? 1);
  if (rowShape.length > 0 && elementCount(rowShape.slice(0, -1)) === columns.length) return rowShape;
  const wanted = columns.length === 1 ? '[batch, length]' : `[batch, ${columns.length}, length]`;
  throw dataError(
    `The model's input ${quoted(spec.name)} has the shape ${formatShape(spec.shape)}, and for ${counted(columns.length, 'column')} ` +
      `of lists it needs ${wanted}. Choose its columns with ${flagOf('input')}, or export it so.`,
  );
}

export function maskOf(input: InputEncoding, dtype: InputDType): InputEncoding {
  const encodings = input.encodings.map(({ column }): Encoding => ({ column, element: 0, method: 'mask' }));
  return {
    ...input,
    name: maskNameOf(input.name),
    dtype,
    encodings,
    lists: input.lists && { ...input.lists, padding: 0 },
  };
}

/** The same preprocessing, with room for the longest list in these rows. It is the same object if there was room. */
export function withRoomForLists(preprocess: Preprocess, table: Table, rows: Int32Array): Preprocess {
  if (!preprocess.inputs.some(({ lists }) => lists)) return preprocess;
  const findColumn = columnFinder(table);
  const widths = new Map(table.schema.columns.map(({ name, width }) => [fold(name), width]));
  const inputs = preprocess.inputs.map((input) => {
    if (!input.lists) return input;
    const longest = { length: 0, row: 0, column: '' };
    for (const { column: name } of input.encodings) {
      const [column, width] = [findColumn(name), widths.get(fold(name)) ?? 0];
      for (const row of rows) {
        const [start, end] = spanOf(column, width, row);
        if (end - start > longest.length) Object.assign(longest, { length: end - start, row, column: name });
      }
    }
    const room = input.rowShape.at(-1) ?? 0;
    if (longest.length <= room) return input;
    const fault = `${locate(table, table.places[longest.row], longest.column)}: the list has ${formatCount(longest.length)} values`;
    if (!input.lists.isOpen) {
      const advice = 'Shorten the lists, or export the model with a longer or a dynamic last axis.';
      throw dataError(`${fault}, and the model's input ${quoted(input.name)} takes ${room}. ${advice}`);
    }
    // The model is compiled for each shape, so there are to be few.
    const rowShape = input.rowShape.with(-1, 2 ** Math.ceil(Math.log2(longest.length)));
    if (rows.length * elementCount(rowShape) <= MAX_PADDED_VALUES) return { ...input, rowShape };
    const limit = `more than ${formatCount(MAX_PADDED_VALUES)} values, which is the limit`;
    throw dataError(`${fault}. Padded to that, the rows hold ${limit}. Shorten the lists, or use smaller blocks.`);
  });
  return inputs.every((input, at) => input === preprocess.inputs[at]) ? preprocess : { ...preprocess, inputs };
}
