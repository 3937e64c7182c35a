import { counted, flagOf, formatCount } from '../../../core/text.js';
import { categoryKey, copyText, isList, scalarsOf, textOf } from '../../read/cells.js';
import { parseDate } from '../values/dates.js';
import { dataError, locate, type Origin } from '../../read/faults.js';
import { type CategoryColumn, type Column, type NumberColumn, withRoom } from './column.js';
import { MAX_CATEGORIES } from '../../read/limits.js';
import { inRange, mayHaveThousandsPoint, parseNumber, parsePlainNumber, splitUnit, stored } from '../values/numbers.js';
import { type Batch, PackedFloats, type Scalar } from '../../read/row-source.js';
import { type ColumnFormat, InferenceMismatch, VARYING } from '../inference/schema.js';
import { looksNumeric } from '../inference/type-inference.js';
import { TextIndex } from './text-index.js';

/** More room than this is taken only as rows arrive, since an estimate can be far off. */
const MAX_RESERVED_VALUES = 2 ** 28;
const MAX_SPELLINGS = 2 ** 12;

export interface ColumnBuilder {
  add(batch: Batch): void;
  finish(): Column;
}

export function columnBuilders(origin: Origin, formats: readonly ColumnFormat[], rowEstimate: number): ColumnBuilder[] {
  const rowWidth = formats.reduce((sum, { width }) => sum + (width || 1), 0);
  const rowCapacity = Math.floor(Math.min(rowEstimate * 1.25, MAX_RESERVED_VALUES / rowWidth));
  return formats.map((format) => {
    const Builder = format.kind === 'category' ? CategoryBuilder : NumberBuilder;
    if (format.width !== VARYING) return new Builder(origin, format, rowCapacity);
    return new ListBuilder(format.index, new Builder(origin, { ...format, index: 0, width: 1 }, rowCapacity));
  });
}

/** Lists of varying length. Their values are built as a column of single ones. */
class ListBuilder implements ColumnBuilder {
  private readonly starts = [0];

  constructor(
    private readonly index: number,
    private readonly values: ColumnBuilder,
  ) {}

  add({ rows, places }: Batch): void {
    const flat: Batch = { rows: [], places: [] };
    const before = this.starts[this.starts.length - 1];
    rows.forEach((row, i) => {
      for (const value of scalarsOf(row[this.index])) {
        if (value === null) continue;
        flat.rows.push([value]);
        flat.places.push(places[i]);
      }
      this.starts.push(before + flat.rows.length);
    });
    this.values.add(flat);
  }

  finish(): Column {
    return { ...this.values.finish(), starts: Int32Array.from(this.starts) };
  }
}

interface ValueSink {
  push(value: Scalar, place: number): void;
  pushList?(values: Scalar[], place: number): void;
  /** Adds nothing and returns false, if a value needs a closer look. */
  pushPacked?(floats: PackedFloats): boolean;
}

/** Passes each value of a column to the builder, and checks that its lists have one length. */
function forEachValue(
  origin: Origin,
  { index, width, name, isGuess }: ColumnFormat,
  { rows, places }: Batch,
  builder: ValueSink,
): void {
  for (let i = 0; i < rows.length; i++) {
    const cell = rows[i][index];
    if (width === 1 && !isList(cell)) {
      builder.push(cell, places[i]);
      continue;
    }
    if (cell instanceof PackedFloats && cell.length === width && builder.pushPacked?.(cell)) continue;
    const values = cell === null ? new Array<null>(width).fill(null) : scalarsOf(cell);
    if (values.length !== width) {
      if (isGuess) throw new InferenceMismatch(origin, places[i], name);
      throw dataError(
        `${locate(origin, places[i], name)}: it has ${counted(values.length, 'value')}, where other rows have ${width}. ` +
          `Pad the lists to one length, or name the column in ${flagOf('exclude')}. ` +
          `If they are ids or categories that vary in number, train with the column in ${flagOf('lists')}.`,
      );
    }
    if (builder.pushList) builder.pushList(values, places[i]);
    else for (const value of values) builder.push(value, places[i]);
  }
}

class NumberBuilder implements ColumnBuilder {
  private values: Float32Array | Float64Array;
  private wideIntegers: BigInt64Array | undefined;
  private length = 0;
  private hasMissing = false;
  private readonly mayBePlain: boolean;
  /** The guess saw no decimal mark at all, so a cell such as `1.250` calls for a look at the whole file. */
  private readonly watchesPoints: boolean;
  private readonly missingValues: Set<number> | undefined;

  constructor(
    private readonly origin: Origin,
    private readonly format: ColumnFormat,
    rowCapacity: number,
  ) {
    this.values = new (format.kind === 'date' ? Float64Array : Float32Array)(rowCapacity * format.width);
    this.mayBePlain = format.kind === 'number' && !format.unit;
    this.watchesPoints = format.isGuess && !!format.isMarkUnknown && !format.isKindGiven;
    this.missingValues = format.missing.valuesFor(format.kind === 'date' ? 'date' : 'number');
  }

  add(batch: Batch): void {
    this.values = withRoom(this.values, this.length + batch.rows.length * this.format.width);
    forEachValue(this.origin, this.format, batch, this);
  }

  /** Most lists hold small numbers that are parsed already, and those need none of the checks in `push`. */
  pushList(cells: Scalar[], place: number): void {
    const isPlain = this.mayBePlain && !this.missingValues?.size;
    for (let i = 0; i < cells.length; i++) {
      const cell = cells[i];
      if (isPlain && typeof cell === 'number' && Math.abs(cell) < 2 ** 24) this.values[this.length++] = stored(cell);
      else this.push(cell, place);
    }
  }

