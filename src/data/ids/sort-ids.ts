// Sorts rows by the bytes of their ids. It is a radix sort on three bytes at a time: rows that agree on those are then
// sorted by the next three. It makes no strings, and its time grows in step with the bytes that it has to read.
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { PAGE_BITS, PAGE_IDS, type PackedIds } from './packed-ids.js';

/** A key holds three bytes of an id, and then how many of them the id really has. So a prefix sorts first. */
const KEY_BYTES = 3;
const MAX_INSERTION_SORT = 48;
const ROWS_PER_TURN = 2 ** 17;

/** Sorts `rows` in place, giving the event loop its turns, and returns them. */
export async function sortByIds(ids: PackedIds, rows: Int32Array, signal?: AbortSignal): Promise<Int32Array> {
  const sorter = new Sorter(ids, rows);
  while (sorter.sortSome()) await yieldToEventLoop(undefined, { signal });
  return rows;
}

class Sorter {
  private readonly keys: Uint32Array;
  private readonly spareKeys: Uint32Array;
  private readonly spareRows: Int32Array;
  private readonly starts = new Int32Array(256);
  /** The ranges that are left, as from, to, and the count of bytes on which their ids agree. */
  private readonly ranges: number[];

  constructor(
    private readonly ids: PackedIds,
    private readonly rows: Int32Array,
  ) {
    this.keys = new Uint32Array(rows.length);
    this.spareKeys = new Uint32Array(rows.length);
    this.spareRows = new Int32Array(rows.length);
    this.ranges = [0, rows.length, 0];
  }

  /** Whether work is left. */
  sortSome(): boolean {
    const { ranges } = this;
    for (let done = 0; done < ROWS_PER_TURN && ranges.length > 0;) {
      const depth = ranges.pop() as number;
      const to = ranges.pop() as number;
      const from = ranges.pop() as number;
      const differing = this.readKeys(from, to, depth);
      if (to - from <= MAX_INSERTION_SORT) this.insertionSort(from, to);
      else
        for (let shift = 0; shift < 32; shift += 8) if ((differing >>> shift) & 255) this.sortByByte(from, to, shift);
      this.addTies(from, to, depth + KEY_BYTES);
      done += to - from;
    }
    return ranges.length > 0;
  }

  /** Returns the bits in which some two of the keys differ. */
  private readKeys(from: number, to: number, depth: number): number {
    const { rows, keys } = this;
    const { pages } = this.ids;
    let differing = 0;
    for (let i = from; i < to; i++) {
      const { bytes, offsets } = pages[rows[i] >>> PAGE_BITS];
      const index = rows[i] & (PAGE_IDS - 1);
      const start = offsets[index] + depth;
      const length = Math.min(KEY_BYTES, offsets[index + 1] - start);
      let key = length;
      for (let k = 0; k < length; k++) key |= bytes[start + k] << (24 - 8 * k);
      keys[i] = key;
      differing |= key ^ keys[from];
    }
    return differing;
  }

  private insertionSort(from: number, to: number): void {
    const { rows, keys } = this;
    for (let i = from + 1; i < to; i++) {
      const key = keys[i];
      const row = rows[i];
      let at = i;
      for (; at > from && keys[at - 1] > key; at--) {
        keys[at] = keys[at - 1];
        rows[at] = rows[at - 1];
      }
      keys[at] = key;
      rows[at] = row;
    }
  }

  private sortByByte(from: number, to: number, shift: number): void {
    const { rows, keys, spareRows, spareKeys, starts } = this;
    starts.fill(0);
    for (let i = from; i < to; i++) starts[(keys[i] >>> shift) & 255]++;
    for (let byte = 255, end = to - from; byte >= 0; byte--) starts[byte] = end -= starts[byte];
    for (let i = from; i < to; i++) {
      const at = starts[(keys[i] >>> shift) & 255]++;
      spareKeys[at] = keys[i];
      spareRows[at] = rows[i];
    }
    keys.set(spareKeys.subarray(0, to - from), from);
    rows.set(spareRows.subarray(0, to - from), from);
  }

  private addTies(from: number, to: number, depth: number): void {
    const { keys } = this;
    for (let start = from, end = from + 1; start < to; start = end++) {
      while (end < to && keys[end] === keys[start]) end++;
      // Ids that have ended, and still agree, are equal.
      if (end - start > 1 && (keys[start] & 255) === KEY_BYTES) this.ranges.push(start, end, depth);
    }
  }
}
