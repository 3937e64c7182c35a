import { wordsOf } from '../shared/record-index.js';
import { BINS_PER_ITEM } from './parameters.js';

export const EMPTY = -1;

/** A number below `bound` from a random word. */
export function scaled(word: number, bound: number): number {
  return Math.floor(((word >>> 0) * bound) / 2 ** 32);
}

/** The three bins of each 16-byte item. Its words 1 to 3 pick one in each third of the table. */
export function binsOf(items: Uint8Array, binCount: number): Int32Array {
  const words = wordsOf(items);
  const third = binCount / BINS_PER_ITEM;
  const bins = new Int32Array((words.length / 4) * BINS_PER_ITEM);
  for (let item = 0; item < words.length / 4; item++) {
    for (let k = 0; k < BINS_PER_ITEM; k++) {
      bins[item * BINS_PER_ITEM + k] = k * third + scaled(words[4 * item + 1 + k], third);
    }
  }
  return bins;
}

/**
 * Fills `table` so that each item stands in one of its `bins`. It searches breadth first for the shortest chain of
 * moves that frees a bin, so it fails only if no placement exists.
 */
export function placeItems(bins: Int32Array, table: Int32Array): void {
  table.fill(EMPTY);
  const queue = new Int32Array(table.length);
  /** For each bin in the queue, the bin whose item would move into it. */
  const sources = new Int32Array(table.length);
  const lastVisitors = new Int32Array(table.length).fill(EMPTY);

  for (let item = 0; item < bins.length / BINS_PER_ITEM; item++) {
    let [mover, source, free] = [item, EMPTY, EMPTY];
    for (let head = 0, tail = 0; ; source = queue[head++], mover = table[source]) {
      for (let k = 0; k < BINS_PER_ITEM && free === EMPTY; k++) {
        const bin = bins[mover * BINS_PER_ITEM + k];
        if (table[bin] === EMPTY) free = bin;
        else if (lastVisitors[bin] !== item) {
          lastVisitors[bin] = item;
          sources[bin] = source;
          queue[tail++] = bin;
        }
      }
      if (free !== EMPTY) break;
      if (head === tail) throw new Error('The ids did not fit their cuckoo table, by a rare chance. Run it again.');
    }
    for (; source !== EMPTY; free = source, source = sources[source]) table[free] = table[source];
    table[free] = item;
  }
}
