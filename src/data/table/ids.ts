import { flagOf, formatCount, quoted } from '../../core/text.js';
import { copyText, textOf } from '../read/cells.js';
import { dataError, locate } from '../read/faults.js';
import type { Cell, RowSource } from '../read/row-source.js';
import { TextIndex } from './storage/text-index.js';
import type { ReadOptions } from './table.js';

/** Collects the ids, and applies the rule for repeated and empty ones. */
export class IdCollector {
  skippedCount = 0;
  private readonly index = new TextIndex();
  /** When every row is kept, the ids bypass the index. */
  readonly ids = this.index.texts;

  constructor(
    private readonly source: RowSource,
    private readonly column: string,
    private readonly duplicates: NonNullable<ReadOptions['duplicates']>,
    private readonly placeOfRow: (row: number) => number,
  ) {}

  /** Whether the row is kept. */
  add(cell: Cell, place: number): boolean {
    const id = this.idOf(cell, place);
    if (this.duplicates === 'keep') {
      this.ids.push(copyText(id));
      return true;
    }
    const row = this.ids.length;
    const firstRow = id === '' ? undefined : this.index.numberOf(id);
    if (firstRow === row) return true;
    if (this.duplicates === 'refuse') throw this.refusal(id, place, firstRow);
    this.skippedCount++;
    return false;
  }

  private idOf(cell: Cell, place: number): string {
    if (Array.isArray(cell) || (typeof cell === 'number' && Math.abs(cell) > Number.MAX_SAFE_INTEGER)) {
      const found = Array.isArray(cell) ? 'a list' : 'a floating-point number, which has lost digits';
      throw dataError(`${locate(this.source, place, this.column)}: the id is ${found}. Store ids as text.`);
    }
    // The example id check hashes the very bytes of a TFRecord's ids.
    if (this.source.format === 'tfrecord') return String(cell ?? '');
    return Number.isNaN(cell) ? '' : textOf(cell).normalize();
  }

  private refusal(id: string, place: number, earlierRow: number | undefined): Error {
    const fault =
      earlierRow === undefined
        ? `the id is empty. Fill it in, or give ${flagOf('duplicates')} first to leave out such rows.`
        : `the id ${quoted(id)} is also on ${this.source.unit} ${this.placeOfRow(earlierRow)}. ` +
          `Remove one of them, or give ${flagOf('duplicates')} first to keep the first.`;
    return dataError(`${locate(this.source, place, this.column)}: ${fault}`);
  }
}

const ID_TRAITS: [RegExp, string][] = [
  [/^0\d/, 'with leading zeros'],
  [/^\d+\.0+$/, 'ending in .0'],
  [/^\d([.,]\d+)?e\+\d+$/i, 'in the exponent form to which spreadsheets round long numbers'],
];
const ID_CHARACTERS: [RegExp, string][] = [
  [/\d/, 'digits'],
  [/\p{Ll}|\p{Lo}/u, 'lower-case letters'],
  [/\p{Lu}/u, 'upper-case letters'],
  [/\s/, 'spaces'],
  [/[^\d\p{L}\s]/u, 'punctuation'],
];

/** The form of the ids, such as `4 characters long, made of digits, 120 with leading zeros`. It shows no id. */
export function describeIds(ids: readonly string[]): string {
  if (ids.length === 0) return 'none';
  const shortest = ids.reduce((least, id) => Math.min(least, id.length), Infinity);
  const longest = ids.reduce((most, id) => Math.max(most, id.length), 0);
  const length = shortest === longest ? String(longest) : `${shortest} to ${longest}`;
  const characters = ID_CHARACTERS.filter(([pattern]) => ids.some((id) => pattern.test(id))).map(([, name]) => name);
  const traits = ID_TRAITS.flatMap(([pattern, trait]) => {
    const count = ids.reduce((sum, id) => sum + Number(pattern.test(id)), 0);
    return count > 0 ? [`${formatCount(count)} ${trait}`] : [];
  });
  if (traits.length === 0 && characters.join() === 'digits') traits.push('none with leading zeros');
  const madeOf = characters.join(' and ') || 'nothing';
  return [`${length} character${longest === 1 ? '' : 's'} long`, `made of ${madeOf}`, ...traits].join(', ');
}
