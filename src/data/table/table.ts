import type { Logger } from '../../core/logger.js';
import type { DateOrder } from './dates.js';
import type { Origin } from '../read/faults.js';
import type { DecimalMark } from './numbers.js';
import type { FileFormat } from '../read/row-source.js';

export { digestRows } from './digest-rows.js';
export { describeIds } from './ids.js';

export interface ReadOptions {
  /** By default `id`; in a TFRecord file `example_id`, which may be absent. */
  idColumn?: string;
  /** Lets the id column be absent. */
  idOptional?: boolean;
  /** Left out, there is no label. */
  labelColumn?: string;
  /** Lets the label column be absent. */
  labelOptional?: boolean;
  /** A true/false column that marks the validation rows. */
  validColumn?: string;
  /** The feature columns; by default all that have no other use. They stay in the file's order. */
  columns?: readonly string[];
  exclude?: readonly string[];
  categorical?: readonly string[];
  /** The order of day, month and year, such as `DD/MM/YYYY`. */
  dateFormat?: string;
  /** For repeated and empty ids: refuse them (the default), keep an id's first row, or keep every row. */
  duplicates?: 'refuse' | 'first' | 'keep';
  /** Reads exactly these feature columns, as these kinds, in place of `columns`, `exclude` and `categorical`. */
  schema?: Schema;
  logger?: Logger;
}

export interface ColumnSchema {
  name: string;
  kind: 'number' | 'date' | 'category';
  /** Values in each row: more than 1 for a list. */
  width: number;
  /** For later files that do not show it themselves. */
  decimalMark?: DecimalMark;
  dateOrder?: DateOrder;
}

/** The feature columns. */
export interface Schema {
  columns: ColumnSchema[];
}

/** Numbers, or dates as seconds since 1970. Row after row; NaN is a gap. */
export interface NumberColumn {
  values: Float32Array | Float64Array;
  /** The integers that `values` had to round, at the same indices. */
  wideIntegers?: BigInt64Array;
}

export interface CategoryColumn {
  /** Row after row, an index into `keys`. */
  codes: Int32Array;
  /** In the order in which they were met. The first is empty, and stands for a gap. */
  keys: string[];
}

export type Column = NumberColumn | CategoryColumn;

export interface Labels {
  column: string;
  /** For each row an index into the lists below, or -1 for no label. */
  codes: Int32Array;
  /** Each spelling in the file. */
  texts: string[];
  /** Its value, or NaN if it is no number. */
  numbers: number[];
}

export interface Table extends Origin {
  readonly format: FileFormat;
  /** How the file is laid out, for people. */
  readonly description: string;
  readonly rowCount: number;
  readonly idColumn: string | undefined;
  readonly ids: string[] | undefined;
  readonly schema: Schema;
  /** In the order of `schema.columns`. */
  readonly columns: Column[];
  readonly labels: Labels | undefined;
  readonly isValid?: Uint8Array;
  /** The line, row or record on which each row starts. */
  readonly places: Int32Array;
  hasLabel(row: number): boolean;
}
