// Turns a table's columns into a model's inputs. `PreprocessFitter` sees the training rows and yields a `Preprocess`,
// which the run stores as JSON. `encodeRows` applies it to any rows, in training and in scoring alike.
import { invalidArgument } from '../../core/errors.js';
import type { TensorSpec } from '../../core/tensor.js';
import { flagOf } from '../../core/text.js';
import { columnFinder } from '../table/columns.js';
import type { Schema, Table } from '../table/table.js';
import { type Preprocess, preprocessOf } from './encoding.js';
import { builtInFitter, type InputFitter, type PreprocessMode } from './input-fitters.js';
import { modelFitter } from './model-fitter.js';
import { sampleSizeFor, ValueSample } from './value-sample.js';

export { encodeRows } from './encode-rows.js';
export { parsePreprocess, type Preprocess } from './encoding.js';
export type { Features } from './features.js';

/** A longer list is an image or the like. It is only standardised, since a curve for each value would be too large. */
const MAX_RANKED_WIDTH = 4096;

export interface PreprocessOptions {
  mode: PreprocessMode;
  /** The inputs that a user's model takes from the data. Leave them out for the built-in network. */
  inputs?: readonly TensorSpec[];
  /** The columns of each input. */
  mapping?: Record<string, string[]>;
  /** What fills up the lists of an input that has no mask. */
  listPadding?: number;
}

/** Learns from the training rows how to encode any row. The constructor refuses what the schema alone rules out. */
export class PreprocessFitter {
  private readonly fitter: InputFitter;

  constructor(
    private readonly schema: Schema,
    { mode, inputs, mapping = {}, listPadding }: PreprocessOptions,
  ) {
    if (!inputs && Object.keys(mapping).length > 0) {
      throw invalidArgument(`${flagOf('input')} maps columns to the inputs of a model. Give ${flagOf('model')} too.`);
    }
    this.fitter = inputs ? modelFitter(schema, mode, inputs, mapping, listPadding) : builtInFitter(schema, mode);
    if (mode !== 'auto') return;
    const numbers = this.fitter.fields.filter(
      ({ isCategory, schema }) => !isCategory && schema.width <= MAX_RANKED_WIDTH,
    );
    for (const stats of numbers) stats.sample = new ValueSample(sampleSizeFor(numbers.length));
  }

  /** Call it once for each block. Sums are rounded, so only the same rows in the same order give the same bytes. */
  add(table: Table, rows: Int32Array): void {
    const findColumn = columnFinder(table);
    for (const stats of this.fitter.fields) stats.add(findColumn(stats.field.column), rows);
  }

  finish(): Preprocess {
    return preprocessOf(this.schema, this.fitter.inputs());
  }
}

export function inputSpecs({ inputs }: Preprocess): TensorSpec[] {
  return inputs.map(({ name, dtype, rowShape, encodings, lists }) => {
    const tableRows = encodings.flatMap((encoding) => ('tableRows' in encoding ? (encoding.tableRows ?? []) : []));
    const shape = lists?.isOpen ? [null, ...rowShape.slice(0, -1), null] : [null, ...rowShape];
    return { name, dtype, shape, ...(tableRows.length === encodings.length && { tableRows }) };
  });
}
