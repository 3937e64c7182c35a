import { FedbridgeError } from '../../core/errors.js';
import { FORMAT_VERSION } from '../../core/files.js';
import { elementCount, type TensorSpec } from '../../core/tensor.js';
import { flagOf } from '../../core/text.js';
import { fold } from '../read/cells.js';
import { columnFinder } from '../table/columns.js';
import { DATE_ORDERS } from '../table/dates.js';
import { INPUT_DTYPES, isIntegerType, type Preprocess, widthOf } from './encoding.js';
import { builtInPlan, type Mode, modelPlan, type Plan } from './input-plans.js';
import { parseStored } from './stored-json.js';
import type { Schema, Table } from '../table/table.js';

export { encodeRows } from './encode-rows.js';
export type { Preprocess } from './encoding.js';
export type { Features } from './features.js';

export interface PreprocessOptions {
  mode: Mode;
  /** The inputs that a user's model takes from the data. Left out, those of the built-in network are designed. */
  inputs?: readonly TensorSpec[];
  /** The columns of each input. */
  mapping?: Record<string, string[]>;
}

/** Learns from the training rows how to encode any row. The constructor refuses what the schema alone rules out. */
export class PreprocessFitter {
  private readonly plan: Plan;

  constructor(
    private readonly schema: Schema,
    { mode, inputs, mapping = {} }: PreprocessOptions,
  ) {
    if (!inputs && Object.keys(mapping).length > 0) {
      throw new FedbridgeError(
        'INVALID_ARGUMENT',
        `${flagOf('input')} maps columns to the inputs of a model. Give ${flagOf('model')} too.`,
      );
    }
    this.plan = inputs ? modelPlan(schema, mode, inputs, mapping) : builtInPlan(schema, mode);
  }

  /** Once for each block. Sums are rounded, so the same rows must come in the same order to give the same bytes. */
  add(table: Table, rows: Int32Array): void {
    const findColumn = columnFinder(table);
    for (const stats of this.plan.fields) stats.add(findColumn(stats.field.column), rows);
  }

  finish(): Preprocess {
    return { formatVersion: FORMAT_VERSION, schema: this.schema, inputs: this.plan.inputs() };
  }
}

export function inputSpecs({ inputs }: Preprocess): TensorSpec[] {
  return inputs.map(({ name, dtype, rowShape, encodings }) => {
    const tableRows = encodings.flatMap((encoding) => ('tableRows' in encoding ? (encoding.tableRows ?? []) : []));
    return { name, dtype, shape: [null, ...rowShape], ...(tableRows.length === encodings.length && { tableRows }) };
  });
}

export function parsePreprocess(json: unknown, path: string): Preprocess {
  return parseStored<Preprocess>(json, path, (z) => {
    const index = z.int().nonnegative();
    const size = z.int().positive();
    const field = z.object({ column: z.string(), element: index });
    const vocabulary = z.array(z.string());
    const encoding = z.discriminatedUnion('method', [
      field.extend({ method: z.literal('raw'), tableRows: size.optional() }),
      field.extend({ method: z.literal('scale'), center: z.number(), scale: z.number().positive() }),
      field.extend({ method: z.literal('gap-flag') }),
      field.extend({ method: z.literal('one-hot'), vocabulary }),
      field.extend({ method: z.literal('ordinal'), vocabulary }),
      field.extend({ method: z.literal('lookup'), vocabulary, offset: index, tableRows: size }),
      field.extend({ method: z.literal('hash'), salt: index, offset: index, buckets: size, tableRows: size }),
    ]);
    const column = z.object({
      name: z.string(),
      kind: z.enum(['number', 'date', 'category']),
      width: size,
      decimalMark: z.enum(['.', ',']).optional(),
      dateOrder: z.enum(DATE_ORDERS).optional(),
    });
    const input = z.object({
      name: z.string(),
      dtype: z.enum(INPUT_DTYPES),
      rowShape: z.array(size),
      encodings: z.array(encoding),
    });
    return z
      .object({ formatVersion: size, schema: z.object({ columns: z.array(column) }), inputs: z.array(input) })
      .refine(isConsistent, 'its inputs do not agree with its columns');
  });
}

function isConsistent({ schema, inputs }: Preprocess): boolean {
  const widths = new Map(schema.columns.map(({ name, width }) => [fold(name), width]));
  return inputs.every(
    ({ dtype, rowShape, encodings }) =>
      widthOf(encodings) === elementCount(rowShape) &&
      encodings.every(
        ({ column, element, method }) =>
          element < (widths.get(fold(column)) ?? 0) &&
          (method === 'raw' || isIntegerType(dtype) === (method === 'lookup' || method === 'hash')),
      ),
  );
}
