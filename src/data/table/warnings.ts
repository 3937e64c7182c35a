import { flagOf, quoted } from '../../core/text.js';
import { fold } from '../read/cells.js';
import { listNames } from '../read/faults.js';
import type { RowSource } from '../read/row-source.js';
import { looksNumeric } from './inference/type-inference.js';
import type { Column, ColumnSchema, ReadOptions, Table } from './table.js';
import { splitUnit } from './values/numbers.js';

const MIN_ROWS_TO_JUDGE = 20;
const SAMPLE_ROWS = 20_000;
const SAMPLE_KEYS = 1000;
const MIN_DISTINCT_NUMBERS = 5;
const ID_NAME = /(^|[^a-z])(id|idx|index|key|no|nr|number|uuid|unnamed)([^a-z]|$)/i;

export function warnOfOddColumns(source: RowSource, table: Table, options: ReadOptions): void {
  const { logger, columns: chosen, categorical = [] } = options;
  if (!logger) return;
  const warn = (message: string): void => logger.warn(`${table.path}: ${message}`);
  const unnamed = source.names.indexOf('');
  if (unnamed >= 0 && !chosen) warn(`column ${unnamed + 1} has no name, so it is left out.`);
  const meantAsCategories = new Set(categorical.map(fold));
  table.schema.columns.forEach((schema, i) => {
    const column = table.columns[i];
    const subject = `the column ${quoted(schema.name)}`;
    const advice = `give ${flagOf('exclude')} ${quoted(schema.name)}`;
    const usual = options.lists ? undefined : usualLength(column);
    if (usual) {
      warn(
        `${subject} is read as lists of ids of varying length, though nearly all rows have ${usual} values. ` +
          `If it is a vector, correct the other rows. If not, name it in ${flagOf('lists')}.`,
      );
    }
    const mixed = 'keys' in column && !meantAsCategories.has(fold(schema.name)) && adviceOnNumbers(column.keys);
    if (mixed)
      warn(`${subject} is read as categories, though most of its distinct values are numbers or dates. ${mixed}`);
    else if (chosen) return;
    else if (isEmpty(column)) warn(`${subject} has no values. To leave it out, ${advice}.`);
    else if (table.idColumn && looksLikeId(schema, column, table.rowCount)) {
      warn(`${subject} looks like another id: nearly every row has its own value. If it is, ${advice}.`);
    }
  });
}

/** Numbers are taken for categories when a word such as "missing" fills most rows, or when their units differ. */
function adviceOnNumbers(keys: readonly string[]): string | undefined {
  const sample = keys.slice(1, SAMPLE_KEYS);
  const words = sample.filter((key) => !looksNumeric(splitUnit(key).amount) && !looksNumeric(key));
  if (sample.length - words.length < Math.max(MIN_DISTINCT_NUMBERS, 2 * words.length)) return undefined;
  const otherwise = `If it does hold categories, name it in ${flagOf('categorical')}.`;
  if (words.length === 0) return `Give all its numbers one unit, or none. ${otherwise}`;
  return `If no value is meant by ${listNames(words, 3)}, list that in ${flagOf('missing')}. ${otherwise}`;
}

/** The length, above 1, that 95% of a varying column's lists have. A damaged vector looks like that. */
function usualLength({ starts }: Column): number | undefined {
  if (!starts) return undefined;
  const lengths = starts.subarray(1).map((end, row) => end - starts[row]);
  const median = lengths.sort()[lengths.length >> 1];
  const share = (lengths.lastIndexOf(median) + 1 - lengths.indexOf(median)) / lengths.length;
  return median > 1 && share >= 0.95 ? median : undefined;
}

function isEmpty(column: Column): boolean {
  return 'codes' in column ? column.keys.length === 1 : column.values.every(Number.isNaN);
}

function looksLikeId({ name, kind, width }: ColumnSchema, column: Column, rowCount: number): boolean {
  if (rowCount < MIN_ROWS_TO_JUDGE || width !== 1 || kind === 'date') return false;
  if ('codes' in column) return column.keys.length > 0.95 * rowCount;
  const sample = column.values.subarray(0, SAMPLE_ROWS);
  if (!sample.every(Number.isInteger) || new Set(sample).size < 0.99 * sample.length) return false;
  // Amounts can all differ too, so it takes a telling name, or numbers that fill their range or share one length.
  const sorted = sample.slice().sort();
  const [least, most] = [sorted[0], sorted[sorted.length - 1]];
  const isCode = least >= 1e7 && String(least).length === String(most).length;
  return most - least < 2 * rowCount || isCode || ID_NAME.test(name.replace(/(?<=[a-z])(?=[A-Z])/g, ' '));
}
