import { setImmediate as nextTurn } from 'node:timers/promises';
import { invalidArgument } from '../../core/errors.js';
import { flagOf, quoted } from '../../core/text.js';
import { listBlocks } from '../read/blocks.js';
import { checkEncoding } from '../read/decode-text.js';
import { readFailure } from '../read/faults.js';
import { openFile } from '../read/formats/detect-format.js';
import { openObjects } from '../read/formats/json/objects.js';
import { openParts } from '../read/formats/parts.js';
import { MAX_BUSY_MS } from '../read/limits.js';
import type { Batch, OpenOptions, RowSource } from '../read/row-source.js';
import { explainRefusal, RefusedId } from './ids.js';
import { ColumnError, InferenceMismatch, type Schema } from './inference/schema.js';
import { TypeInference } from './inference/type-inference.js';
import { type Selection, selectColumns } from './select-columns.js';
import type { ReadOptions, Table } from './table.js';
import { TableBuilder } from './table-builder.js';
import { dateOrderOf } from './values/dates.js';
import { MissingValues } from './values/missing.js';
import { warnOfOddColumns } from './warnings.js';

const GUESS_ROWS = 200;
const GUESS_CELLS = 100_000;

/** Reads a file or a pipe of any format, which is told from its content. */
export async function readTable(path: string, options: ReadOptions = {}): Promise<Table> {
  return buildTable(await openRows(path, options), options);
}

/**
 * A table of features, without ids, from JSON objects whose values are parsed as those of a file are. Every row needs
 * each column of the schema, and an error names the row and the field: `the request, row 3, column "age": ...`.
 */
export function tableFromRows(
  name: string,
  rows: readonly unknown[],
  options: Pick<ReadOptions, 'missing' | 'decimalMark' | 'dateFormat' | 'keepsFormats'> & { schema: Schema },
): Promise<Table> {
  const { schema, missing, decimalMark, dateFormat, keepsFormats } = options;
  const source = openObjects(
    name,
    rows,
    schema.columns.map((column) => column.name),
  );
  return buildTable(source, { idColumn: '', idOptional: true, schema, missing, decimalMark, dateFormat, keepsFormats });
}

/** Opens a file once, for as many tables as are wanted. A pipe could not be opened again. */
export function openRows(path: string, options: ReadOptions): Promise<RowSource> {
  return explained(path, options, () => openFile(path, openOptionsOf(options)));
}

/** Opens the files of a directory as the parts of one table. */
export function openOneTable(dir: string, options: ReadOptions, blocks?: string | string[]): Promise<RowSource> {
  return explained(dir, options, async () =>
    openParts(dir, Array.isArray(blocks) ? blocks : await listBlocks(dir, blocks), openOptionsOf(options)),
  );
}

export function buildTable(source: RowSource, options: ReadOptions): Promise<Table> {
  return explained(
    source.path,
    options,
    async () => {
      // A change to the file is the true cause of whatever else went wrong.
      const table = await readColumns(source, options).finally(() => source.checkUnchanged?.());
      for (const warning of source.warnings?.() ?? []) options.logger?.warn(warning);
      if (!options.schema) warnOfOddColumns(source, table, options);
      return table;
    },
    source,
  );
}

async function explained<Result>(
  path: string,
  { signal, logger }: ReadOptions,
  work: () => Promise<Result>,
  source?: RowSource,
): Promise<Result> {
  try {
    return await work();
  } catch (caught) {
    signal?.throwIfAborted();
    // A wrong encoding or sheet is often why a column is not found.
    for (const warning of source?.warnings?.() ?? []) logger?.warn(warning);
    throw readFailure(path, caught);
  }
}

function idNamesIn(idColumn: string): string[] {
  return idColumn.split(',').map((name) => name.trim());
}

function openOptionsOf(options: ReadOptions): OpenOptions {
  const {
    idColumn = 'id',
    labelColumn,
    validColumn,
    testColumn,
    weightColumn,
    keep = [],
    schema,
    encoding,
    sheet,
    signal,
  } = options;
  return {
    keyNames: [
      ...new Set([idColumn, ...idNamesIn(idColumn)]),
      labelColumn,
      validColumn,
      testColumn,
      weightColumn,
    ].filter((name) => name !== undefined),
    features: schema && [...schema.columns, ...keep.map((name) => ({ name, kind: 'category' }))],
    encoding,
    fallbackEncoding: schema?.encoding,
    sheet,
    signal,
  };
}

