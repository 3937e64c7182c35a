import { createHash } from 'node:crypto';
import { arrayOf, bytesOf, bytesPerElement, elementCount, type NumericArray, type Tensors } from '../../core/tensor.js';
import type { InputEncoding } from './encoding.js';

export interface EncodedInput {
  input: InputEncoding;
  /** Row after row. */
  values: NumericArray;
}

/** From this width on, a block copy of a row beats a loop over it. */
const BLOCK_COPY_WORDS = 48;
const CACHE_LINE_WORDS = 16;
const MAX_HASHED_BYTES = 2 ** 30;

/** Rows in the form that a model takes. */
export class Features {
  private readonly inputs: { input: InputEncoding; words: Int32Array; rowWords: number }[];

  constructor(
    readonly rowCount: number,
    encoded: readonly EncodedInput[],
  ) {
    // Seen as 32-bit words, every dtype is copied by the same quick loop.
    this.inputs = encoded.map(({ input, values }) => ({
      input,
      words: new Int32Array(values.buffer, values.byteOffset, values.byteLength / 4),
      rowWords: (elementCount(input.rowShape) * bytesPerElement(input.dtype)) / 4,
    }));
  }

  /** A batch, in fresh arrays. The indices count the rows that were encoded. */
  gather(indices: Int32Array): Tensors {
    const tensors: Tensors = {};
    for (const { input, words, rowWords } of this.inputs) {
      const { name, dtype, rowShape } = input;
      const data = arrayOf(dtype, bytesOf(copyRows(words, rowWords, indices)));
      tensors[name] = { dtype, shape: [indices.length, ...rowShape], data };
    }
    return tensors;
  }

  digest(): Uint8Array {
    const hash = createHash('sha256');
    for (const { input, words } of this.inputs) {
      hash.update(JSON.stringify([input.dtype, this.rowCount, input.rowShape]));
      const step = MAX_HASHED_BYTES / 4;
      for (let start = 0; start < words.length; start += step) hash.update(words.subarray(start, start + step));
    }
    return hash.digest();
  }
}

/** Whether there are rows, and each follows the one before it. */
export function isRun(rows: Int32Array): boolean {
  for (let i = 1; i < rows.length; i++) if (rows[i] !== rows[0] + i) return false;
  return rows.length > 0;
}

function copyRows(words: Int32Array, rowWords: number, indices: Int32Array): Int32Array {
  if (isRun(indices)) return words.slice(indices[0] * rowWords, (indices[0] + indices.length) * rowWords);
  const batch = new Int32Array(indices.length * rowWords);
  if (rowWords >= BLOCK_COPY_WORDS) {
    indices.forEach((row, at) => batch.set(words.subarray(row * rowWords, (row + 1) * rowWords), at * rowWords));
  } else {
    // Touching every cache line in a short loop first lets the processor wait for many misses at once.
    touchRows(words, rowWords, indices, batch);
    copyWords(words, rowWords, indices, batch);
  }
  return batch;
}

function touchRows(words: Int32Array, rowWords: number, indices: Int32Array, batch: Int32Array): void {
  for (let i = 0; i < indices.length; i++) {
    const from = indices[i] * rowWords;
    for (let k = 0; k < rowWords; k += CACHE_LINE_WORDS) batch[i] = words[from + k];
    batch[i] = words[from + rowWords - 1];
  }
}

/** Four words a turn, since the loop's own checks cost as much as a copy. */
function copyWords(words: Int32Array, rowWords: number, indices: Int32Array, batch: Int32Array): void {
  for (let i = 0, to = 0; i < indices.length; i++) {
    let from = indices[i] * rowWords;
    const end = to + rowWords;
    for (; to + 4 <= end; to += 4, from += 4) {
      batch[to] = words[from];
      batch[to + 1] = words[from + 1];
      batch[to + 2] = words[from + 2];
      batch[to + 3] = words[from + 3];
    }
    while (to < end) batch[to++] = words[from++];
  }
}
