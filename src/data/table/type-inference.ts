import { FedbridgeError } from '../../core/errors.js';
import { flagOf, quoted } from '../../core/text.js';
import { detached, isGap, scalarsOf, textOf } from '../read/cells.js';
import { type DateOrder, parseDate } from './dates.js';
import { locate, type Origin } from '../read/faults.js';
import { type DecimalMark, inRange, parseNumber, splitUnit } from './numbers.js';
import type { SelectedColumn, Selection } from './select-columns.js';
import type { Batch, Scalar } from '../read/row-source.js';
import type { ColumnSchema } from './table.js';

/*
 * How a column is read must follow from all of its cells, or it would depend on the order of the rows. Yet one pass
 * should do for an ordinary file. So a survey of the first rows makes a guess, and the reader throws a Misfit at
 * anything that could have changed that guess. Only then is the whole file surveyed, to read it again or refuse it.
 */

export interface Reading extends ColumnSchema {
  index: number;
  /** What stands beside each of its numbers, such as `$` or `kg`. */
  unit?: string;
  /** It follows from the first rows alone. */
  isGuess: boolean;
  /** Nothing has shown whether a comma in a number marks decimals or thousands. */
  isMarkUnknown?: boolean;
  /** A flag or a saved schema chose the kind. */
  isKindGiven: boolean;
}

/** A cell that the reading does not fit. After a survey of the whole file, only a change to the file can cause it. */
export class Misfit extends FedbridgeError {
  constructor(origin: Origin, place: number, column: string) {
    super('INVALID_DATA', `${locate(origin, place, column)}: the file changed while it was being read. Try again.`);
  }
}

/** A column whose values are ambiguous, or not all of one kind. */
export class ColumnFault extends FedbridgeError {
  constructor(
    readonly column: string,
    message: string,
  ) {
    super('INVALID_DATA', message);
  }
}

interface Example {
  text: string;
  place: number;
}

/** How the cells fare under two rival ways to read them: a decimal point or comma; the day first, or the month. */
class Rivals {
  /** The cells that at least one of the two can read. */
  readCount = 0;
  unreadable?: Example;
  /** For each way, the first cell that only it can read, and how many there are. */
  readonly proofs: (Example | undefined)[] = [undefined, undefined];
  readonly proofCounts = [0, 0];
  /** A cell that they read differently; one with a comma if there is any, since that has no default reading. */
  disputed?: Example;

  add(first: number, second: number, text: string, place: number): void {
    if (Number.isNaN(first) && Number.isNaN(second)) {
      this.unreadable ??= { text: detached(text), place };
      return;
    }
    this.readCount++;
    if (Number.isNaN(first) || Number.isNaN(second)) {
      const way = Number(Number.isNaN(first));
      this.proofs[way] ??= { text: detached(text), place };
      this.proofCounts[way]++;
    } else if (first !== second && (!this.disputed || (text.includes(',') && !this.disputed.text.includes(',')))) {
      this.disputed = { text: detached(text), place };
    }
  }

  /** The way that more cells prove. */
  get proven(): 0 | 1 | undefined {
    const [first, second] = this.proofCounts;
    if (first + second === 0) return undefined;
    return first >= second ? 0 : 1;
  }
}

/** Whether a cell counts for a column of numbers or of dates. */
export function looksNumeric(text: string): boolean {
  if (!/[\d０-９]/.test(text)) return false;
  const readings = [parseNumber(text, '.'), parseNumber(text, ','), parseDate(text, 'dmy'), parseDate(text, 'mdy')];
  return readings.some((value) => !Number.isNaN(value));
}

class ColumnSurvey {
  private filledCount = 0;
  private width: number | undefined;
  private readonly bare = new Rivals();
  private readonly amounts = new Rivals();
  private readonly dates = new Rivals();
  /** Empty unless every cell has the same. */
  private unit: string | undefined;

  constructor(
    private readonly origin: Origin,
    readonly column: SelectedColumn,
    private readonly dateOrder: DateOrder | undefined,
  ) {}

  add({ rows, places }: Batch): void {
    const isCategory = this.column.given?.kind === 'category';
    rows.forEach((row, i) => {
      const cell = row[this.column.index];
      if (cell === null) return;
      const values = scalarsOf(cell);
      this.width ??= values.length;
      if (!isCategory) for (const value of values) this.addValue(value, places[i]);
    });
  }

  private addValue(value: Scalar, place: number): void {
    const text = textOf(value);
    if (isGap(text)) return;
    this.filledCount++;
    const withPoint = typeof value === 'number' ? inRange(value) : parseNumber(text, '.');
    const withComma = typeof value === 'number' ? withPoint : parseNumber(text, ',');
    this.bare.add(withPoint, withComma, text, place);
    if (Number.isNaN(withPoint) && Number.isNaN(withComma)) {
      this.addDate(text, place);
      this.addAmount(text, place);
    } else {
      this.dates.add(NaN, NaN, text, place);
      this.unit = '';
    }
  }

  private addDate(text: string, place: number): void {
    const { dates, dateOrder } = this;
    if (!dateOrder) return dates.add(parseDate(text, 'dmy'), parseDate(text, 'mdy'), text, place);
    const seconds = parseDate(text, dateOrder);
    dates.add(seconds, seconds, text, place);
    // A date in another order is a fault to report, and no sign of a category.
    if (Number.isNaN(seconds) && looksNumeric(text)) dates.readCount++;
  }

