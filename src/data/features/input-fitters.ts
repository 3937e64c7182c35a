// Chooses an encoding for every field of the built-in network. `model-fitter.ts` does so for a user's model.
import { flagOf, quoted } from '../../core/text.js';
import { compareText, fold } from '../read/cells.js';
import { dataError } from '../read/faults.js';
import { VARYING } from '../table/inference/schema.js';
import type { ColumnSchema, Schema } from '../table/table.js';
import { type Encoding, type InputEncoding, widthOf } from './encoding.js';
import { FieldStats } from './field-stats.js';
import { ListStats, maskOf } from './lists.js';
import { closestHalfWidth, fitScoreCurve } from './normal-scores.js';

/** The built-in network embeds a column that has more categories. */
const MAX_ONE_HOT = 32;
/** A column with more categories is hashed, which bounds the memory of fitting and the size of the stored vocabulary. */
export const MAX_VOCABULARY = 2 ** 20;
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
  const lists = columns.flatMap((column) => (column.width === VARYING ? new ListStats(column, MAX_VOCABULARY) : []));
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
    return [...both.filter(({ rowShape }) => rowShape[0] > 0), ...lists.flatMap(builtInListInputs)];
  };
  return { fields: [...(mode === 'none' ? [] : fields), ...lists], inputs };
}

function builtInListInputs(stats: ListStats, at: number): InputEncoding[] {
  const lists = { padding: 0, isOpen: true };
  const input: InputEncoding = {
    name: `list${at}`,
    dtype: 'int64',
    rowShape: [1],
    encodings: [embeddedEncoding(stats)],
    lists,
  };
  return [input, maskOf(input, 'float32')];
}

function builtInEncodings(stats: FieldStats): Encoding[] {
  const { field } = stats;
  if (!stats.isCategory) {
    const numbers = numberEncodings(stats, stats.schema.width === 1);
    return stats.missingCount > 0 ? [...numbers, { ...field, method: 'gap-flag' }] : numbers;
  }
  const all = stats.vocabulary();
  if (all && all.length <= MAX_ONE_HOT) return [{ ...field, method: 'one-hot', vocabulary: all }];
  return [embeddedEncoding(stats)];
}

function embeddedEncoding(stats: FieldStats): Encoding {
  const { field } = stats;
  const vocabulary = stats.vocabulary(MIN_EMBEDDED_COUNT);
  if (vocabulary) return { ...field, method: 'lookup', vocabulary, offset: 0, tableRows: vocabulary.length + 1 };
  return { ...field, method: 'hash', salt: 0, offset: 0, buckets: BUILT_IN_BUCKETS, tableRows: BUILT_IN_BUCKETS };
}

export function fieldsOf(
  columns: readonly ColumnSchema[],
  maxCategoriesOf: (column: ColumnSchema, position: number) => number | undefined,
): FieldStats[] {
  return columns
    .flatMap((column) => Array.from({ length: column.width }, (_, element) => ({ column, element })))
    .map(({ column, element }, position) => new FieldStats(column, element, maxCategoriesOf(column, position)));
}

export function raw({ field }: FieldStats, tableRows?: number): Encoding {
  return { ...field, method: 'raw', tableRows };
}

/**
 * A number is standardised, unless that would squeeze most of its values together: then it is encoded by rank. Ranks
 * bend straight relations, which costs accuracy where they are not needed. With `mayGiveBoth`, a column in between
 * gets both encodings, if there are enough rows to learn from both.
 */
export function numberEncodings({ field, moments, sample }: FieldStats, mayGiveBoth = false): Encoding[] {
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

export function refuseCategories(columns: readonly ColumnSchema[]): void {
  const column = columns.find(({ kind }) => kind === 'category');
  if (!column) return;
  throw dataError(
    `The column ${quoted(column.name)} holds categories, but ${flagOf('preprocess')} none feeds numbers only. ` +
      `Give ${flagOf('preprocess')} auto, or name the column in ${flagOf('exclude')}.`,
  );
}
