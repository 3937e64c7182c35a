// The work on one page of ids, or on one bucket, which runs in worker threads. A pool of threads serves one run only.
import { randomFillSync } from 'node:crypto';
import { BLOCK_BYTES } from '../../crypto/aes.js';
import { OprfReceiver, OprfSender, type ReceiverKeys, type SenderKeys, TAG_BYTES } from '../../crypto/ot/oprf.js';
import { secretPermutation } from '../../crypto/random.js';
import type { IdPage } from '../../data/ids/packed-ids.js';
import { RecordIndex, wordsOf } from '../shared/record-index.js';
import { PADDING } from '../shared/session.js';
import { addItems, type Buckets, distinctItems, itemsOf } from './buckets.js';
import { binsOf, EMPTY, placeItems } from './cuckoo.js';
import { BINS_PER_ITEM } from './parameters.js';

/** The shared memory for a bucket that is under way. */
export interface Slot {
  /** What the follower sends: 60 bytes for each bin. */
  corrections: Uint8Array;
  /** What the leader sends: three tags for each place. */
  leaderTags: Uint8Array;
  /** On the follower, the tag of each bin, and the item in it. */
  binTags: Uint8Array;
  table: Int32Array;
}

export interface BucketTask {
  buckets: Buckets;
  bucket: number;
  slot: Slot;
}

let receiver: OprfReceiver | undefined;
let sender: OprfSender | undefined;

export function addPage(task: { buckets: Buckets; page: IdPage; firstRow: number; context: Uint8Array }): void {
  addItems(task.buckets, itemsOf(task.page, task.context), task.firstRow);
}

/** A list of items in which each entry of `order` that names one of `items` gives that item, and any other a random one. */
function arranged(items: Uint8Array, order: Int32Array): Uint8Array {
  const list = randomFillSync(new Uint8Array(order.length * BLOCK_BYTES));
  const [from, to] = [wordsOf(items), wordsOf(list)];
  for (let i = 0; i < order.length; i++) {
    const item = order[i];
    if (item !== EMPTY && 4 * item < from.length) for (let k = 0; k < 4; k++) to[4 * i + k] = from[4 * item + k];
  }
  return list;
}

/** The follower puts its items in a cuckoo table, and chooses the item in each bin. */
export function chooseBins({ buckets, bucket, slot, keys }: BucketTask & { keys: ReceiverKeys }): void {
  const { table } = slot;
  const items = distinctItems(buckets, bucket);
  placeItems(binsOf(items, table.length), table);
  receiver ??= new OprfReceiver(keys, table.length);
  receiver.choose(bucket, arranged(items, table), slot.corrections, slot.binTags);
}

/** The leader pads and shuffles its bucket, and gives the tag of each item in each of its bins. */
export function tagPlaces({ buckets, bucket, slot, keys }: BucketTask & { keys: SenderKeys }): void {
  const { capacity, sizes, rows } = buckets;
  const order = secretPermutation(capacity);
  const items = arranged(distinctItems(buckets, bucket), order);
  const oldRows = rows.slice(bucket * capacity, bucket * capacity + sizes[bucket]);
  for (let i = 0; i < capacity; i++)
    rows[bucket * capacity + i] = order[i] < oldRows.length ? oldRows[order[i]] : PADDING;
  sender ??= new OprfSender(keys, slot.table.length, BINS_PER_ITEM);
  sender.evaluate(bucket, slot.corrections, items, binsOf(items, slot.table.length), slot.leaderTags);
}

/** The follower looks for the leader's tags among its own. Gives its row, then the leader's place, for each match. */
export function findMatches({ buckets, bucket, slot }: BucketTask): Int32Array {
  const { table } = slot;
  const index = new RecordIndex(slot.binTags, TAG_BYTES);
  for (let bin = 0; bin < table.length; bin++) if (table[bin] !== EMPTY) index.add(bin);

  const leaderTags = wordsOf(slot.leaderTags);
  const tagCount = slot.leaderTags.length / TAG_BYTES;
  const third = table.length / BINS_PER_ITEM;
  const matches = new Int32Array(2 * tagCount);
  let length = 0;
  for (let i = 0; i < tagCount; i++) {
    const bin = index.find(leaderTags, i);
    if (bin < 0 || Math.floor(bin / third) !== i % BINS_PER_ITEM) continue;
    matches[length++] = buckets.rows[bucket * buckets.capacity + table[bin]];
    // Only the place is kept. Which of its tags matched depends on the follower's other ids.
    matches[length++] = Math.floor((bucket * tagCount + i) / BINS_PER_ITEM);
  }
  return matches.slice(0, length);
}
