// The pieces of work that a party hands to its threads. Each takes from a fraction of a millisecond to about 100 ms.
// Large arguments lie in shared memory. The letters are those of docs/cryptography.md.
import { randomFillSync } from 'node:crypto';
import { COEFFICIENT_BYTES, POLYNOMIAL_BYTES, workspace } from './kernels.js';
import {
  CHUNK_ROWS,
  DEGREE,
  PACKED_BYTES,
  PACKED_POLYNOMIAL_BYTES,
  POLYNOMIAL_WORDS,
  SECRET_BATCH_BYTES,
  SECRETS_PER_BATCH,
  SECRETS_PER_BYTE,
} from './parameters.js';

/** The follower's matrix B. */
export interface BinMatrix {
  rowCount: number;
  binCounts: readonly number[];
  /** Feature after feature, the bin of each row. Each feature starts at a multiple of `strideOf(rowCount)`. */
  bins: Uint8Array;
}

/** Copying out of shared memory is seven times slower unless it starts at a whole word. */
export function strideOf(rowCount: number): number {
  return 8 * Math.ceil(rowCount / 8);
}

/** Puts a_0, or a_k for the kth block of rows, into the workspace's polynomial. */
function loadPublic(publics: Uint32Array, index: number): void {
  workspace().polynomial.words.set(publics.subarray(index * POLYNOMIAL_WORDS, (index + 1) * POLYNOMIAL_WORDS));
}

/** Puts the transform of one of the secrets into the workspace's polynomial. */
function loadSecret(secrets: Uint8Array, index: number): void {
  const { kernels, polynomial, bins } = workspace();
  const start = Math.floor(index / SECRETS_PER_BYTE) * DEGREE;
  bins.bytes.set(secrets.subarray(start, start + DEGREE));
  kernels.loadSecret(polynomial.at, bins.at, 3 ** (index % SECRETS_PER_BYTE));
  kernels.transform(polynomial.at);
}

/** Puts a batch of secrets where `dotWithSecrets` reads them. */
function loadBatch(secrets: Uint8Array, start: number): void {
  for (let run = 0; run < SECRETS_PER_BATCH / SECRETS_PER_BYTE; run++, start += DEGREE)
    workspace().bins.bytes.set(secrets.subarray(start, start + DEGREE), run * CHUNK_ROWS);
}

/** Turns a product of transforms into a ring-LWE sample. */
function untransformWithFreshErrors(at: number): void {
  const { kernels, random } = workspace();
  kernels.untransform(at);
  randomFillSync(random.bytes);
  kernels.addErrors(at, random.at);
}

/** Unpacks coefficients into the workspace's values, and returns whether all are in range. */
export function unpack(bytes: Uint8Array): boolean {
  const { kernels, values, packed } = workspace();
  packed.bytes.set(bytes);
  return kernels.unpack(values.at, packed.at, bytes.length / PACKED_BYTES) === 1;
}

/** floor(x / Δ) for each coefficient x, as a pair of residues. */
export function divideByDelta(coefficients: Uint32Array): Uint32Array {
  const { kernels, polynomial, pairs } = workspace();
  const quotients = new Uint32Array(coefficients.length / 2);
  for (let from = 0; from < coefficients.length; from += POLYNOMIAL_WORDS) {
    const part = coefficients.subarray(from, from + POLYNOMIAL_WORDS);
    polynomial.words.set(part);
    kernels.divideByDelta(pairs.at, polynomial.at, part.length / 4);
    quotients.set(pairs.words.subarray(0, part.length / 2), from / 2);
  }
  return quotients;
}

export interface HintTask {
  matrix: BinMatrix;
  publics: Uint32Array;
  /** Every r_j. */
  secrets: Uint8Array;
  /** The j of the first of `columns`. */
  firstColumn: number;
  /** At most a batch of B's columns. */
  columns: { feature: number; bin: number }[];
}

/** The follower's H_j = a_0* r_j + e_j + Σ a_k* b_jk, packed. */
export function makeHints({ matrix, publics, secrets, firstColumn, columns }: HintTask): Uint8Array {
  const { kernels, polynomial, factors, values, packed, bins } = workspace();
  const hintAt = (i: number): number => values.at + i * POLYNOMIAL_BYTES;
  const loadFactors = (index: number): void => {
    loadPublic(publics, index);
    kernels.toFactors(factors.at, polynomial.at, true);
  };
  values.words.fill(0);
  loadFactors(0);
  columns.forEach((_, i) => {
    loadSecret(secrets, firstColumn + i);
    kernels.multiplyAdd(hintAt(i), polynomial.at, factors.at, DEGREE);
  });
  for (let firstRow = 0; firstRow < matrix.rowCount; firstRow += DEGREE) {
    const rowCount = Math.min(DEGREE, matrix.rowCount - firstRow);
    loadFactors(1 + firstRow / DEGREE);
    columns.forEach(({ feature, bin }, i) => {
      const start = feature * strideOf(matrix.rowCount) + firstRow;
      bins.bytes.set(matrix.bins.subarray(start, start + rowCount));
      kernels.multiplyAddBin(hintAt(i), bins.at, rowCount, bin, factors.at);
    });
  }
  columns.forEach((_, i) => untransformWithFreshErrors(hintAt(i)));
  kernels.pack(packed.at, values.at, columns.length * DEGREE);
  return packed.bytes.slice(0, columns.length * PACKED_POLYNOMIAL_BYTES);
}

