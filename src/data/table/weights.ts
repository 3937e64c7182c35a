// The leader's weight for each row. The column is read like any feature of numbers, and then set apart.
import { flagOf } from '../../core/text.js';
import { dataError, locate, type Origin } from '../read/faults.js';
import type { Column } from './storage/column.js';
import type { ReadOptions } from './table.js';

export function checkedWeights(
  origin: Origin,
  name: string,
  column: Column,
  places: Int32Array,
  { weightOptional, logger }: ReadOptions,
): Float32Array {
  const needs = `${flagOf('weightColumn')} needs one number of at least 0 in every row`;
  if (!('values' in column) || column.starts || column.values.length !== places.length)
    throw dataError(`${origin.path}: ${needs}, and this column holds something else.`);
  const weights = Float32Array.from(column.values);
  const row = weights.findIndex((weight) => !(weight >= 0));
  if (row < 0) return weights;
  const fault = Number.isNaN(column.values[row]) ? 'missing' : 'negative';
  const found = `${locate(origin, places[row], name)}: the weight is ${fault}`;
  if (!weightOptional) throw dataError(`${found}, and ${needs}.`);
  logger?.warn(`${found}. The figures leave out every such row.`);
  return weights.map((weight) => (weight >= 0 ? weight : 0));
}

/** The weights of these rows, in units of `mean`. Undefined if the table has none. */
export function weightsOf(
  { weights }: { weights?: Float32Array },
  rows: Int32Array,
  mean = 1,
): Float32Array | undefined {
  return weights && new Float32Array(rows.length).map((_, i) => weights[rows[i]] / mean);
}