  pushPacked({ bytes, length }: PackedFloats): boolean {
    if (!this.mayBePlain || this.missingValues || !(this.values instanceof Float32Array)) return false;
    new Uint8Array(this.values.buffer).set(bytes, 4 * this.length);
    this.length += length;
    return true;
  }

  push(cell: Scalar, place: number): void {
    let value =
      this.mayBePlain && typeof cell === 'string' ? parsePlainNumber(cell, this.format.decimalMark ?? '.') : NaN;
    if (Number.isNaN(value)) value = this.parse(cell, place);
    if (this.missingValues?.has(stored(value))) value = NaN;
    else if (this.watchesPoints && typeof cell === 'string' && mayHaveThousandsPoint(cell)) {
      throw new InferenceMismatch(this.origin, place, this.format.name);
    }
    if (Math.abs(value) >= 2 ** 24) this.widenFor(value, cell);
    else if (Number.isNaN(value)) this.hasMissing = true;
    this.values[this.length++] = stored(value);
  }

  private parse(cell: Scalar, place: number): number {
    if (typeof cell === 'number' && this.mayBePlain && !Number.isNaN(inRange(cell))) return cell;
    const text = textOf(cell);
    if (this.format.missing.has(text)) return NaN;
    const value = this.parseText(text);
    if (Number.isNaN(value)) throw new InferenceMismatch(this.origin, place, this.format.name);
    return value;
  }

  private parseText(text: string): number {
    const { kind, dateOrder, unit, decimalMark = '.', isMarkUnknown, isGuess } = this.format;
    if (kind === 'date') return parseDate(text, dateOrder);
    if (isGuess && isMarkUnknown && text.includes(',')) return NaN;
    if (!unit) return parseNumber(text, decimalMark);
    const split = splitUnit(text);
    return split.unit === unit ? parseNumber(split.amount, decimalMark) : NaN;
  }

  private widenFor(value: number, cell: Scalar): void {
    if (this.values instanceof Float32Array && Math.fround(value) !== value) {
      const doubles = new Float64Array(this.values.length);
      doubles.set(this.values.subarray(0, this.length));
      this.values = doubles;
    }
    if (Math.abs(value) <= Number.MAX_SAFE_INTEGER || typeof cell === 'number' || !/^-?\d+$/.test(textOf(cell))) return;
    const integer = BigInt(textOf(cell));
    if (integer >= 2n ** 64n || integer < -(2n ** 63n)) return;
    this.wideIntegers = withRoom(this.wideIntegers ?? new BigInt64Array(0), this.values.length);
    this.wideIntegers[this.length] = integer;
  }

  finish(): NumberColumn {
    const { hasMissing, wideIntegers } = this;
    return { values: this.values.subarray(0, this.length), hasMissing, wideIntegers };
  }
}

class CategoryBuilder implements ColumnBuilder {
  private codes: Int32Array;
  private length = 0;
  private readonly keys = new TextIndex();
  /** Caches the code of a cell as it is written, to skip the work of normalising it. */
  private readonly codeOfCell = new Map<Scalar, number>();
  private readonly isNumeric = [false];
  /** The count of numbers and dates minus that of words. Unless it ends below 0, the guess of a category was wrong. */
  private numericLead = 0;

  constructor(
    private readonly origin: Origin,
    private readonly format: ColumnFormat,
    rowCapacity: number,
  ) {
    this.codes = new Int32Array(rowCapacity * format.width);
    this.keys.numberOf('');
  }

  add(batch: Batch): void {
    this.codes = withRoom(this.codes, this.length + batch.rows.length * this.format.width);
    forEachValue(this.origin, this.format, batch, this);
  }

  push(cell: Scalar, place: number): void {
    const code = this.codeOfCell.get(cell) ?? this.define(cell, place);
    if (code > 0) this.numericLead += this.isNumeric[code] ? 1 : -1;
    this.codes[this.length++] = code;
  }

  private define(cell: Scalar, place: number): number {
    const text = textOf(cell);
    const code = this.format.missing.has(text) ? 0 : this.codeOfKey(categoryKey(text), text, place);
    if (this.codeOfCell.size < MAX_SPELLINGS)
      this.codeOfCell.set(typeof cell === 'string' ? copyText(cell) : cell, code);
    return code;
  }

  private codeOfKey(key: string, text: string, place: number): number {
    const code = this.keys.numberOf(key);
    if (code > MAX_CATEGORIES) throw this.tooMany(place);
    if (code === this.isNumeric.length) this.isNumeric.push(this.isKindGuessed && looksNumeric(text));
    return code;
  }

  private get isKindGuessed(): boolean {
    return this.format.isGuess && !this.format.isKindGiven;
  }

  private tooMany(place: number): Error {
    return dataError(
      `${locate(this.origin, place, this.format.name)}: the column has more than ${formatCount(MAX_CATEGORIES)} ` +
        `categories, which is the limit. If it is an id or free text, name it in ${flagOf('exclude')}.`,
    );
  }

  finish(): CategoryColumn {
    if (this.isKindGuessed && this.numericLead >= 0) throw new InferenceMismatch(this.origin, 1, this.format.name);
    return { codes: this.codes.subarray(0, this.length), keys: this.keys.texts };
  }
}
