import { quoted } from '../../core/text.js';
import { fold } from '../read/cells.js';
import { dataError } from '../read/faults.js';
import type { Column, NumberColumn, Table } from './table.js';

/** A table's feature columns by name, in any letter case. */
export function columnFinder(table: Table): (name: string) => Column {
  const byName = new Map(table.schema.columns.map(({ name }, i) => [fold(name), table.columns[i]]));
  return (name) => {
    const column = byName.get(fold(name));
    if (!column) throw dataError(`${table.path} has no feature column ${quoted(name)}.`);
    return column;
  };
}

/** The integer at an index with all its digits, if a double cannot hold it. */
export function wideIntegerAt({ wideIntegers }: NumberColumn, index: number): bigint | undefined {
  return wideIntegers?.[index] || undefined;
}

/** Any value as a category: empty for a missing value. */
export function keyAt(column: Column, index: number): string {
  if ('codes' in column) return column.keys[column.codes[index]];
  const value = column.values[index];
  return Number.isNaN(value) ? '' : String(wideIntegerAt(column, index) ?? value);
}

/** The indices of a row's values, up to but without the second. */
export function spanOf({ starts }: Column, width: number, row: number): [start: number, end: number] {
  return starts ? [starts[row], starts[row + 1]] : [row * width, (row + 1) * width];
}

export function isMissingAt(column: Column, index: number): boolean {
  return 'codes' in column ? column.codes[index] === 0 : Number.isNaN(column.values[index]);
}
