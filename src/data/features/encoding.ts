import type { Schema } from '../table/table.js';

/** Where one value of a row comes from. */
export interface Field {
  column: string;
  /** Its position in the column's list; 0 for a single value. */
  element: number;
}

/** How a field becomes one or more entries of an input. In a vocabulary the empty string stands for a gap. */
export type Method =
  /** The number as it is, which must be a row of the table if it looks one up. */
  | { method: 'raw'; tableRows?: number }
  /** Standardised, with its tails drawn in; a gap becomes 0. */
  | { method: 'scale'; center: number; scale: number }
  /** 1 for a gap, otherwise 0. */
  | { method: 'gap-flag' }
  /** An entry for each category; all are 0 for an unseen one. */
  | { method: 'one-hot'; vocabulary: string[] }
  /** The categories at even steps between -1 and 1; 0 for an unseen one. */
  | { method: 'ordinal'; vocabulary: string[] }
  /** `(offset + n) % tableRows` for the nth category, from 1; n is 0 for an unseen one. */
  | { method: 'lookup'; vocabulary: string[]; offset: number; tableRows: number }
  /** `offset + hash % buckets`. */
  | { method: 'hash'; salt: number; offset: number; buckets: number; tableRows: number };

export type Encoding = Field & Method;

export const INPUT_DTYPES = ['float32', 'float64', 'int32', 'int64'] as const;
export type InputDType = (typeof INPUT_DTYPES)[number];

export interface InputEncoding {
  name: string;
  dtype: InputDType;
  /** The shape of one row. */
  rowShape: number[];
  encodings: Encoding[];
}

/** How columns become inputs. Plain JSON. */
export interface Preprocess {
  formatVersion: number;
  schema: Schema;
  inputs: InputEncoding[];
}

export function isIntegerType(dtype: InputDType): boolean {
  return dtype === 'int32' || dtype === 'int64';
}

export function widthOf(encodings: readonly Encoding[]): number {
  return encodings.reduce((sum, encoding) => sum + (encoding.method === 'one-hot' ? encoding.vocabulary.length : 1), 0);
}
