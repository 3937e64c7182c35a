/** The bytes as 32-bit words. They are copied only if they do not start at a multiple of four. */
export function wordsOf(bytes: Uint8Array): Int32Array {
  const aligned = bytes.byteOffset % 4 === 0 ? bytes : new Uint8Array(bytes);
  return new Int32Array(aligned.buffer, aligned.byteOffset, aligned.length / 4);
}

/**
 * Finds records of a fixed width, such as tags, in a list. A record's last word serves as its hash, so only add records
 * that are pseudorandom under a key of ours: the peer cannot make those crowd one slot.
 */
export class RecordIndex {
  private readonly records: Int32Array;
  private readonly width: number;
  /** Open addressing, at most half full. A slot holds a position plus one, or 0 while it is free. */
  private readonly slots: Int32Array;

  constructor(records: Uint8Array, recordBytes: number) {
    this.records = wordsOf(records);
    this.width = recordBytes / 4;
    this.slots = new Int32Array(2 ** Math.ceil(Math.log2((2 * records.length) / recordBytes + 1)));
  }

  /** Adds the record at this position of the list. Returns false if an equal one has been added. */
  add(position: number): boolean {
    const slot = this.slotOf(this.records, position);
    if (this.slots[slot] !== 0) return false;
    this.slots[slot] = position + 1;
    return true;
  }

  /** The position of the record that equals the `index`th of `words`, or -1. */
  find(words: Int32Array, index: number): number {
    return this.slots[this.slotOf(words, index)] - 1;
  }

  private slotOf(words: Int32Array, index: number): number {
    const { records, slots, width } = this;
    const mask = slots.length - 1;
    const from = index * width;
    let slot = words[from + width - 1] & mask;
    for (; slots[slot] !== 0; slot = (slot + 1) & mask) {
      const heldFrom = (slots[slot] - 1) * width;
      let alike = 0;
      while (alike < width && words[from + alike] === records[heldFrom + alike]) alike++;
      if (alike === width) break;
    }
    return slot;
  }
}
