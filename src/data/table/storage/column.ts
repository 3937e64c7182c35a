// How a feature column is held in memory.

interface Stored {
  /** For lists of varying length: where each row's values start, and then where the last row's end. */
  starts?: Int32Array;
}

/** Numbers, or dates as seconds since 1970. Row after row; NaN is a missing value. */
export interface NumberColumn extends Stored {
  values: Float32Array | Float64Array;
  hasMissing: boolean;
  /** The integers that `values` had to round, at the same indices. */
  wideIntegers?: BigInt64Array;
}

export interface CategoryColumn extends Stored {
  /** Row after row, an index into `keys`. */
  codes: Int32Array;
  /** In the order in which they were met. The first is empty, and stands for a missing value. */
  keys: string[];
}

export type Column = NumberColumn | CategoryColumn;

type Growable = Float32Array | Float64Array | Int32Array | Uint8Array | BigInt64Array;

/** The array itself if it has room for `length` entries, or else a larger copy. Untouched room costs no memory. */
export function withRoom<List extends Growable>(list: List, length: number): List {
  if (length <= list.length) return list;
  const Kind = list.constructor as new (length: number) => List;
  const larger = new Kind(Math.max(length, list.length * 2));
  new Uint8Array(larger.buffer).set(new Uint8Array(list.buffer, list.byteOffset, list.byteLength));
  return larger;
}
