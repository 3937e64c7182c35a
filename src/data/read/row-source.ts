// Reading turns a file into rows of raw cells. bytes.ts and decode-text.ts give its content, formats/ splits that into
// rows, and blocks.ts lists the files of a directory. What the cells mean is decided in table/.
import type { Origin } from './faults.js';

export type Scalar = string | number | bigint | null;
export type Cell = Scalar | Scalar[] | PackedFloats;
export type FileFormat = 'csv' | 'xlsx' | 'json' | 'parquet' | 'tfrecord';

/**
 * A list of little-endian float32 values, left where it lies in the file's bytes until a column copies it. Each is below
 * 2^24 in size, and none is NaN or -0, so a column can take the bytes as they are.
 */
export class PackedFloats {
  readonly length: number;

  constructor(readonly bytes: Uint8Array) {
    this.length = bytes.length / 4;
  }

  toArray(): number[] {
    const view = new DataView(this.bytes.buffer, this.bytes.byteOffset);
    const floats = new Array<number>(this.length);
    for (let i = 0; i < floats.length; i++) floats[i] = view.getFloat32(4 * i, true);
    return floats;
  }

  /** As an array's, so that the text of a cell does not depend on how it is held. */
  toString(): string {
    return this.toArray().join();
  }
}

export interface Batch {
  rows: Cell[][];
  /** The line, row or record on which each row starts, from 1. */
  places: number[];
}

export interface EncodingOptions {
  /** Any name that iconv-lite knows. A byte-order mark overrules it. */
  encoding?: string;
  /** Takes the place of Windows-1252 for text that is not UTF-8. */
  fallbackEncoding?: string;
}

export interface OpenOptions extends EncodingOptions {
  /** The id, label and validation columns, by which a header is found. */
  keyNames: readonly string[];
  /** The feature columns, once training or a first block has settled them. */
  features?: readonly { name: string; kind: string; unit?: string }[];
  sheet?: string;
  /** Ends the wait for a pipe. */
  signal?: AbortSignal;
}

/** The rows of a file of any format, before their cells are given a meaning. */
export interface RowSource extends Origin {
  readonly format: FileFormat;
  /** Empty for a column that has no name. */
  readonly names: readonly string[];
  readonly headerLine?: number;
  /** Only sizes the arrays. */
  readonly rowEstimate: number;
  /** Reads from the start, each time. Columns that are not wanted, and rows past `maxRows`, may be left out. */
  batches(wantedColumns: readonly number[], maxRows: number): AsyncIterable<Batch> | Iterable<Batch>;
  /** How the file is laid out, for people. Like the warnings, it is complete once the rows have been read. */
  describe(): string;
  warnings?(): string[];
  /** Throws if a file has changed since it was opened. */
  checkUnchanged?(): Promise<void>;
  /** Gives the file's memory back at once. No rows can be read afterwards. */
  free?(): void;
}
