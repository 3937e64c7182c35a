import { setImmediate } from 'node:timers/promises';
import type { NumericArray } from '../../core/tensor.js';

/** A few tens of milliseconds of copying or updating; a whole number of vectors. */
const SLICE_LENGTH = 2 ** 21;

let lengthSincePause = 0;

/**
 * Does work on the main thread piece by piece, and lets heartbeats through once enough of it has been done. Returns a
 * promise only if it pauses.
 */
export function inSlices(
  length: number,
  work: (start: number, end: number) => void,
  from = 0,
): Promise<void> | undefined {
  for (let start = from; start < length; start += SLICE_LENGTH) {
    const end = Math.min(length, start + SLICE_LENGTH);
    work(start, end);
    lengthSincePause += end - start;
    if (lengthSincePause < SLICE_LENGTH) continue;
    lengthSincePause = 0;
    return setImmediate().then(() => inSlices(length, work, end));
  }
  return undefined;
}

/** The arrays are of one type. */
export function copyInSlices(from: NumericArray, to: NumericArray, at = 0): Promise<void> | undefined {
  return inSlices(from.length, (start, end) => {
    const slice = end - start === from.length ? from : from.subarray(start, end);
    (to as Float32Array).set(slice as Float32Array, at + start);
  });
}
