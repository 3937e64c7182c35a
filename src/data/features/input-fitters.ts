// Chooses an encoding for every field: freely for the built-in network, and to fit the inputs of a user's model.
import { FedbridgeError } from '../../core/errors.js';
import type { TensorSpec } from '../../core/tensor.js';
import { flagOf, formatCount, quoted } from '../../core/text.js';
import { compareText, fold } from '../read/cells.js';
import {
  type Encoding,
  INPUT_DTYPES,
  type InputDType,
  type InputEncoding,
  isIntegerType,
  widthOf,
} from './encoding.js';
import { dataError } from '../read/faults.js';
import { FieldStats } from './field-stats.js';
import { closestHalfWidth, fitScoreCurve } from './normal-scores.js';
import { columnsOfInputs, fixedWidth, rowShapeFor, widthMismatch } from './input-columns.js';
import type { ColumnSchema, Schema } from '../table/table.js';

/** The built-in network embeds a column that has more categories. */
const MAX_ONE_HOT = 32;
/** A column with more categories is hashed, which bounds the memory of fitting and the size of the stored vocabulary. */
const MAX_VOCABULARY = 2 ** 20;
const BUILT_IN_BUCKETS = 2 ** 18;
/** Rarer categories would overfit. They share the embedding of unseen categories instead, which also trains it. */
const MIN_EMBEDDED_COUNT = 3;
/** The closest half of a column's values, in standard deviations: 1.35 for a normal one, and near 0 with a wild outlier. */
const SQUEEZED_HALF_WIDTH = 0.6;
const UNEVEN_HALF_WIDTH = 1.1;
const MIN_ROWS_FOR_BOTH = 2000;
/** Beside the standardised value, the rank is there for detail. Stretched, it lets the network learn that sooner. */
const DETAIL_GAIN = 2;

export type PreprocessMode = 'auto' | 'standard' | 'none';

/** The fields to observe in the training rows, and the inputs that then follow from them. */
export interface InputFitter {
  fields: FieldStats[];
  inputs(): InputEncoding[];
}

/** Designs the inputs of the built-in network. */
export function builtInFitter(schema: Schema, mode: PreprocessMode): InputFitter {
  // Sorted by name, so that the order of the columns makes no difference to the model.
  const columns = schema.columns.toSorted((a, b) => compareText(fold(a.name), fold(b.name)));
  if (mode === 'none') refuseCategories(columns);
  const fields = fieldsOf(columns, ({ kind }) => (kind === 'category' ? MAX_VOCABULARY : undefined));
  const inputs = (): InputEncoding[] => {
    // A field that never varies teaches nothing, and its untrained weights would add noise if it varied later.
    const used = fields.some(({ varies }) => varies) ? fields.filter(({ varies }) => varies) : fields;
    const encodings = mode === 'none' ? fields.map((stats) => raw(stats)) : used.flatMap(builtInEncodings);
    const isEmbedded = ({ method }: Encoding): boolean => method === 'lookup' || method === 'hash';
    const embedded = encodings.filter(isEmbedded);
    const dense = encodings.filter((encoding) => !isEmbedded(encoding));
    const both: InputEncoding[] = [
      { name: 'features', dtype: 'float32', rowShape: [widthOf(dense)], encodings: dense },
      { name: 'categories', dtype: 'int64', rowShape: [embedded.length], encodings: embedded },
    ];
    return both.filter(({ rowShape }) => rowShape[0] > 0);
  };
  return { fields: mode === 'none' ? [] : fields, inputs };
}

function builtInEncodings(stats: FieldStats): Encoding[] {
  const { field } = stats;
  if (!stats.isCategory) {
    const numbers = numberEncodings(stats, stats.schema.width === 1);
    return stats.missingCount > 0 ? [...numbers, { ...field, method: 'gap-flag' }] : numbers;
  }
  const all = stats.vocabulary();
  if (all && all.length <= MAX_ONE_HOT) return [{ ...field, method: 'one-hot', vocabulary: all }];
  const vocabulary = stats.vocabulary(MIN_EMBEDDED_COUNT);
  if (vocabulary) return [{ ...field, method: 'lookup', vocabulary, offset: 0, tableRows: vocabulary.length + 1 }];
  return [{ ...field, method: 'hash', salt: 0, offset: 0, buckets: BUILT_IN_BUCKETS, tableRows: BUILT_IN_BUCKETS }];
}

