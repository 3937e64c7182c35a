// Turns the values of a Parquet column into the cells that a CSV file of the same table would have.
import { isUtf8 } from 'node:buffer';
import type { ParquetParsers, SchemaElement, SchemaTree } from 'hyparquet';
import { flagOf, quoted } from '../../../../core/text.js';
import { dataError } from '../../faults.js';
import type { Cell, Scalar } from '../../row-source.js';

const NANOS_PER_SECOND = 1_000_000_000n;
const NANOS_PER_DAY = 86_400n * NANOS_PER_SECOND;
const NANOS_PER_UNIT: Record<string, bigint> = { s: NANOS_PER_SECOND, ms: 1_000_000n, us: 1000n, ns: 1n };
const TIME_UNITS: Record<string, string> = { MILLIS: 'ms', MICROS: 'us', NANOS: 'ns' };
const MAX_EXACT_DIGITS = 15;
const BINARY_SAMPLE = 1000;
/** Fixed-width exports pad text with NULs. */
const PRINTABLE = /^(?:[\P{Cc}\t\r\n]*|\P{Cc}{4,}\0+)$/u;

export interface ColumnRequest {
  name: string;
  /** The unit of a pandas duration, which Parquet stores as a plain integer. */
  durationUnit?: string;
  /** A model was trained on this column's times or durations as plain integers. */
  keepsIntegers?: boolean;
}

const floorDivide = (value: bigint, by: bigint): bigint => value / by - BigInt(value % by < 0n);
const isoTime = (ms: number | bigint): string => new Date(Number(ms)).toISOString();

export const PARSERS: Partial<ParquetParsers> = {
  dateFromDays: (days) => isoTime(days * 86_400_000).slice(0, 10),
  timestampFromMilliseconds: isoTime,
  timestampFromMicroseconds: (us) => isoTime(floorDivide(us, 1000n)),
  timestampFromNanoseconds: (ns) => isoTime(floorDivide(ns, 1_000_000n)),
  jsonFromBytes: (bytes) => Buffer.from(bytes).toString(),
};

export class ColumnDecoder {
  private readonly convert?: (value: unknown) => Scalar;
  /** Whether a column of bytes with no declared meaning holds text. Its first values decide. */
  private holdsText?: boolean;

  /** This removes DECIMAL from the schema, so that the library gives exact integers and not rounded doubles. */
  constructor(
    private readonly path: string,
    readonly request: ColumnRequest,
    column: SchemaTree,
  ) {
    const leaf = leafOf(column);
    const { logical_type: logical, converted_type: converted } = leaf;
    const timeUnit = TIME_UNITS[logical?.type === 'TIME' ? logical.unit : (converted?.replace('TIME_', '') ?? '')];
    const { durationUnit, keepsIntegers } = request;
    if (converted === 'DECIMAL' || logical?.type === 'DECIMAL') {
      const scale = logical?.type === 'DECIMAL' ? logical.scale : (leaf.scale ?? 0);
      leaf.converted_type = undefined;
      this.convert = (value) => decimalOf(integerOf(value), scale);
    } else if (timeUnit && !keepsIntegers) {
      this.convert = (value) => timeOfDay(integerOf(value) * NANOS_PER_UNIT[timeUnit]);
    } else if (durationUnit && !keepsIntegers) {
      this.convert = (value) => durationOf(integerOf(value) * NANOS_PER_UNIT[durationUnit]);
    }
  }

  /** In a Float64Array NaN is a missing value. */
  cellsOf(values: ArrayLike<unknown>): Cell[] | Float64Array {
    const scalarOf = (value: unknown): Scalar => this.scalarOf(value, values);
    const cells = new Array<Cell>(values.length);
    let areNumbers = true;
    for (let i = 0; i < values.length; i++) {
      const value = values[i];
      const list = Array.isArray(value) ? (value.flat(Infinity) as unknown[]).map(scalarOf) : undefined;
      const cell = list ? (list.length > 1 ? list : (list[0] ?? null)) : scalarOf(value);
      areNumbers &&= cell === null || typeof cell === 'number';
      cells[i] = cell;
    }
    return areNumbers ? new Float64Array(cells.length).map((_, i) => (cells[i] as number | null) ?? NaN) : cells;
  }

  private scalarOf(value: unknown, column: ArrayLike<unknown>): Scalar {
    if (value === null || value === undefined) return null;
    if (typeof value === 'object' && !(value instanceof Uint8Array)) {
      throw dataError(
        `${this.path}: the column ${quoted(this.request.name)} holds structs or maps. ` +
          `Flatten it into columns, or name it in ${flagOf('exclude')}.`,
      );
    }
    if (this.convert) return this.convert(value);
    if (typeof value === 'bigint') return exact(value);
    if (typeof value === 'boolean') return String(value);
    if (!(value instanceof Uint8Array)) return value as Scalar;
    this.holdsText ??= isMostlyText(column);
    return this.holdsText && isUtf8(value) ? bufferOf(value).toString() : `0x${bufferOf(value).toString('hex')}`;
  }
}

function leafOf({ element, children }: SchemaTree): SchemaElement {
  return children.length > 0 ? leafOf(children[0]) : element;
}

function bufferOf(bytes: Uint8Array): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** Old writers store text as plain bytes. A hash or a packed integer is printable only now and then. */
function isMostlyText(column: ArrayLike<unknown>): boolean {
  const sample: Uint8Array[] = [];
  for (let i = 0; i < column.length && sample.length < BINARY_SAMPLE; i++) {
    for (const value of [column[i]].flat(Infinity)) if (value instanceof Uint8Array) sample.push(value);
  }
  return (
    sample.filter((bytes) => isUtf8(bytes) && PRINTABLE.test(bufferOf(bytes).toString())).length * 2 > sample.length
  );
}

function exact(integer: bigint): number | bigint {
  return Number.isSafeInteger(Number(integer)) ? Number(integer) : integer;
}

/** Bytes are big-endian two's complement. */
function integerOf(value: unknown): bigint {
  if (!(value instanceof Uint8Array)) return BigInt(value as number | bigint);
  return BigInt.asIntN(8 * value.length, BigInt(`0x0${bufferOf(value).toString('hex')}`));
}

/** A number if a double holds all its digits, and otherwise a big integer or text. */
function decimalOf(unscaled: bigint, scale: number): Scalar {
  const digits = String(unscaled < 0n ? -unscaled : unscaled).padStart(scale + 1, '0');
  const whole = `${unscaled < 0n ? '-' : ''}${digits.slice(0, digits.length - scale)}`;
  const fraction = digits.slice(digits.length - scale).replace(/0+$/, '');
  if (fraction === '') return exact(BigInt(whole));
  return whole.length + fraction.length > MAX_EXACT_DIGITS ? `${whole}.${fraction}` : Number(`${whole}.${fraction}`);
}

/** Such as `09:30:00` or `09:30:00.250000`, as Python writes it. */
function timeOfDay(nanos: bigint): string {
  const fraction = String(nanos % NANOS_PER_SECOND).padStart(9, '0');
  const clock = isoTime((nanos / NANOS_PER_SECOND) * 1000n).slice(11, 19);
  return Number(fraction) === 0 ? clock : `${clock}.${fraction.replace(/000$/, '')}`;
}

/** Such as `3 days 04:00:00`, as pandas writes it. */
function durationOf(nanos: bigint): string {
  const days = floorDivide(nanos, NANOS_PER_DAY);
  return `${days} days ${days < 0n ? '+' : ''}${timeOfDay(nanos - days * NANOS_PER_DAY)}`;
}
