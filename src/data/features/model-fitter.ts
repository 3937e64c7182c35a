// Chooses an encoding for every field, to fit the inputs of a user's model.
import { FedbridgeError } from '../../core/errors.js';
import type { TensorSpec } from '../../core/tensor.js';
import { flagOf, formatCount, quoted } from '../../core/text.js';
import { dataError } from '../read/faults.js';
import { VARYING } from '../table/inference/schema.js';
import type { ColumnSchema, Schema } from '../table/table.js';
import {
  type Encoding,
  INPUT_DTYPES,
  type InputDType,
  type InputEncoding,
  isIntegerType,
  widthOf,
} from './encoding.js';
import type { FieldStats } from './field-stats.js';
import { columnsOfInputs, fixedWidth, maskedInput, rowShapeFor, widthMismatch } from './input-columns.js';
import {
  fieldsOf,
  type InputFitter,
  MAX_VOCABULARY,
  numberEncodings,
  type PreprocessMode,
  raw,
  refuseCategories,
} from './input-fitters.js';
import { ListStats, listShapeFor, maskNameOf, maskOf } from './lists.js';

export function modelFitter(
  schema: Schema,
  mode: PreprocessMode,
  specs: readonly TensorSpec[],
  mapping: Record<string, string[]>,
  listPadding?: number,
): InputFitter {
  const masks = new Map(specs.map((spec) => [maskedInput(spec, specs, schema, mapping), spec]));
  const filled = specs.filter((spec) => !maskedInput(spec, specs, schema, mapping));
  const inputs = columnsOfInputs(schema, filled, mapping).map((columns, i) => {
    const [spec, mask] = [filled[i], masks.get(filled[i])];
    const takesLists = mask !== undefined || columns.some(({ width }) => width === VARYING);
    return takesLists ? new ListInput(spec, columns, mode, mask, listPadding) : new ModelInput(spec, columns, mode);
  });
  return {
    fields: mode === 'none' ? [] : inputs.flatMap(({ fields }) => fields),
    inputs() {
      const encoded = inputs.map((input) => input.encoding());
      shareTables(encoded.flatMap(({ encodings }) => encodings));
      return encoded.flatMap((input, i) => {
        const mask = masks.get(filled[i]);
        return mask ? [input, maskOf(input, checkedType(mask))] : input;
      });
    },
  };
}

/** An input that takes a padded list from each of its columns. */
class ListInput {
  readonly fields: ListStats[];
  private readonly rowShape: number[];
  private readonly tableRows: (number | undefined)[];

  constructor(
    private readonly spec: TensorSpec,
    columns: ColumnSchema[],
    private readonly mode: PreprocessMode,
    mask: TensorSpec | undefined,
    private readonly padding?: number,
  ) {
    if (!isIntegerType(checkedType(spec)) || (!mask && padding === undefined)) {
      const { name } = columns.find(({ width }) => width === VARYING) ?? columns[0];
      throw dataError(
        `The column ${quoted(name)} holds lists of varying length. To take them, the model's input ${quoted(spec.name)} must be ` +
          `of integers, with a second input ${quoted(maskNameOf(spec.name))} of its shape, or with ${flagOf('listPadding')}. ` +
          `Otherwise name the column in ${flagOf('exclude')}.`,
      );
    }
    if (mode === 'none') refuseCategories(columns);
    this.rowShape = listShapeFor(spec, columns);
    this.tableRows = columns.map((_, i) => tableRowsAt(spec, i * (this.rowShape.at(-1) ?? 1)));
    this.fields = columns.map((column, i) => new ListStats(column, maxCategoriesFor(column, this.tableRows[i])));
  }

  encoding(): InputEncoding {
    const { spec, rowShape, padding = 0 } = this;
    const encodings = this.fields.map((stats, i) =>
      (this.mode === 'none' ? raw : integerEncoding)(stats, this.tableRows[i]),
    );
    const lists = { padding, isOpen: spec.shape.at(-1) === null };
    return { name: spec.name, dtype: checkedType(spec), rowShape, encodings, lists };
  }
}

/** The size of the embedding table that this position looks up. An input of open width gives one for all. */
function tableRowsAt({ tableRows, dtype }: TensorSpec, position: number): number | undefined {
  const rows = dtype.startsWith('int') ? (tableRows?.[position] ?? tableRows?.at(-1)) : undefined;
  return rows !== undefined && Number.isFinite(rows) && rows > 0 ? rows : undefined;
}

function maxCategoriesFor({ kind }: ColumnSchema, tableRows: number | undefined): number | undefined {
  if (tableRows !== undefined) return Math.min(tableRows, MAX_VOCABULARY);
  return kind === 'category' ? MAX_VOCABULARY : undefined;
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
    this.fields = fieldsOf(columns, (column, position) => maxCategoriesFor(column, tableRowsAt(spec, position)));
    const width = this.fields.length;
    const mayWiden = !isIntegerType(this.dtype) && this.fields.some(({ isCategory }) => isCategory);
    const mayFit = mayWiden ? width <= (fixedWidth(spec) ?? width) : rowShapeFor(spec, width);
    if (!mayFit) throw widthMismatch(spec, columns, mayWiden ? `at least ${width}` : String(width));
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
    if (this.mode === 'none') return [fields.map((stats, i) => raw(stats, tableRowsAt(this.spec, i)))];
    if (isIntegerType(this.dtype)) return [fields.map((stats, i) => integerEncoding(stats, tableRowsAt(this.spec, i)))];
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

function wholeVocabulary(stats: FieldStats): string[] {
  const vocabulary = stats.vocabulary();
  if (vocabulary) return vocabulary;
  throw dataError(
    `The column ${quoted(stats.field.column)} has more than ${formatCount(MAX_VOCABULARY)} categories. ` +
      `Map it to an input that looks up embeddings with ${flagOf('input')}, or name it in ${flagOf('exclude')}.`,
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