/** Fills the inputs of a user's model. */
export function modelFitter(
  schema: Schema,
  mode: PreprocessMode,
  specs: readonly TensorSpec[],
  mapping: Record<string, string[]>,
): InputFitter {
  const inputs = columnsOfInputs(schema, specs, mapping).map((columns, i) => new ModelInput(specs[i], columns, mode));
  return {
    fields: mode === 'none' ? [] : inputs.flatMap(({ fields }) => fields),
    inputs() {
      const encoded = inputs.map((input) => input.encoding());
      shareTables(encoded.flatMap(({ encodings }) => encodings));
      return encoded;
    },
  };
}

class ModelInput {
  readonly fields: FieldStats[];
  private readonly dtype: InputDType;

  constructor(
    private readonly spec: TensorSpec,
    private readonly columns: ColumnSchema[],
    private readonly mode: PreprocessMode,
  ) {
    this.dtype = checkedType(spec);
    if (mode === 'none') refuseCategories(columns);
    this.fields = fieldsOf(columns, ({ kind }, position) => {
      const tableRows = this.tableRowsAt(position);
      if (tableRows !== undefined) return Math.min(tableRows, MAX_VOCABULARY);
      return kind === 'category' ? MAX_VOCABULARY : undefined;
    });
    const width = this.fields.length;
    const mayWiden = !isIntegerType(this.dtype) && this.fields.some(({ isCategory }) => isCategory);
    const mayFit = mayWiden ? width <= (fixedWidth(spec) ?? width) : rowShapeFor(spec, width);
    if (!mayFit) throw widthMismatch(spec, columns, mayWiden ? `at least ${width}` : String(width));
  }

  /** The size of the embedding table that this position looks up. An input of open width gives one for all. */
  private tableRowsAt(position: number): number | undefined {
    const { tableRows } = this.spec;
    const rows = isIntegerType(this.dtype) ? (tableRows?.[position] ?? tableRows?.at(-1)) : undefined;
    return rows !== undefined && Number.isFinite(rows) && rows > 0 ? rows : undefined;
  }

  encoding(): InputEncoding {
    const choices = this.choices();
    for (const encodings of choices) {
      const rowShape = rowShapeFor(this.spec, widthOf(encodings));
      if (rowShape) return { name: this.spec.name, dtype: this.dtype, rowShape, encodings };
    }
    const [oneHot, compact] = choices.map(widthOf);
    throw widthMismatch(
      this.spec,
      this.columns,
      `${oneHot} with categories one-hot, or ${compact} with one value each`,
    );
  }

  /** The ways to encode the fields, the best first. */
  private choices(): Encoding[][] {
    const { fields } = this;
    if (this.mode === 'none') return [fields.map((stats, i) => raw(stats, this.tableRowsAt(i)))];
    if (isIntegerType(this.dtype)) return [fields.map((stats, i) => integerEncoding(stats, this.tableRowsAt(i)))];
    const numbers = fields.map((stats) => (stats.isCategory ? undefined : numberEncodings(stats)[0]));
    const withCategories = (method: 'one-hot' | 'ordinal', keepsMissing: boolean): Encoding[] =>
      fields.map((stats, i) => {
        if (numbers[i]) return numbers[i];
        return {
          ...stats.field,
          method,
          vocabulary: wholeVocabulary(stats).filter((key) => keepsMissing || key !== ''),
        };
      });
    return [withCategories('one-hot', true), withCategories('ordinal', true), withCategories('one-hot', false)];
  }
}

function integerEncoding(stats: FieldStats, tableRows: number | undefined): Encoding {
  const { field } = stats;
  if (!stats.isCategory) return raw(stats);
  const vocabulary = tableRows === undefined ? wholeVocabulary(stats) : stats.vocabulary();
  tableRows ??= (vocabulary?.length ?? 0) + 1;
  // In a table that the categories fill exactly, the last of them shares its row with the unseen ones.
  if (vocabulary) return { ...field, method: 'lookup', vocabulary, offset: 0, tableRows };
  return { ...field, method: 'hash', salt: 0, offset: 0, buckets: tableRows, tableRows };
}

