import { hasCode } from '../core/errors.js';
import { silentLogger } from '../core/logger.js';
import { counted, aligned, flagOf, formatCount } from '../core/text.js';
import { compareText } from './read/cells.js';
import { listNames } from './read/faults.js';
import { describeIds } from './ids/id-kinds.js';
import { listBlocks } from './read/blocks.js';
import type { RowSource } from './read/row-source.js';
import { buildTable, openOneTable, openRows } from './table/read-table.js';
import { firstWithRows, isDirectory } from './table/source.js';
import {
  type CategoryColumn,
  type Column,
  type ColumnSchema,
  type Labels,
  type ReadOptions,
  type Table,
} from './table/table.js';
import { ColumnError } from './table/inference/schema.js';
import { TargetFitter } from './features/target.js';

const SHOWN_CATEGORIES = 4;
/** Each costs another pass over the file. */
const MAX_FAULTS = 10;
const TASKS = { bce: 'two classes', ce: 'classes', mse: 'regression' };

interface Inspected {
  table: Table;
  faults: ColumnError[];
}

/**
 * How a file, a pipe or a directory is read, column by column. It needs neither an id column nor a label column, unless
 * they are named.
 */
export async function inspectTable(path: string, given: ReadOptions = {}): Promise<string> {
  const warnings = new Set<string>();
  const options: ReadOptions = {
    idOptional: given.idColumn === undefined,
    labelOptional: given.labelColumn === undefined,
    ...given,
    labelColumn: given.labelColumn ?? 'label',
    logger: { ...silentLogger, warn: (message) => warnings.add(message) },
  };
  return describePath(path, options, warnings).catch((caught: unknown) => {
    // They may show the cause, such as a wrong encoding.
    for (const warning of warnings) given.logger?.warn(warning);
    throw caught;
  });
}

async function describePath(path: string, options: ReadOptions, warnings: Set<string>): Promise<string> {
  const isFolder = await isDirectory(path);
  if (!isFolder || options.oneTable) {
    const rows = await (isFolder ? openOneTable(path, options) : openRows(path, options));
    return describeTable(await readDespiteErrors(rows, options), options, warnings);
  }
  const ids = await listBlocks(path);
  const [, first] = await firstWithRows(path, ids, { ...options, duplicates: 'keep' }, readDespiteErrors);
  return (
    `${path} holds ${ids.length} blocks. The first settles how all are read.\n` +
    `${describeTable(first, options, warnings)}\nIf the files are the parts of one table, give ${flagOf('oneTable')}.`
  );
}

function describeTable({ table, faults }: Inspected, options: ReadOptions, warnings: Set<string>): string {
  const notes = [...warnings].map((warning) => `Warning: ${warning}`);
  const features = table.schema.columns.map((schema, i) => {
    const row = describeColumn(schema, table.columns[i]);
    return faults.some(({ column }) => column === schema.name) ? row.with(1, 'REFUSED') : row;
  });
  notes.push(...faults.map(({ message }) => `Refused: ${message}`));
  if (!table.ids) notes.push(`It has no id column. Name one with ${flagOf('idColumn')}.`);
  const size = `${counted(table.rowCount, 'row')}, ${counted(table.columns.length, 'feature column')}`;
  const grid = aligned([['Column', 'Read as', 'Missing', 'Values'], ...describeOthers(table, options), ...features]);
  return [`${table.path}: ${table.description}\n${size}`, grid.join('\n'), notes.join('\n')]
    .filter(Boolean)
    .join('\n\n');
}

/** A column that training would refuse is read as text here, so that the others can still be shown. */
async function readDespiteErrors(rows: RowSource, options: ReadOptions): Promise<Inspected> {
  const faults: ColumnError[] = [];
  for (;;) {
    const categorical = [...(options.categorical ?? []), ...faults.map(({ column }) => column)];
    try {
      return { table: await buildTable(rows, { ...options, categorical }), faults };
    } catch (caught) {
      if (!(caught instanceof ColumnError)) throw caught;
      if (categorical.includes(caught.column) || faults.length === MAX_FAULTS) throw faults[0] ?? caught;
      faults.push(caught);
    }
  }
}

/** The columns that are not features. */
function describeOthers(table: Table, { validColumn }: ReadOptions): string[][] {
  const { idColumn, ids, labels, isValid } = table;
  const rows: string[][] = [];
  if (idColumn && ids) rows.push([idColumn, 'id', '0', describeIds(ids)]);
  if (labels) {
    const missing = formatCount(countOf(labels.codes, (code) => code < 0));
    rows.push([labels.column, 'label', missing, describeLabels(table, labels)]);
  }
  if (validColumn && isValid)
    rows.push([validColumn, 'validation mark', '0', `${formatCount(countOf(isValid, Boolean))} true`]);
  return rows;
}

function describeLabels(table: Table, labels: Labels): string {
  const fitter = new TargetFitter({ loss: 'auto', scale: false });
  try {
    fitter.add(table);
    const { loss, classes } = fitter.finish();
    const values = classes ? listNames(classes, SHOWN_CATEGORIES) : describeRange(labels.numbers, formatNumber);
    return `${TASKS[loss]} (${loss}): ${values}`;
  } catch (caught) {
    if (hasCode(caught, 'INVALID_DATA')) return caught.message;
    throw caught;
  }
}

function describeColumn(schema: ColumnSchema, column: Column): string[] {
  const { name, kind, width, decimalMark, dateOrder, unit } = schema;
  const notes = [
    width > 1 && `list of ${width}`,
    column.starts && 'lists of varying length',
    decimalMark === ',' && 'decimal comma',
    dateOrder,
    unit,
  ];
  const readAs = [kind, ...notes.filter(Boolean)].join(', ');
  if ('codes' in column) {
    return [name, readAs, formatCount(countOf(column.codes, (code) => code === 0)), describeCategories(column)];
  }
  const range = describeRange(column.values, kind === 'date' ? formatDate : formatNumber);
  return [name, readAs, formatCount(countOf(column.values, Number.isNaN)), range];
}

function describeCategories({ codes, keys }: CategoryColumn): string {
  const counts = new Int32Array(keys.length);
  for (const code of codes) counts[code]++;
  const commonest = keys
    .map((key, code) => ({ key, count: counts[code] }))
    .slice(1)
    .sort((a, b) => b.count - a.count || compareText(a.key, b.key));
  const names = listNames(
    commonest.map(({ key }) => key),
    SHOWN_CATEGORIES,
  );
  return commonest.length === 0 ? 'none' : names;
}

function describeRange(values: Iterable<number>, format: (value: number) => string): string {
  let [least, most] = [Infinity, -Infinity];
  for (const value of values) {
    if (value < least) least = value;
    if (value > most) most = value;
  }
  return least > most ? 'none' : `${format(least)} to ${format(most)}`;
}

function formatNumber(value: number): string {
  return String(Number.isInteger(value) ? value : Number(value.toPrecision(7)));
}

function formatDate(seconds: number): string {
  return new Date(Math.round(seconds * 1000)).toISOString().replace(/T00:00:00\.000Z|\.000/, '');
}

function countOf(values: Iterable<number>, isCounted: (value: number) => boolean): number {
  let count = 0;
  for (const value of values) if (isCounted(value)) count++;
  return count;
}