  private addAmount(text: string, place: number): void {
    if (this.unit === '') return;
    const { amount, unit } = splitUnit(text);
    this.amounts.add(parseNumber(amount, '.'), parseNumber(amount, ','), text, place);
    this.unit = !this.amounts.unreadable && unit === (this.unit ?? unit) ? unit : '';
  }

  private get numbers(): Rivals {
    return this.unit ? this.amounts : this.bare;
  }

  get kind(): ColumnSchema['kind'] {
    const { numbers, dates } = this;
    if (this.column.given?.kind) return this.column.given.kind;
    if (Math.max(numbers.readCount, dates.readCount) * 2 < this.filledCount) return 'category';
    return numbers.readCount >= dates.readCount ? 'number' : 'date';
  }

  get provenMark(): DecimalMark | undefined {
    const { proven } = this.numbers;
    return this.kind !== 'number' || proven === undefined ? undefined : (['.', ','] as const)[proven];
  }

  /** A label may be any text, so only its decimal mark is in question. */
  labelReading(fileMark: DecimalMark | undefined, isGuess: boolean): Reading {
    const mark = this.kind === 'number' ? this.markOf(fileMark) : { isMarkUnknown: true };
    return { ...this.basics(isGuess), ...mark };
  }

  featureReading(fileMark: DecimalMark | undefined, isGuess: boolean): Reading {
    const basics = this.basics(isGuess);
    if (basics.kind === 'category') return basics;
    if (basics.kind === 'date') return { ...basics, dateOrder: this.checkedDateOrder() };
    this.checkReadable(this.numbers, 'a number', 'Write all its numbers with one decimal mark.');
    return { ...basics, ...this.markOf(fileMark), unit: this.unit };
  }

  private basics(isGuess: boolean): Reading {
    const { name, index, given } = this.column;
    const width = given?.width ?? this.width ?? 1;
    return { name: given?.name ?? name, index, kind: this.kind, width, isGuess, isKindGiven: !!given?.kind };
  }

  private markOf(fileMark: DecimalMark | undefined): Pick<Reading, 'decimalMark' | 'isMarkUnknown'> {
    const decimalMark = this.provenMark ?? fileMark ?? this.column.given?.decimalMark;
    const { disputed } = this.numbers;
    if (decimalMark === undefined && disputed?.text.includes(',')) {
      throw this.fault(
        disputed,
        'could have a decimal comma or a thousands comma, and nothing in the file shows which. ' +
          'Save the numbers with a decimal point and no thousands marks.',
      );
    }
    return { decimalMark, isMarkUnknown: decimalMark === undefined };
  }

  private checkedDateOrder(): DateOrder | undefined {
    const { dates, dateOrder } = this;
    const what = dateOrder ? `a date in the order ${dateOrder} (${flagOf('dateFormat')})` : 'a date';
    this.checkReadable(dates, what, 'Write all its dates with day and month in one order.');
    if (dateOrder) return dateOrder;
    if (dates.proven !== undefined) return dates.proven === 0 ? 'dmy' : 'mdy';
    if (!dates.disputed) return undefined;
    throw this.fault(
      dates.disputed,
      `could have the day or the month first. Give ${flagOf('dateFormat')} DD/MM/YYYY or ${flagOf('dateFormat')} MM/DD/YYYY.`,
    );
  }

  private checkReadable({ unreadable, proofs, proven = 0 }: Rivals, what: string, mixedAdvice: string): void {
    if (unreadable) {
      const otherwise = this.column.given
        ? ''
        : `, or name the column in ${flagOf('categorical')} or ${flagOf('exclude')}`;
      throw this.fault(
        unreadable,
        `is not ${what}, as this column's values should be. Correct or empty it${otherwise}.`,
      );
    }
    const [usual, odd] = [proofs[proven], proofs[1 - proven]];
    if (!usual || !odd) return;
    throw this.fault(
      odd,
      `does not agree with ${quoted(usual.text)} on ${this.origin.unit} ${usual.place}. ${mixedAdvice}`,
    );
  }

  private fault({ text, place }: Example, problem: string): Error {
    const { name } = this.column;
    return new ColumnFault(name, `${locate(this.origin, place, name)}: ${quoted(text)} ${problem}`);
  }
}

export interface Readings {
  features: Reading[];
  label?: Reading;
}

/** Looks at cells to tell how each column is to be read. */
export class Survey {
  private readonly features: ColumnSurvey[];
  private readonly label?: ColumnSurvey;

  constructor(origin: Origin, { features, label }: Selection, dateOrder: DateOrder | undefined) {
    this.features = features.map((column) => new ColumnSurvey(origin, column, dateOrder ?? column.given?.dateOrder));
    this.label = label && new ColumnSurvey(origin, label, undefined);
  }

  add(batch: Batch): void {
    for (const column of this.features) column.add(batch);
    this.label?.add(batch);
  }

  /** Throws if a column is ambiguous or holds a stray value. */
  readings(isGuess: boolean): Readings {
    const marks = new Set([...this.features, this.label].flatMap((column) => column?.provenMark ?? []));
    const fileMark = marks.size === 1 ? [...marks][0] : undefined;
    return {
      features: this.features.map((column) => column.featureReading(fileMark, isGuess)),
      label: this.label?.labelReading(fileMark, isGuess),
    };
  }
}
