import { createCipheriv } from 'node:crypto';
import { arrayOf } from '../../../core/tensor.js';

const ZEROS = new Uint8Array(8192);

/** Standard normal numbers that follow from a 32-byte key, and cannot be predicted without it. */
export function gaussians(key: Uint8Array, count: number): Float32Array {
  const keystream = createCipheriv('aes-256-ctr', key, ZEROS.subarray(0, 16));
  const values = new Float32Array(count + 1); // They come in pairs.
  let filled = 0;
  while (filled < count) {
    const words = arrayOf('int32', keystream.update(ZEROS)) as Int32Array;
    // Marsaglia's polar method: a point drawn evenly from the unit disc gives two independent normals.
    for (let i = 0; i < words.length && filled < count; i += 2) {
      const x = (words[i] + 0.5) / 2 ** 31;
      const y = (words[i + 1] + 0.5) / 2 ** 31;
      const squaredRadius = x * x + y * y;
      if (squaredRadius >= 1) continue;
      const scale = Math.sqrt((-2 * Math.log(squaredRadius)) / squaredRadius);
      values[filled++] = x * scale;
      values[filled++] = y * scale;
    }
  }
  return values.subarray(0, count);
}
