// One party's items, sorted into buckets, in memory that all threads share. An id's item is its digest, encrypted
// under a key that both parties know and that is fresh in each run. The item's first word picks its bucket.
import { deriveSeed } from '../../core/random.js';
import { BLOCK_BYTES, blockCipher } from '../../crypto/aes.js';
import { digestAll } from '../../crypto/ot/digests.js';
import type { IdPage } from '../../data/ids/packed-ids.js';
import { RecordIndex, wordsOf } from '../shared/record-index.js';
import { scaled } from './cuckoo.js';

/** Bucket b has the `capacity` places from b * capacity, of which it uses the first `sizes[b]`. */
export interface Buckets {
  capacity: number;
  sizes: Int32Array;
  /** 16 bytes at each place. */
  items: Uint8Array;
  /** The row of the item at each place. */
  rows: Int32Array;
}

export const sharedBytes = (length: number): Uint8Array => new Uint8Array(new SharedArrayBuffer(length));
export const sharedWords = (length: number): Int32Array => wordsOf(sharedBytes(4 * length));

export function emptyBuckets(bucketCount: number, capacity: number): Buckets {
  const places = bucketCount * capacity;
  return {
    capacity,
    sizes: sharedWords(bucketCount),
    items: sharedBytes(places * BLOCK_BYTES),
    rows: sharedWords(places),
  };
}

/** Four words for each id. */
export function itemsOf({ bytes, offsets }: IdPage, context: Uint8Array): Int32Array {
  const encrypt = blockCipher(deriveSeed('fedbridge psi v2 item', context).subarray(0, BLOCK_BYTES));
  return wordsOf(encrypt(digestAll(bytes, offsets)));
}

/** Several threads may add at once. */
export function addItems({ capacity, sizes, items, rows }: Buckets, added: Int32Array, firstRow: number): void {
  const count = added.length / 4;
  const next = new Int32Array(sizes.length);
  for (let i = 0; i < count; i++) next[scaled(added[4 * i], sizes.length)]++;
  for (let bucket = 0; bucket < sizes.length; bucket++) {
    const first = Atomics.add(sizes, bucket, next[bucket]);
    // Growing the bucket would show the peer how full it is, and dropping an id would give a wrong result.
    if (first + next[bucket] > capacity)
      throw new Error('The ids did not fit their buckets, by a rare chance. Run it again.');
    next[bucket] = bucket * capacity + first;
  }
  const words = wordsOf(items);
  for (let i = 0; i < count; i++) {
    const place = next[scaled(added[4 * i], sizes.length)]++;
    rows[place] = firstRow + i;
    for (let k = 0; k < 4; k++) words[4 * place + k] = added[4 * i + k];
  }
}

/** The items of one bucket. Equal ones are refused, since the peer would see their equal tags. */
export function distinctItems({ capacity, sizes, items }: Buckets, bucket: number): Uint8Array {
  const own = items.subarray(bucket * capacity * BLOCK_BYTES, (bucket * capacity + sizes[bucket]) * BLOCK_BYTES);
  const index = new RecordIndex(own, BLOCK_BYTES);
  for (let i = 0; i < sizes[bucket]; i++) if (!index.add(i)) throw new Error('The list of ids holds an id twice.');
  return own;
}