/** Infers the formats from ever more rows, until they fit the whole file. type-inference.ts says why. */
async function readColumns(source: RowSource, options: ReadOptions): Promise<Table> {
  const selection = selectColumns(source, options);
  if (options.keepsFormats) return inferAndBuild(source, selection, options, 0);
  const guessRows = Math.min(GUESS_ROWS, Math.ceil(GUESS_CELLS / selection.features.length));
  const marks = new Set(options.schema?.columns.filter(({ kind }) => kind === 'number').map((c) => c.decimalMark));
  // A schema is itself a guess, unless its columns differ in their decimal marks.
  const isSettled = options.schema ? marks.size <= 1 : selection.features.length === 0 && !selection.label;
  for (const sampleRows of isSettled ? [0, guessRows] : [guessRows]) {
    try {
      return await inferAndBuild(source, selection, options, sampleRows);
    } catch (caught) {
      if (!(caught instanceof ColumnError || caught instanceof InferenceMismatch)) throw caught;
    }
  }
  return inferAndBuild(source, selection, options, Infinity);
}

async function inferAndBuild(
  source: RowSource,
  selection: Selection,
  options: ReadOptions,
  sampleRows: number,
): Promise<Table> {
  const { dateFormat } = options;
  const settings = rememberedSettings(options);
  const inference = new TypeInference(source, selection, {
    dateOrder: dateFormat === undefined ? undefined : dateOrderOf(dateFormat),
    decimalMark: settings.decimalMark,
    missing: new MissingValues(settings.missing),
  });
  let rowsLeft = sampleRows;
  for await (const { rows, places } of sampleRows > 0 ? batchesOf(source, selection, options, sampleRows) : []) {
    inference.add({ rows: rows.slice(0, rowsLeft), places });
    if ((rowsLeft -= rows.length) <= 0) break;
  }
  const builder = new TableBuilder(source, selection, inference.formats(sampleRows < Infinity), options);
  try {
    for await (const batch of batchesOf(source, selection, options, Infinity)) builder.add(batch);
  } catch (caught) {
    if (!(caught instanceof RefusedId && selection.ids)) throw caught;
    const batches = batchesOf(source, selection, options, Infinity);
    throw await explainRefusal(
      caught,
      { source, idColumns: selection.ids, used: usedColumns(selection), batches },
      options,
    );
  }
  return builder.finish(settings);
}

/** The options on which the values' meaning depends. A schema keeps them for later files, and options add to it. */
function rememberedSettings({ schema, encoding, missing = [], ...options }: ReadOptions): Omit<Schema, 'columns'> {
  const decimalMark = options.decimalMark ?? schema?.decimalMark;
  if (decimalMark !== undefined && !['.', ','].includes(decimalMark)) {
    throw invalidArgument(`${flagOf('decimalMark')} is "." or ",", not ${quoted(String(decimalMark))}.`);
  }
  const spellings = [...new Set([...(schema?.missing ?? []), ...missing])];
  const isLegacy = encoding !== undefined && !/^u(tf|cs)/i.test(checkEncoding(encoding));
  return {
    ...(spellings.length > 0 && { missing: spellings }),
    ...(decimalMark && { decimalMark }),
    ...(isLegacy && { encoding }),
  };
}

function usedColumns(selection: Selection): number[] {
  const uses = Object.values(selection) as Selection[keyof Selection][];
  return [...new Set(uses.flat().flatMap((column) => column?.index ?? []))];
}

/** Yields to the event loop now and then, so that heartbeats are still sent during a long read. */
async function* batchesOf(
  source: RowSource,
  selection: Selection,
  { signal }: ReadOptions,
  maxRows: number,
): AsyncIterable<Batch> {
  let turnAtMs = performance.now();
  for await (const batch of source.batches(usedColumns(selection), maxRows)) {
    yield batch;
    if (performance.now() - turnAtMs < MAX_BUSY_MS) continue;
    await nextTurn();
    signal?.throwIfAborted();
    turnAtMs = performance.now();
  }
}
