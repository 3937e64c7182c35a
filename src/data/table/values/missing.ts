import { categoryKey, isMissing } from '../../read/cells.js';
import { parseDate } from './dates.js';
import { parseNumber, stored } from './numbers.js';

/** What stands for a missing value: the usual spellings, and those that the user adds. */
export class MissingValues {
  private readonly keys: Set<string>;
  /** The added spellings by value, so that `-9999` also covers `-9,999.00`, and a date covers its other forms. */
  private readonly numbers: Set<number>;
  private readonly dates: Set<number>;

  constructor(spellings: readonly string[] = []) {
    const texts = spellings.map((text) => text.trim());
    const valuesOf = (parse: (text: string) => number): Set<number> =>
      new Set(texts.map((text) => stored(parse(text))).filter((value) => !Number.isNaN(value)));
    this.keys = new Set(texts.map(keyOf));
    this.numbers = valuesOf((text) => parseNumber(text, '.'));
    this.dates = valuesOf((text) => parseDate(text, undefined));
  }

  has(text: string): boolean {
    return isMissing(text) || this.isAdded(text);
  }

  isAdded(text: string): boolean {
    return this.keys.size > 0 && this.keys.has(keyOf(text));
  }

  /** Undefined if there are none, so that a column's loop can skip the test. */
  valuesFor(kind: 'number' | 'date'): Set<number> | undefined {
    const values = kind === 'date' ? this.dates : this.numbers;
    return values.size > 0 ? values : undefined;
  }
}

/** The infinity of a binary format is spelt out, where a CSV file has `inf`. */
function keyOf(text: string): string {
  return categoryKey(text).replace(/^\+?(-?inf)(inity)?$/, '$1');
}
