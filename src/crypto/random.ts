import { randomFillSync } from 'node:crypto';

const DRAWS_AT_ONCE = 4096;

/** The numbers from 0 to `count` - 1, in a secret order. Every order is equally likely. */
export function secretPermutation(count: number): Int32Array {
  const order = new Int32Array(count);
  const draws = new Uint32Array(DRAWS_AT_ONCE);
  let used = draws.length;
  for (let next = 0; next < count;) {
    if (used === draws.length) {
      randomFillSync(draws);
      used = 0;
    }
    // A draw that is too large is thrown away, since reducing it would favour the small numbers.
    const place = draws[used++] >>> Math.clz32(next | 1);
    if (place > next) continue;
    order[next] = order[place];
    order[place] = next++;
  }
  return order;
}
