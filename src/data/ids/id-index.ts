import { freeArrays } from '../../core/tensor.js';
import { hashText } from '../read/cells.js';
import type { PackedIds } from './packed-ids.js';

const MAX_LOAD = 0.75;

/** Finds the row of an id. Unlike a Map, it holds no strings, and takes more than 16 million ids. */
export class IdIndex {
  /** Open addressing. A slot is two words: an id's hash, and its row plus one, or 0 while the slot is free. */
  private slots = new Int32Array(32);
  private count = 0;

  constructor(private readonly ids: PackedIds) {}

  /** An index of all the rows. A repeated id is found at its last. */
  static of(ids: PackedIds): IdIndex {
    const index = new IdIndex(ids);
    for (let row = ids.length - 1; row >= 0; row--) index.add(ids.at(row), row);
    return index;
  }

  /** Records the row of a new id. For a known id it changes nothing, and returns the row that it has. */
  add(id: string, row: number): number | undefined {
    if (2 * this.count >= MAX_LOAD * this.slots.length) this.grow();
    const hash = hashText(id, 0) | 0;
    const at = this.find(id, hash);
    if (this.slots[at + 1] !== 0) return this.slots[at + 1] - 1;
    this.slots[at] = hash;
    this.slots[at + 1] = row + 1;
    this.count++;
    return undefined;
  }

  get(id: string): number | undefined {
    const entry = this.slots[this.find(id, hashText(id, 0) | 0) + 1];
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
