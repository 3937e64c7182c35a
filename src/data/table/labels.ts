import { flagOf, quoted } from '../../core/text.js';
import { fold, isList, textOf } from '../read/cells.js';
import { dataError, locate, type Origin } from '../read/faults.js';
import { withRoom } from './storage/column.js';
import { inRange, mayHaveThousandsPoint, parseNumber, splitUnit, stored } from './values/numbers.js';
import type { Batch } from '../read/row-source.js';
import { InferenceMismatch, type ColumnFormat } from './inference/schema.js';
import type { Labels } from './table.js';
import { TextIndex } from './storage/text-index.js';

const TRUTHS = new Map([
  ...['true', 't', 'yes', 'y', '1', '1.0', '1,0'].map((word) => [word, 1] as const),
  ...['false', 'f', 'no', 'n', '0', '0.0', '0,0'].map((word) => [word, 0] as const),
]);

/** What the spellings of one label share. */
export function labelKey(text: string, value: number): string {
  return Number.isNaN(value) ? fold(text) : String(value);
}

export class LabelBuilder {
  private codes = new Int32Array(0);
  private rowCount = 0;
  private readonly index = new TextIndex();
  private readonly texts = this.index.texts;
  private readonly numbers: number[] = [];
  private readonly unrounded: number[] = [];
  private readonly missingCodes: number[] = [];

  constructor(
    private readonly origin: Origin,
    private readonly format: ColumnFormat,
    /** Whether a label such as `1.250` calls for a look at the whole file. A schema has settled that. */
    private readonly watchesPoints: boolean,
  ) {}

  add({ rows, places }: Batch): void {
    this.codes = withRoom(this.codes, this.rowCount + rows.length);
    rows.forEach((row, i) => {
      const cell = row[this.format.index];
      if (isList(cell)) {
        const where = locate(this.origin, places[i], this.format.name);
        throw dataError(`${where}: the label is a list of ${cell.length} values. Give each row one label.`);
      }
      const text = textOf(cell);
      const code = this.index.numberOf(text);
      if (code === this.numbers.length) {
        const { missing } = this.format;
        const value = typeof cell === 'number' ? inRange(cell) : this.numberIn(text, places[i]);
        const hasNoValue = missing.has(text) || missing.valuesFor('number')?.has(stored(value));
        this.unrounded.push(hasNoValue ? NaN : value);
        this.numbers.push(stored(this.unrounded[code]));
        if (hasNoValue) this.missingCodes.push(code);
      }
      this.codes[this.rowCount++] = code;
    });
  }

  private numberIn(text: string, place: number): number {
    const { name, decimalMark = '.', isMarkUnknown, isGuess } = this.format;
    const amount = /[\p{Sc}%]/u.test(text) ? splitUnit(text).amount : text;
    const value = parseNumber(amount, decimalMark);
    const mayNeedOtherMark = Number.isNaN(value)
      ? !Number.isNaN(parseNumber(amount, decimalMark === '.' ? ',' : '.'))
      : isMarkUnknown && (amount.includes(',') || (this.watchesPoints && mayHaveThousandsPoint(amount)));
    if (isGuess && mayNeedOtherMark) throw new InferenceMismatch(this.origin, place, name);
    return value;
  }

  finish(): Labels {
    const missing = new Set(this.missingCodes.filter((code) => !this.isClassSpeltLikeMissing(this.texts[code])));
    const codes = this.codes.subarray(0, this.rowCount).map((code) => (missing.has(code) ? -1 : code));
    return { column: this.format.name, codes, texts: this.texts, numbers: this.numbers, unrounded: this.unrounded };
  }

  /** `-` is a class beside `+`, and so is `none` beside words such as `mild` and `severe`. */
  private isClassSpeltLikeMissing(text: string): boolean {
    if (this.format.missing.isAdded(text)) return false;
    if (text === '-') return this.texts.includes('+');
    const isWord = (other: string, code: number): boolean =>
      Number.isNaN(this.numbers[code]) && !this.missingCodes.includes(code) && !TRUTHS.has(fold(other));
    return fold(text) === 'none' && this.texts.some(isWord);
  }
}

/** Reads the true/false column that marks the validation rows. */
export class FlagBuilder {
  private flags = new Uint8Array(0);
  private rowCount = 0;

  constructor(
    private readonly origin: Origin,
    private readonly column: { name: string; index: number },
    private readonly option: 'validColumn' | 'testColumn',
  ) {}

  add({ rows, places }: Batch): void {
    this.flags = withRoom(this.flags, this.rowCount + rows.length);
    rows.forEach((row, i) => {
      const text = String(row[this.column.index] ?? '').trim();
      const flag = TRUTHS.get(text.toLowerCase());
      if (flag === undefined) {
        const where = locate(this.origin, places[i], this.column.name);
        throw dataError(`${where}: ${quoted(text)} is neither true nor false, as ${flagOf(this.option)} needs.`);
      }
      this.flags[this.rowCount++] = flag;
    });
  }

  finish(): Uint8Array {
    return this.flags.subarray(0, this.rowCount);
  }
}
