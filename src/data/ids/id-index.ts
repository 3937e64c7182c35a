import { freeArrays } from '../../core/tensor.js';
import { hashText } from '../read/cells.js';
import type { PackedIds } from './packed-ids.js';

const MAX_LOAD = 0.75;
/** An estimate may be far off, so only this much is reserved on its word. */
const MAX_RESERVED_IDS = 12_000_000;

const hashOf = (id: string): number => hashText(id, 0) | 0;

/** Finds the row of an id. Unlike a Map, it holds no strings, and takes more than 16 million ids. */
export class IdIndex {
  /** Open addressing. A slot is two words: an id's hash, and its row plus one, or 0 while the slot is free. */
  private slots: Int32Array;
  private count = 0;
  /** What `prefetch` has read. It is kept only so that the compiler cannot drop the reads. */
  prefetched = 0;

  constructor(
    private readonly ids: PackedIds,
    expectedCount = 0,
  ) {
    const slotCount = Math.max(16, Math.min(expectedCount, MAX_RESERVED_IDS) / MAX_LOAD);
    this.slots = new Int32Array(2 * 2 ** Math.ceil(Math.log2(slotCount)));
  }

  /** An index of all the rows. A repeated id is found at its last. */
  static of(ids: PackedIds): IdIndex {
    const index = new IdIndex(ids, ids.length);
    for (let row = ids.length - 1; row >= 0; row--) index.add(ids.at(row), row);
    return index;
  }

  /**
   * The hashes of ids that are about to be added. Their slots are read in one tight loop, in which the processor can
   * wait for many cache misses at once.
   */
  prefetch(ids: readonly string[]): Int32Array {
    const { slots } = this;
    const hashes = new Int32Array(ids.length);
    for (let i = 0; i < ids.length; i++) hashes[i] = hashOf(ids[i]);
    let bits = 0;
    for (let i = 0; i < ids.length; i++) bits |= slots[(hashes[i] << 1) & (slots.length - 1)];
    this.prefetched = bits;
    return hashes;
  }

  /** Records the row of a new id. For a known id it changes nothing, and returns the row that it has. */
  add(id: string, row: number, hash = hashOf(id)): number | undefined {
    if (2 * this.count >= MAX_LOAD * this.slots.length) this.grow();
    const at = this.find(id, hash);
    if (this.slots[at + 1] !== 0) return this.slots[at + 1] - 1;
    this.slots[at] = hash;
    this.slots[at + 1] = row + 1;
    this.count++;
    return undefined;
  }

  get(id: string): number | undefined {
    const entry = this.slots[this.find(id, hashOf(id)) + 1];
    return entry === 0 ? undefined : entry - 1;
  }

  has(id: string): boolean {
    return this.get(id) !== undefined;
  }

  /** Gives the memory back at once. The index must not be used afterwards. */
  free(): void {
    freeArrays([this.slots]);
  }

  private find(id: string, hash: number): number {
    const { slots } = this;
    const mask = slots.length - 1;
    let at = (hash << 1) & mask;
    while (slots[at + 1] !== 0 && (slots[at] !== hash || this.ids.at(slots[at + 1] - 1) !== id)) at = (at + 2) & mask;
    return at;
  }

  private grow(): void {
    const old = this.slots;
    const slots = new Int32Array(2 * old.length);
    const mask = slots.length - 1;
    for (let from = 0; from < old.length; from += 2) {
      if (old[from + 1] === 0) continue;
      let at = (old[from] << 1) & mask;
      while (slots[at + 1] !== 0) at = (at + 2) & mask;
      slots[at] = old[from];
      slots[at + 1] = old[from + 1];
    }
    this.free();
    this.slots = slots;
  }
}