/**
 * Columns whose embedding tables have the same size may really share one table, so each column gets its own range of
 * rows, as far as the table has room. If the tables are separate after all, this only renumbers their rows.
 */
function shareTables(encodings: Encoding[]): void {
  const usedRows = new Map<number, number>();
  for (const encoding of encodings) {
    if (encoding.method !== 'lookup') continue;
    const used = usedRows.get(encoding.tableRows) ?? 0;
    encoding.offset = used % encoding.tableRows;
    usedRows.set(encoding.tableRows, used + encoding.vocabulary.length + 1);
  }
  encodings.forEach((encoding, position) => {
    if (encoding.method !== 'hash') return;
    const used = usedRows.get(encoding.tableRows) ?? 0;
    encoding.salt = position;
    encoding.offset = used <= encoding.tableRows / 2 ? used : 0;
    encoding.buckets = encoding.tableRows - encoding.offset;
  });
}

function fieldsOf(
  columns: readonly ColumnSchema[],
  maxCategoriesOf: (column: ColumnSchema, position: number) => number | undefined,
): FieldStats[] {
  return columns
    .flatMap((column) => Array.from({ length: column.width }, (_, element) => ({ column, element })))
    .map(({ column, element }, position) => new FieldStats(column, element, maxCategoriesOf(column, position)));
}

function raw({ field }: FieldStats, tableRows?: number): Encoding {
  return { ...field, method: 'raw', tableRows };
}

/**
 * A number is standardised, unless that would squeeze most of its values together: then it is encoded by rank. Ranks
 * bend straight relations, which costs accuracy where they are not needed. With `mayGiveBoth`, a column in between
 * gets both encodings, if there are enough rows to learn from both.
 */
function numberEncodings({ field, moments, sample }: FieldStats, mayGiveBoth = false): Encoding[] {
  const scaled: Encoding = { ...field, method: 'scale', center: moments.mean, scale: moments.scale };
  if (!sample) return [scaled];
  const sorted = sample.sorted();
  const halfWidth = closestHalfWidth(sorted) / moments.scale;
  const isSqueezed = halfWidth < SQUEEZED_HALF_WIDTH;
  const getsBoth = mayGiveBoth && halfWidth < UNEVEN_HALF_WIDTH && sample.count >= MIN_ROWS_FOR_BOTH;
  if (!isSqueezed && !getsBoth) return [scaled];
  const ranked: Encoding = { ...field, method: 'rank', ...fitScoreCurve(sorted, sample) };
  // Two values are equally easy to tell apart under either encoding.
  if (ranked.knots.length <= 2) return [scaled];
  return isSqueezed ? [ranked] : [scaled, { ...ranked, scores: ranked.scores.map((score) => DETAIL_GAIN * score) }];
}

function wholeVocabulary(stats: FieldStats): string[] {
  const vocabulary = stats.vocabulary();
  if (vocabulary) return vocabulary;
  throw dataError(
    `The column ${quoted(stats.field.column)} has more than ${formatCount(MAX_VOCABULARY)} categories. ` +
      `Map it to an input that looks up embeddings with ${flagOf('input')}, or name it in ${flagOf('exclude')}.`,
  );
}

function refuseCategories(columns: readonly ColumnSchema[]): void {
  const column = columns.find(({ kind }) => kind === 'category');
  if (!column) return;
  throw dataError(
    `The column ${quoted(column.name)} holds categories, but ${flagOf('preprocess')} none feeds numbers only. ` +
      `Give ${flagOf('preprocess')} auto, or name the column in ${flagOf('exclude')}.`,
  );
}

function checkedType({ name, dtype }: TensorSpec): InputDType {
  const known = INPUT_DTYPES.find((type) => type === dtype);
  if (known) return known;
  throw new FedbridgeError(
    'INVALID_MODEL',
    `The model's input ${quoted(name)} is ${dtype}, which data cannot fill. Export it as one of ${INPUT_DTYPES.join(', ')}.`,
  );
}
