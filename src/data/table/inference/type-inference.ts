// Decides each column's kind (numbers, dates or categories) and format (decimal mark, unit, date order).
//
// The decision must follow from all of a column's cells, or it would depend on the order of the rows. Yet one pass
// should be enough for an ordinary file. So the first rows give a guess, and the column builders throw an
// InferenceMismatch at any cell that could have changed it. Only then are the types inferred from the whole file, which
// is then read again or refused. With a stored schema, the first guess needs no rows at all.
import { flagOf, quoted } from '../../../core/text.js';
import { scalarsOf, textOf } from '../../read/cells.js';
import { locate, type Origin, placeName } from '../../read/faults.js';
import type { Batch, Scalar } from '../../read/row-source.js';
import { type DateOrder, parseDate } from '../values/dates.js';
import type { MissingValues } from '../values/missing.js';
import { type DecimalMark, inRange, parseNumber, splitUnit } from '../values/numbers.js';
import { type Example, FormatVotes } from './format-votes.js';
import { ColumnError, type ColumnFormat, type ColumnSchema, type SelectedColumn, VARYING } from './schema.js';

const MARK_FLAG = flagOf('decimalMark');

/** What the user's options settle for every column. */
interface ValueOptions {
  dateOrder?: DateOrder;
  decimalMark?: DecimalMark;
  missing: MissingValues;
}

/** Whether the text is a number or a date in any format. */
export function looksNumeric(text: string): boolean {
  if (!/[\d０-９]/.test(text)) return false;
  const values = [parseNumber(text, '.'), parseNumber(text, ','), parseDate(text, 'dmy'), parseDate(text, 'mdy')];
  return values.some((value) => !Number.isNaN(value));
}

class ColumnInference {
  private filledCount = 0;
  private width: number | undefined;
  private hasOtherWidths = false;
  private hasFractions = false;
  private readonly bare = new FormatVotes();
  private readonly amounts = new FormatVotes();
  private readonly dates = new FormatVotes();
  /** Empty unless every cell has the same. */
  private unit: string | undefined;

  constructor(
    private readonly origin: Origin,
    readonly column: SelectedColumn,
    private readonly options: ValueOptions,
  ) {}

  add({ rows, places }: Batch): void {
    const isCategory = this.column.given?.kind === 'category';
    rows.forEach((row, i) => {
      const cell = row[this.column.index];
      if (cell === null) return;
      const values = scalarsOf(cell);
      this.hasOtherWidths ||= values.length !== (this.width ??= values.length);
      if (!isCategory) for (const value of values) this.addValue(value, places[i]);
    });
  }