/** For each of a batch of the leader's secrets s, and each of these packed hints, floor(z_j / Δ) with z_j = H_j · s. */
export function makeMasks({ hints, batch }: { hints: Uint8Array; batch: Uint8Array }): Uint32Array[] {
  const { kernels, polynomial, values, bins } = workspace();
  const count = hints.length / PACKED_POLYNOMIAL_BYTES;
  const products = new Uint32Array(SECRETS_PER_BATCH * count * 4);
  loadBatch(batch, 0);
  for (let j = 0; j < count; j++) {
    unpack(hints.subarray(j * PACKED_POLYNOMIAL_BYTES, (j + 1) * PACKED_POLYNOMIAL_BYTES));
    kernels.dotWithSecrets(polynomial.at, values.at, bins.at);
    for (let word = 0; word < 4 * SECRETS_PER_BATCH; word++)
      products[((word >> 2) * count + j) * 4 + (word & 3)] = polynomial.words[word];
  }
  const masks = divideByDelta(products);
  return Array.from({ length: SECRETS_PER_BATCH }, (_, s) => masks.subarray(2 * s * count, 2 * (s + 1) * count));
}

export interface EncryptTask {
  publics: Uint32Array;
  /** The batch that holds this query's s, and its place there. */
  batch: Uint8Array;
  secret: number;
  pairs: Int32Array;
  groups: Uint8Array;
  group: number;
  firstRow: number;
}

/** One chunk of a query: c_k = a_k s + e_k + Δ v_k for its rows, packed. The first chunk starts with c_0. */
export function encryptChunk({ publics, batch, secret, pairs, groups, group, firstRow }: EncryptTask): Uint8Array {
  const { kernels, polynomial, factors, values, packed, bins, pairs: message } = workspace();
  const sample = (index: number): void => {
    loadPublic(publics, index);
    values.words.fill(0, 0, POLYNOMIAL_WORDS);
    kernels.multiplyAdd(values.at, polynomial.at, factors.at, DEGREE);
    untransformWithFreshErrors(values.at);
  };
  let length = 0;
  const append = (count: number): void => {
    kernels.pack(packed.at + length, values.at, count);
    length += count * PACKED_BYTES;
  };
  loadSecret(batch, secret);
  kernels.toFactors(factors.at, polynomial.at, false);
  if (firstRow === 0) {
    sample(0);
    append(DEGREE);
  }
  const end = Math.min(groups.length, firstRow + CHUNK_ROWS);
  for (let row = firstRow; row < end; row += DEGREE) {
    const count = Math.min(DEGREE, end - row);
    sample(1 + row / DEGREE);
    message.words.set(pairs.subarray(2 * row, 2 * (row + count)));
    bins.bytes.set(groups.subarray(row, row + count));
    kernels.addMessage(values.at, message.at, bins.at, group, count);
    append(count);
  }
  return packed.bytes.slice(0, length);
}

export interface SumTask {
  matrix: BinMatrix;
  secrets: Uint8Array;
  chunk: Uint8Array;
  firstRow: number;
}

/** What one chunk of a query adds to each y_j, as residues that need not be reduced. Nothing if it is out of range. */
export function sumChunk({ matrix, secrets, chunk, firstRow }: SumTask): Uint32Array | undefined {
  const { kernels, polynomial, values, bins, histograms } = workspace();
  const { binCounts } = matrix;
  if (!unpack(chunk)) return undefined;
  const sums = new Uint32Array(4 * binCounts.reduce((sum, count) => sum + count, 0));
  const headCount = firstRow === 0 ? DEGREE : 0;
  const rowCount = chunk.length / PACKED_BYTES - headCount;
  for (let first = 0, filled = 0; first < binCounts.length; first += 4) {
    const counts = binCounts.slice(first, first + 4);
    counts.forEach((_, i) => {
      const start = (first + i) * strideOf(matrix.rowCount) + firstRow;
      bins.bytes.set(matrix.bins.subarray(start, start + rowCount), i * CHUNK_ROWS);
    });
    kernels.fillHistograms(values.at + headCount * COEFFICIENT_BYTES, rowCount, bins.at);
    counts.forEach((count, i) => {
      const start = (i * histograms.words.length) / 4;
      sums.set(histograms.words.subarray(start, start + 4 * count), filled);
      filled += 4 * count;
    });
  }
  if (firstRow > 0) return sums;
  for (let start = 0, filled = 0; start < secrets.length; start += SECRET_BATCH_BYTES) {
    loadBatch(secrets, start);
    kernels.dotWithSecrets(polynomial.at, values.at, bins.at);
    for (let word = 0; word < 4 * SECRETS_PER_BATCH && filled < sums.length; word++)
      sums[filled++] += polynomial.words[word];
  }
  return sums;
}
