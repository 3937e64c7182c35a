import { flagOf, quoted } from '../../core/text.js';
import type { RowSource } from '../read/row-source.js';
import type { Column, ColumnSchema, ReadOptions, Table } from './table.js';

const MIN_ROWS_TO_JUDGE = 20;
const SAMPLE_ROWS = 20_000;
const ID_NAME = /(^|[^a-z])(id|idx|index|key|no|nr|number|uuid|unnamed)([^a-z]|$)/i;

export function warnOfOddColumns(source: RowSource, table: Table, { logger, columns: chosen }: ReadOptions): void {
  if (!logger || chosen) return;
  const warn = (message: string): void => logger.warn(`${table.path}: ${message}`);
  const unnamed = source.names.indexOf('');
  if (unnamed >= 0) warn(`column ${unnamed + 1} has no name, so it is left out.`);
  table.schema.columns.forEach((schema, i) => {
    const advice = `give ${flagOf('exclude')} ${quoted(schema.name)}`;
    if (isEmpty(table.columns[i])) warn(`the column ${quoted(schema.name)} has no values. To leave it out, ${advice}.`);
    else if (table.idColumn && looksLikeId(schema, table.columns[i], table.rowCount)) {
      warn(
        `the column ${quoted(schema.name)} looks like another id: nearly every row has its own value. If it is, ${advice}.`,
      );
    }
  });
}

function isEmpty(column: Column): boolean {
  return 'codes' in column ? column.keys.length === 1 : column.values.every(Number.isNaN);
}

function looksLikeId({ name, kind, width }: ColumnSchema, column: Column, rowCount: number): boolean {
  if (rowCount < MIN_ROWS_TO_JUDGE || width > 1 || kind === 'date') return false;
  if ('codes' in column) return column.keys.length > 0.95 * rowCount;
  const sample = column.values.subarray(0, SAMPLE_ROWS);
  if (!sample.every(Number.isInteger) || new Set(sample).size < 0.99 * sample.length) return false;
  // Amounts can all differ too, so it takes a telling name, or numbers that fill their range or share one length.
  const sorted = sample.slice().sort();
  const [least, most] = [sorted[0], sorted[sorted.length - 1]];
  const isCode = least >= 1e7 && String(least).length === String(most).length;
  return most - least < 2 * rowCount || isCode || ID_NAME.test(name.replace(/(?<=[a-z])(?=[A-Z])/g, ' '));
}