  private addValue(value: Scalar, place: number): void {
    const text = textOf(value);
    if (this.options.missing.has(text)) return;
    this.filledCount++;
    const withPoint = typeof value === 'number' ? inRange(value) : parseNumber(text, '.');
    const withComma = typeof value === 'number' ? withPoint : parseNumber(text, ',');
    this.hasFractions ||= Math.abs(withPoint % 1) > 0;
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
    const { dates } = this;
    const { dateOrder } = this.options;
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

  private get numbers(): FormatVotes {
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
  labelFormat(fileMark: DecimalMark | undefined, isGuess: boolean): ColumnFormat {
    const mark = this.kind === 'number' ? this.markOf(fileMark, isGuess) : { isMarkUnknown: true };
    return Object.assign(this.basics(isGuess), mark);
  }

  featureFormat(fileMark: DecimalMark | undefined, isGuess: boolean): ColumnFormat {
    const basics = this.basics(isGuess);
    if (basics.kind === 'category') return basics;
    if (basics.kind === 'date') return Object.assign(basics, { dateOrder: this.checkedDateOrder() });
    this.checkReadable(this.numbers, 'a number', 'Write all its numbers with one decimal mark.');
    return Object.assign(basics, this.markOf(fileMark, isGuess), { unit: this.unit });
  }

  private basics(isGuess: boolean): ColumnFormat {
    const { name, index, given } = this.column;
    const { missing } = this.options;
    // Only ids and categories come in lists of varying length. In a vector of amounts, another length is a fault.
    const holdsIds = this.kind === 'category' || (this.kind === 'number' && !this.hasFractions);
    const width = given?.width ?? (this.hasOtherWidths && holdsIds ? VARYING : (this.width ?? 1));
    return { name: given?.name ?? name, index, kind: this.kind, width, missing, isGuess, isKindGiven: !!given?.kind };
  }

  /** The column's own cells come first, then the user's option, the file's other columns, and training. */
  private markOf(
    fileMark: DecimalMark | undefined,
    isGuess: boolean,
  ): Pick<ColumnFormat, 'decimalMark' | 'isMarkUnknown' | 'markDoubt'> {
    const { provenMark, column, numbers } = this;
    const { disputed, proofs, proven = 0 } = numbers;
    const chosenMark = this.options.decimalMark;
    const contrary = chosenMark && provenMark !== chosenMark ? proofs[proven] : undefined;
    // Against the option, a column is read only if none of its cells is ambiguous. That takes all the rows to tell.
    if (contrary && (disputed || isGuess)) {
      throw this.fault(
        contrary,
        `does not have the decimal mark "${chosenMark}". Correct it, or give another ${MARK_FLAG}.`,
      );
    }
    const decimalMark = provenMark ?? chosenMark ?? fileMark ?? column.given?.decimalMark;
    if (!disputed || provenMark) return { decimalMark, isMarkUnknown: decimalMark === undefined };
    if (decimalMark === undefined && disputed.text.includes(',')) {
      throw this.fault(
        disputed,
        `could have a decimal comma or a thousands comma, and nothing in the file shows which. Give ${MARK_FLAG} . or ${MARK_FLAG} ,`,
      );
    }
    let doubt: string | undefined;
    if (decimalMark === undefined && !column.given?.kind) {
      doubt = `is read with a decimal point, but the point could mark thousands. If it does, give ${MARK_FLAG} , and if not, ${MARK_FLAG} .`;
    } else if (fileMark && fileMark !== decimalMark) {
      doubt = `is read with the decimal mark "${decimalMark}" of ${MARK_FLAG}, though other columns have "${fileMark}".`;
    }
    const error = doubt === undefined ? undefined : this.fault(disputed, doubt);
    // A later row may remove the doubt.
    if (error && isGuess) throw error;
    return { decimalMark, isMarkUnknown: decimalMark === undefined, markDoubt: error?.message };
  }

  private checkedDateOrder(): DateOrder | undefined {
    const { dates } = this;
    const { dateOrder } = this.options;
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

  private checkReadable({ unreadable, proofs, proven = 0 }: FormatVotes, what: string, mixedAdvice: string): void {
    if (unreadable) {
      const otherwise = this.column.given
        ? ''
        : `, or name the column in ${flagOf('categorical')} or ${flagOf('exclude')}`;
      throw this.fault(
        unreadable,
        `is not ${what}, as this column's values should be. Correct or empty it${otherwise}. If it stands for no value, give it to ${flagOf('missing')}.`,
      );
    }
    const [usual, odd] = [proofs[proven], proofs[1 - proven]];
    if (!usual || !odd) return;
    throw this.fault(
      odd,
      `does not agree with ${quoted(usual.text)} on ${placeName(this.origin, usual.place)}. ${mixedAdvice}`,
    );
  }

  private fault({ text, place }: Example, problem: string): Error {
    const { name } = this.column;
    return new ColumnError(name, `${locate(this.origin, place, name)}: ${quoted(text)} ${problem}`);
  }
}

export interface ColumnFormats {
  features: ColumnFormat[];
  label?: ColumnFormat;
}

/** Looks at cells to tell how each column is to be read. */
export class TypeInference {
  private readonly features: ColumnInference[];
  private readonly label?: ColumnInference;

  constructor(
    origin: Origin,
    { features, label }: { features: SelectedColumn[]; label?: SelectedColumn },
    options: ValueOptions,
  ) {
    this.features = features.map(
      (column) =>
        new ColumnInference(
          origin,
          column,
          column.given?.dateOrder ? { ...options, dateOrder: options.dateOrder ?? column.given.dateOrder } : options,
        ),
    );
    this.label = label && new ColumnInference(origin, label, { ...options, dateOrder: undefined });
  }

  add(batch: Batch): void {
    for (const column of this.features) column.add(batch);
    this.label?.add(batch);
  }

  /** Throws if a column is ambiguous or holds a stray value. */
  formats(isGuess: boolean): ColumnFormats {
    const marks = new Set([...this.features, this.label].flatMap((column) => column?.provenMark ?? []));
    const fileMark = marks.size === 1 ? [...marks][0] : undefined;
    // A label is in no schema, so in a later file it follows the features.
    const trainedMark =
      marks.size === 0
        ? this.features.find(({ column }) => column.given?.decimalMark)?.column.given?.decimalMark
        : undefined;
    return {
      features: this.features.map((column) => column.featureFormat(fileMark, isGuess)),
      label: this.label?.labelFormat(fileMark ?? trainedMark, isGuess),
    };
  }
}
