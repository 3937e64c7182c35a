import type { FloatTensor } from '../../../core/tensor.js';
import { growToHold, instantiateWasm, type WasmMemory } from '../../../core/wasm.js';

/** Gradients are copied to the kernel about this many at a time, so that its memory stays small and in the cache. */
const PART_LENGTH = 2 ** 14;

/** The exports of `row-sums.as.ts`, which explains their arguments. */
interface Kernel {
  memory: WasmMemory;
  addPositiveRows(gradients: number, rowCount: number, width: number, labels: number, direction: number): void;
  addProducts(gradients: number, rowCount: number, width: number, direction: number, sums: number): void;
}

export interface RowSums {
  /** For each sent row: its squared norm, and then its product with the direction. Valid until the next call. */
  sums: Float64Array;
  /** The direction is the sum of the clean rows whose label is positive, which points where their mean does. */
  directionNorm: number;
}

let shared: Kernel | undefined;

/** The arithmetic of the leak meter. A row runs across all the tensors, and there is at least one row. */
export function rowSums(clean: FloatTensor[], sent: FloatTensor[], isPositive: Float32Array): RowSums {
  const kernel = (shared ??= instantiateWasm<Kernel>('dist/methods/network/privacy/row-sums.wasm'));
  const { memory } = kernel;
  const rowCount = isPositive.length;
  const rowWidth = clean.reduce((sum, { data }) => sum + data.length / rowCount, 0);
  // The memory holds the sums, the direction, the labels and a part of the gradients, in that order.
  const directionAt = 16 * rowCount;
  const labelsAt = directionAt + 8 * rowWidth;
  const partAt = labelsAt + 4 * rowCount;
  growToHold(memory, partAt + 4 * (PART_LENGTH + rowWidth));
  const floats = new Float32Array(memory.buffer).fill(0, 0, labelsAt / 4);
  floats.set(isPositive, labelsAt / 4);

  function inParts(tensors: FloatTensor[], add: (row: number, rows: number, width: number, at: number) => void): void {
    let at = directionAt;
    for (const { data } of tensors) {
      const width = data.length / rowCount;
      const step = Math.ceil(PART_LENGTH / width);
      for (let row = 0; row < rowCount; row += step) {
        const rows = Math.min(step, rowCount - row);
        floats.set(data.subarray(row * width, (row + rows) * width), partAt / 4);
        add(row, rows, width, at);
      }
      at += 8 * width;
    }
  }

  inParts(clean, (row, rows, width, at) => kernel.addPositiveRows(partAt, rows, width, labelsAt + 4 * row, at));
  inParts(sent, (row, rows, width, at) => kernel.addProducts(partAt, rows, width, at, 16 * row));
  const sums = new Float64Array(floats.buffer, 0, labelsAt / 8);
  let squares = 0;
  for (let i = 2 * rowCount; i < sums.length; i++) squares += sums[i] * sums[i];
  return { sums: sums.subarray(0, 2 * rowCount), directionNorm: Math.sqrt(squares) };
}
