// A party's data in memory: the ids, the labels, and one typed array for each feature column.
//
// readTable() builds a table in three steps. select-columns.ts gives each column of the file its use, inference/
// decides whether a feature holds numbers, dates or categories, and table-builder.ts parses the cells (values/) into
// arrays (storage/). source.ts puts a file and a directory of blocks behind one interface.
import type { Logger } from '../../core/logger.js';
import type { RowIds } from '../ids/row-ids.js';
import type { FileFormat } from '../read/row-source.js';
import type { Origin } from '../read/faults.js';
import type { Schema } from './inference/schema.js';
import type { Column } from './storage/column.js';
import type { DecimalMark } from './values/numbers.js';

export type { ColumnSchema, Schema } from './inference/schema.js';
export type { CategoryColumn, Column, NumberColumn } from './storage/column.js';

export interface ReadOptions {
  /** By default `id`; in a TFRecord file `example_id`, which may be absent. Several are separated by commas. */
  idColumn?: string;
  /** How ids are compared, such as `email` or `phone:GB`. By default `exact`. */
  idFormat?: string;
  /** Lets the id column be absent. */
  idOptional?: boolean;
  /** Left out, there is no label. */
  labelColumn?: string;
  /** Lets the label column be absent. */
  labelOptional?: boolean;
  /** A true/false column that marks the validation rows. */
  validColumn?: string;
  /** The same for the test rows. */
  testColumn?: string;
  /** A column of numbers that says how much each row counts. */
  weightColumn?: string;
  /** Lets the weight column be absent, and makes a missing or negative weight count as 0. */
  weightOptional?: boolean;
  /**
   * The feature columns, which stay in the file's order; by default all that have no other use. Give `[]` to read only
   * the ids, which is quicker.
   */
  columns?: readonly string[];
  exclude?: readonly string[];
  categorical?: readonly string[];
  /** Wildcards for the columns whose lists vary in length, even if this file does not show it. */
  lists?: readonly string[];
  /** The order of day, month and year, such as `DD/MM/YYYY`. */
  dateFormat?: string;
  /** Settles numbers such as `1,250` and `1.250`. */
  decimalMark?: DecimalMark;
  /** More spellings of a missing value. */
  missing?: readonly string[];
  /** Of a text file, such as `gbk`. */
  encoding?: string;
  /** Of a workbook; by default the first that has the id or the label column. */
  sheet?: string;
  /** Reads a directory as one table in parts, and not as blocks. */
  oneTable?: boolean;
  /** Columns to carry along as their original text, whatever other use they have. */
  keep?: readonly string[];
  /** For repeated and empty ids: refuse them (the default), keep an id's first row, or keep every row. */
  duplicates?: 'refuse' | 'first' | 'keep';
  /** Reads exactly these feature columns, as these kinds, in place of `columns`, `exclude` and `categorical`. */
  schema?: Schema;
  /** With a schema: throws at any value that does not fit its formats, in place of inferring others from the rows. */
  keepsFormats?: boolean;
  /** By default MAX_ROWS. */
  maxRows?: number;
  logger?: Logger;
  signal?: AbortSignal;
}

export interface Labels {
  column: string;
  /** For each row an index into the lists below, or -1 for no label. */
  codes: Int32Array;
  /** Each spelling in the file. */
  texts: string[];
  /** Its value, or NaN if it is no number. */
  numbers: number[];
  /** The same with all their digits, where `numbers` has rounded them to float32. */
  unrounded: number[];
}

export interface Table extends Origin {
  readonly format: FileFormat;
  /** How the file is laid out, for people. */
  readonly description: string;
  readonly rowCount: number;
  /** Several are separated by commas. */
  readonly idColumn: string | undefined;
  readonly ids: RowIds | undefined;
  readonly schema: Schema;
  /** In the order of `schema.columns`. */
  readonly columns: Column[];
  readonly labels: Labels | undefined;
  readonly isValid?: Uint8Array;
  readonly isTest?: Uint8Array;
  readonly weights?: Float32Array;
  /** For each column of `ReadOptions.keep`, its name in the file and the text of each row. */
  readonly kept: { name: string; texts: string[] }[];
  /** The line, row or record on which each row starts. */
  readonly places: Int32Array;
  hasLabel(row: number): boolean;
}
