// JSON objects as rows, whether they come from the lines of a file or from a request.
import { flagOf } from '../../../../core/text.js';
import { fold } from '../../cells.js';
import { dataError, locate, type Origin } from '../../faults.js';
import type { Cell, RowSource, Scalar } from '../../row-source.js';

export type JsonRow = Record<string, unknown>;

const LONG_INTEGER = /[:,[]\s*-?\d{16,}\s*[,}\]]/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"?|-?\d[\d.e+-]*/gi;
const MAX_CACHED_KEYS = 2 ** 16;

/** `JSON.parse`, but an integer that a double would round, such as a 64-bit id, comes as a string of its digits. */
export function parseJsonExactly(text: string): unknown {
  if (!LONG_INTEGER.test(text)) return JSON.parse(text);
  const isRounded = (token: string): boolean => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  return JSON.parse(text.replace(STRING_OR_NUMBER, (token) => (isRounded(token) ? `"${token}"` : token)));
}

export function asJsonRow(value: unknown, origin: Origin, place: number): JsonRow {
  if (typeof value === 'object' && value !== null && !Array.isArray(value)) return value as JsonRow;
  throw dataError(`${locate(origin, place)} is not a JSON object. Give each row as {"column": value, ...}.`);
}

/** Puts the fields of objects into their columns. Names match in any letter case, and an absent field is undefined. */
export class FieldMapper {
  private readonly indexOfName: Map<string, number>;
  private readonly indexOfKey = new Map<string, number>();

  constructor(
    private readonly origin: Origin,
    private readonly names: readonly string[],
    wanted: readonly number[],
  ) {
    this.indexOfName = new Map(wanted.map((index) => [fold(names[index]), index]));
  }

  cellsOf(object: JsonRow, place: number): (Cell | undefined)[] {
    const cells = new Array<Cell | undefined>(this.names.length).fill(undefined);
    for (const key of Object.keys(object)) {
      const index = this.indexOf(key);
      if (index < 0) continue;
      if (cells[index] !== undefined) {
        throw dataError(`${locate(this.origin, place, key)}: the field is there twice, in different spellings.`);
      }
      cells[index] = this.cellOf(object[key], place, key);
    }
    return cells;
  }

  private indexOf(key: string): number {
    let index = this.indexOfKey.get(key);
    if (index !== undefined) return index;
    index = this.indexOfName.get(fold(key)) ?? -1;
    if (this.indexOfKey.size < MAX_CACHED_KEYS) this.indexOfKey.set(key, index);
    return index;
  }

  private cellOf(value: unknown, place: number, key: string): Cell {
    if (!Array.isArray(value)) return this.scalarOf(value, place, key);
    const list = value.flat(8).map((item) => this.scalarOf(item, place, key));
    return list.length > 1 ? list : (list[0] ?? null);
  }

  private scalarOf(value: unknown, place: number, key: string): Scalar {
    if (typeof value === 'string' || typeof value === 'number' || typeof value === 'bigint') return value;
    if (value === null || value === undefined) return null;
    if (typeof value === 'boolean') return String(value);
    const otherwise = this.origin.unit === 'line' ? `, or name it in ${flagOf('exclude')}` : '';
    throw dataError(`${locate(this.origin, place, key)}: the value is an object. Flatten it into fields${otherwise}.`);
  }
}

/** Objects in memory. Each must have all the named fields, so that a misspelt one is not taken for a missing value. */
export function openObjects(path: string, objects: readonly unknown[], names: readonly string[]): RowSource {
  const origin = { path, unit: 'row' } as const;
  return {
    ...origin,
    format: 'json',
    names,
    rowEstimate: objects.length,
    describe: () => 'JSON objects',
    *batches(wanted) {
      const mapper = new FieldMapper(origin, names, wanted);
      const rows = objects.map((object, i) => {
        const cells = mapper.cellsOf(asJsonRow(object, origin, i + 1), i + 1);
        const absent = wanted.find((index) => cells[index] === undefined);
        if (absent === undefined) return cells as Cell[];
        throw dataError(`${locate(origin, i + 1, names[absent])}: the field is absent. Give null if it has no value.`);
      });
      yield { rows, places: rows.map((_, i) => i + 1) };
    },
  };
}
