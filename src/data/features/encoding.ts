// What preprocess.json holds: how each column becomes entries of a model's inputs.
import { z } from 'zod';
import { elementCount } from '../../core/tensor.js';
import { fold } from '../read/cells.js';
import { VARYING } from '../table/inference/schema.js';
import { DATE_ORDERS } from '../table/values/dates.js';
import type { Schema } from '../table/table.js';
import { parseStored } from './stored-json.js';

/**
 * Version 2 of preprocess.json added `rank`, the encodings of trees, lists of varying length, and what a schema remembers of how its values are
 * spelt. Other files say 1, for older readers.
 */
const PREPROCESS_VERSION = 2;
export const INPUT_DTYPES = ['float32', 'float64', 'int32', 'int64'] as const;

const index = z.int().nonnegative();
const size = z.int().positive();
/** One value of a row. `element` is its position in a column of lists, and 0 in any other column. */
const field = z.object({ column: z.string(), element: index });
/** The categories seen in training. The empty string stands for a missing value. */
const vocabulary = z.array(z.string());

const encoding = z.discriminatedUnion('method', [
  // The number as it is. If it looks up an embedding, it must be below `tableRows`.
  field.extend({ method: z.literal('raw'), tableRows: size.optional() }),
  // z = (x - center) / scale. Past 6 it becomes 6 + ln(1 + z - 6), and likewise below -6. A missing value becomes 0.
  field.extend({ method: z.literal('scale'), center: z.number(), scale: z.number().positive() }),
  // The normal score of the value's rank among the training rows. A missing value becomes 0.
  field
    .extend({ method: z.literal('rank'), knots: z.array(z.number()).min(1), scores: z.array(z.number()) })
    .refine(
      ({ knots, scores }) =>
        knots.length === scores.length && knots.every((knot, at) => at === 0 || knot > knots[at - 1]),
      'its knots must rise, and each needs a score',
    ),
  // 1 for a missing value, otherwise 0.
  field.extend({ method: z.literal('gap-flag') }),
  // One entry for each category. All are 0 for an unseen category.
  field.extend({ method: z.literal('one-hot'), vocabulary }),
  // The categories at even steps between -1 and 1. An unseen category is 0.
  field.extend({ method: z.literal('ordinal'), vocabulary }),
  // Row `(offset + n) % tableRows` of an embedding table for the nth category, from 1. An unseen one has n = 0.
  field.extend({ method: z.literal('lookup'), vocabulary, offset: index, tableRows: size }),
  // Row `offset + hash % buckets` of an embedding table.
  field.extend({ method: z.literal('hash'), salt: index, offset: index, buckets: size, tableRows: size }),
  // For lists of varying length: 1 for each value, and 0 for the padding.
  field.extend({ method: z.literal('mask') }),
  // For trees: the number as it is, and NaN for a missing value.
  field.extend({ method: z.literal('number') }),
  // For trees: the category's position in the vocabulary, from 0. Any other gets the vocabulary's length.
  field.extend({ method: z.literal('position'), vocabulary }),
]);

const input = z.object({
  name: z.string(),
  dtype: z.enum(INPUT_DTYPES),
  rowShape: z.array(size),
  encodings: z.array(encoding),
  /** Each encoding then fills the last axis with a whole list. If that axis is open, it grows to fit the longest. */
  lists: z.object({ padding: z.int(), isOpen: z.boolean() }).optional(),
});

const column = z.object({
  name: z.string(),
  kind: z.enum(['number', 'date', 'category']),
  width: index,
  decimalMark: z.enum(['.', ',']).optional(),
  dateOrder: z.enum(DATE_ORDERS).optional(),
  unit: z.string().optional(),
});

const schema = z.object({
  columns: z.array(column),
  missing: z.array(z.string()).optional(),
  decimalMark: column.shape.decimalMark,
  encoding: z.string().optional(),
});

const preprocess = z
  .object({ formatVersion: size, schema, inputs: z.array(input) })
  .refine(isConsistent, 'its inputs do not agree with its columns');

export type Field = z.infer<typeof field>;
export type Encoding = z.infer<typeof encoding>;
export type InputEncoding = z.infer<typeof input>;
export type InputDType = InputEncoding['dtype'];

export interface Preprocess {
  formatVersion: number;
  schema: Schema;
  inputs: InputEncoding[];
}

export function preprocessOf(schema: Schema, inputs: InputEncoding[]): Preprocess {
  const hasRanks = inputs.some(({ encodings }) => encodings.some(({ method }) => method === 'rank'));
  const hasSpellings = schema.missing || schema.decimalMark || schema.columns.some(({ unit }) => unit);
  // Later files may vary where this one did not.
  const listed = new Set(
    inputs.flatMap(({ lists, encodings }) => (lists ? encodings.map(({ column }) => column) : [])),
  );
  const columns = schema.columns.map((column) => (listed.has(column.name) ? { ...column, width: VARYING } : column));
  const hasLists = columns.some(({ width }) => width === VARYING);
  return {
    formatVersion: hasRanks || hasSpellings || hasLists ? PREPROCESS_VERSION : 1,
    schema: { ...schema, columns },
    inputs,
  };
}

export function parsePreprocess(json: unknown, path: string): Preprocess {
  return parseStored(json, path, preprocess, PREPROCESS_VERSION);
}

function isConsistent({ schema, inputs }: Preprocess): boolean {
  const widths = new Map(schema.columns.map(({ name, width }) => [fold(name), width]));
  return inputs.every(
    ({ dtype, rowShape, encodings, lists }) =>
      widthOf(encodings) === elementCount(lists ? rowShape.slice(0, -1) : rowShape) &&
      encodings.every(
        ({ column, element, method }) =>
          (lists ? widths.get(fold(column)) === VARYING : element < (widths.get(fold(column)) ?? 0)) &&
          (method === 'raw' ||
            method === 'mask' ||
            isIntegerType(dtype) === (method === 'lookup' || method === 'hash')),
      ),
  );
}

export function isIntegerType(dtype: InputDType): boolean {
  return dtype === 'int32' || dtype === 'int64';
}

/** How many entries of a row the encodings fill. */
export function widthOf(encodings: readonly Encoding[]): number {
  return encodings.reduce((sum, encoding) => sum + (encoding.method === 'one-hot' ? encoding.vocabulary.length : 1), 0);
}
