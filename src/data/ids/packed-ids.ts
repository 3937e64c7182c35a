// Ids as UTF-8 bytes, off the JavaScript heap. Ten million strings would take three times the memory, and every run of
// the garbage collector would visit them.
import { isAscii } from 'node:buffer';

export const PAGE_BITS = 14;
/** The list grows a page at a time, so it is never copied, and its size is not bounded by that of one buffer. */
export const PAGE_IDS = 2 ** PAGE_BITS;
/** A run may hold thousands of small blocks, so the first page starts with room for this many. */
const FIRST_IDS = 256;

/** Id i of the page runs from `offsets[i]` to `offsets[i + 1]`. */
export interface IdPage<Bytes = Uint8Array> {
  bytes: Bytes;
  offsets: Uint32Array;
}

/** Ids end to end, as they are stored. */
export interface FlatIds {
  bytes: Uint8Array;
  lengths: Int32Array;
}

export function* unflatten({ bytes, lengths }: FlatIds): Iterable<string> {
  const buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  for (let i = 0, at = 0; i < lengths.length; i++) yield buffer.toString('utf8', at, (at += lengths[i]));
}

export class PackedIds implements Iterable<string> {
  length = 0;
  /** All but the last are full. The last has room to spare. */
  readonly pages: IdPage<Buffer>[] = [];

  static from(ids: Iterable<string>): PackedIds {
    const packed = new PackedIds();
    for (const id of ids) packed.push(id);
    return packed;
  }

  push(id: string): void {
    const index = this.length++ % PAGE_IDS;
    if (index === 0) this.addPage();
    const page = this.pages[this.pages.length - 1];
    if (index + 1 === page.offsets.length) page.offsets = withFullRoom(page.offsets);
    const from = page.offsets[index];
    // A UTF-16 unit takes at most three bytes.
    if (from + 3 * id.length > page.bytes.length) page.bytes = resized(page.bytes, 2 * (from + 3 * id.length));
    const { bytes } = page;
    // For short ASCII text, this loop is several times quicker than a call of `write`.
    let allBits = 0;
    for (let i = 0; i < id.length; i++) allBits |= bytes[from + i] = id.charCodeAt(i);
    page.offsets[index + 1] = from + (allBits < 0x80 ? id.length : bytes.write(id, from));
  }

  at(row: number): string {
    const { bytes, offsets } = this.pages[row >>> PAGE_BITS];
    const index = row & (PAGE_IDS - 1);
    return bytes.toString('utf8', offsets[index], offsets[index + 1]);
  }

  slice(from: number, to: number): string[] {
    return Array.from({ length: Math.min(to, this.length) - from }, (_, i) => this.at(from + i));
  }

  *[Symbol.iterator](): Iterator<string> {
    for (let row = 0; row < this.length; row++) yield this.at(row);
  }

  /** The ids of many rows. For ASCII this is quicker than `at`, since all are decoded in one call. */
  pick(rows: Int32Array): string[] {
    const flat = this.flatten(rows);
    if (!isAscii(flat.bytes)) return [...unflatten(flat)];
    const text = Buffer.from(flat.bytes.buffer).toString('latin1');
    const ids: string[] = [];
    for (let i = 0, at = 0; i < rows.length; i++) ids.push(text.slice(at, (at += flat.lengths[i])));
    return ids;
  }

  flatten(rows: Int32Array): FlatIds {
    const { pages } = this;
    const [starts, lengths] = [new Uint32Array(rows.length), new Int32Array(rows.length)];
    let total = 0;
    for (let i = 0; i < rows.length; i++) {
      const { offsets } = pages[rows[i] >>> PAGE_BITS];
      const index = rows[i] & (PAGE_IDS - 1);
      starts[i] = offsets[index];
      total += lengths[i] = offsets[index + 1] - offsets[index];
    }
    const bytes = new Uint8Array(total);
    // The first bytes come first, in a loop so short that the processor can wait for many cache misses at once.
    for (let i = 0, at = 0; i < rows.length; at += lengths[i++])
      bytes[at] = pages[rows[i] >>> PAGE_BITS].bytes[starts[i]];
    for (let i = 0, at = 0; i < rows.length; i++) {
      const source = pages[rows[i] >>> PAGE_BITS].bytes;
      for (let from = starts[i], end = from + lengths[i]; from < end; from++) bytes[at++] = source[from];
    }
    return { bytes, lengths };
  }

  /** A page without its spare room. */
  page(number: number): IdPage {
    const { bytes, offsets } = this.pages[number];
    const count = Math.min(PAGE_IDS, this.length - number * PAGE_IDS);
    return { bytes: bytes.subarray(0, offsets[count]), offsets: offsets.subarray(0, count + 1) };
  }

  /** The full page keeps a copy of just the right size, and the new one takes over its buffer. */
  private addPage(): void {
    const full = this.pages.at(-1);
    this.pages.push({
      bytes: full?.bytes ?? Buffer.alloc(0),
      offsets: new Uint32Array((full ? PAGE_IDS : FIRST_IDS) + 1),
    });
    if (full) full.bytes = resized(full.bytes, full.offsets[PAGE_IDS]);
  }
}

function withFullRoom(offsets: Uint32Array): Uint32Array {
  const copy = new Uint32Array(PAGE_IDS + 1);
  copy.set(offsets);
  return copy;
}

function resized(bytes: Buffer, length: number): Buffer {
  const copy = Buffer.alloc(length);
  bytes.copy(copy);
  return copy;
}
