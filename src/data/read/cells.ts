import { type Cell, PackedFloats, type Scalar } from './row-source.js';

const MISSING_SPELLINGS = new Set(
  'na n/a n.a. #n/a #na <na> nan -nan nat null (null) none nil \\n ? - -- – — .'.split(' '),
).add('');
const LONGEST_MISSING = 6;
const PLAIN_WORD = /^[!-~]*$/;

/** Whether trimmed text is one of the usual spellings of a missing value. */
export function isMissing(text: string): boolean {
  return text.length <= LONGEST_MISSING && MISSING_SPELLINGS.has(text.toLowerCase());
}

/** The text without the spaces around it, or the NULs with which fixed-width exports pad it. */
export function textOf(value: Scalar): string {
  if (typeof value !== 'string') return value === null ? '' : String(value);
  const text = value.trim();
  return text.endsWith('\0') ? text.replaceAll('\0', '').trim() : text;
}

export function isList(cell: Cell): cell is Scalar[] | PackedFloats {
  return typeof cell === 'object' && cell !== null;
}

export function scalarsOf(cell: Cell): Scalar[] {
  if (!isList(cell)) return [cell];
  return cell instanceof PackedFloats ? cell.toArray() : cell;
}

/** Normalises a name for comparison: letter case, spacing, and the Unicode form of accents and dashes do not count. */
export function fold(text: string): string {
  if (PLAIN_WORD.test(text)) return text.toLowerCase();
  return text.normalize('NFKC').toLowerCase().replace(/[‘’]/g, "'").replace(/[–—]/g, '-').replace(/\s+/g, ' ').trim();
}

/**
 * A category's identity. A full stop after a word does not count. `3.0` is `3`, since many tools write whole numbers
 * so in a column with missing values; `03` is not.
 */
export function categoryKey(text: string): string {
  const decimal = /^(-?\d+)[.,](\d+)$/.exec(text);
  if (!decimal) return text.endsWith('.') ? fold(text).replace(/(?<=\p{L})\.$/u, '') : fold(text);
  return /^00?$/.test(decimal[2]) ? decimal[1] : `${decimal[1]}.${decimal[2]}`;
}

/** A copy to keep. V8 stores a substring of 13 or more characters as a view, which would keep the whole file alive. */
export function copyText(text: string): string {
  return text.length < 13 ? text : Buffer.from(text).toString();
}

export function compareText(a: string, b: string): number {
  return a < b ? -1 : Number(a > b);
}

/** MurmurHash3's finalizer. Stored runs depend on the exact values of this and of `hashText`. */
export function mixBits(bits: number): number {
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return (bits ^ (bits >>> 16)) >>> 0;
}

/** FNV-1a over UTF-16 code units, mixed. */
export function hashText(text: string, salt: number): number {
  let bits = 0x811c9dc5 ^ mixBits(salt);
  for (let i = 0; i < text.length; i++) bits = Math.imul(bits ^ text.charCodeAt(i), 0x01000193);
  return mixBits(bits);
}

export function occurrences(text: string, character: string): number {
  let count = 0;
  for (let at = text.indexOf(character); at >= 0; at = text.indexOf(character, at + 1)) count++;
  return count;
}
