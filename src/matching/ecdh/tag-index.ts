/** A ristretto255 point, encoded. */
export const POINT_BYTES = 32;
/** A tag is the hash of a point under both keys. The chance of any false match is under 2^-79 for the longest lists. */
export const TAG_BYTES = 16;

/**
 * Finds a tag's position in a list, in a third of the memory of a Map. Only add tags made with our own key: the peer
 * cannot predict those, so it cannot make them crowd one slot.
 */
export class TagIndex {
  private readonly tags: Buffer;
  /** Open addressing. Each slot holds a position plus one, or 0 while it is free. */
  private readonly slots: Uint32Array;
  private count = 0;

  constructor(capacity: number) {
    this.tags = Buffer.alloc(capacity * TAG_BYTES);
    this.slots = new Uint32Array(2 * capacity + 1);
  }

  /** Appends the tags, and says whether all of them were new. */
  addAll(tags: Uint8Array): boolean {
    this.tags.set(tags, this.count * TAG_BYTES);
    for (let left = tags.length / TAG_BYTES; left > 0; left--) {
      const slot = this.slotOf(this.tags, this.count);
      if (this.slots[slot] !== 0) return false;
      this.slots[slot] = ++this.count;
    }
    return true;
  }

  /** Where the `index`th of `tags` stands in this list, or -1. */
  positionOf(tags: Buffer, index: number): number {
    return this.slots[this.slotOf(tags, index)] - 1;
  }

  private slotOf(tags: Buffer, index: number): number {
    const from = index * TAG_BYTES;
    for (let slot = tags.readUInt32LE(from) % this.slots.length; ; slot = (slot + 1) % this.slots.length) {
      if (this.slots[slot] === 0) return slot;
      const heldFrom = (this.slots[slot] - 1) * TAG_BYTES;
      let alike = 0;
      while (alike < TAG_BYTES && tags[from + alike] === this.tags[heldFrom + alike]) alike++;
      if (alike === TAG_BYTES) return slot;
    }
  }
}
