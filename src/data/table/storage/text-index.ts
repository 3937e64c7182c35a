import { copyText, hashText } from '../../read/cells.js';

/** Numbers distinct texts in the order of their arrival. A Map of a million is larger, and stalls as it grows. */
export class TextIndex {
  readonly texts: string[] = [];
  private hashes = new Int32Array(8);
  /** Open addressing, at most half full. A slot holds a text's number plus 1. */
  private slots = new Int32Array(16);

  /** The text's number. If that is the former length of `texts`, the text is new. */
  numberOf(text: string): number {
    const { texts } = this;
    if (texts.length === this.hashes.length) this.grow();
    const { hashes, slots } = this;
    const hash = hashText(text, 0) | 0;
    const mask = slots.length - 1;
    let slot = hash & mask;
    for (; slots[slot] !== 0; slot = (slot + 1) & mask) {
      const number = slots[slot] - 1;
      if (hashes[number] === hash && texts[number] === text) return number;
    }
    hashes[texts.length] = hash;
    slots[slot] = texts.push(copyText(text));
    return texts.length - 1;
  }

  private grow(): void {
    const { hashes } = this;
    const slots = new Int32Array(hashes.length * 4);
    const mask = slots.length - 1;
    for (let number = 0; number < hashes.length; number++) {
      let slot = hashes[number] & mask;
      while (slots[slot] !== 0) slot = (slot + 1) & mask;
      slots[slot] = number + 1;
    }
    this.slots = slots;
    this.hashes = new Int32Array(hashes.length * 2);
    this.hashes.set(hashes);
  }
}
