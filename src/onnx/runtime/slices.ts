import { setImmediate } from 'node:timers/promises';
import { bytesOf, type NumericArray } from '../../core/tensor.js';

/** A few tens of milliseconds of copying or updating; a whole number of vectors. */
const SLICE_LENGTH = 2 ** 21;

let lengthSincePause = 0;

/** Does work on the main thread piece by piece, and lets heartbeats through once enough of it has been done. */
export async function inSlices(length: number, work: (start: number, end: number) => void): Promise<void> {
  for (let start = 0; start < length; start += SLICE_LENGTH) {
    const end = Math.min(length, start + SLICE_LENGTH);
    work(start, end);
    lengthSincePause += end - start;
    if (lengthSincePause < SLICE_LENGTH) continue;
    lengthSincePause = 0;
    await setImmediate();
  }
}

export function copyInSlices(from: NumericArray, to: NumericArray): Promise<void> {
  return inSlices(from.length, (start, end) => bytesOf(to.subarray(start)).set(bytesOf(from.subarray(start, end))));
}
