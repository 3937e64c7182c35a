import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { FedbridgeError, invalidArgument } from '../../core/errors.js';
import { type Logger, silentLogger } from '../../core/logger.js';
import { deriveSeed } from '../../core/random.js';
import { flagOf, quoted } from '../../core/text.js';
import type { RowIds } from '../ids/row-ids.js';
import { listBlocks } from '../read/blocks.js';
import { fold } from '../read/cells.js';
import { EmptyFileError, listNames } from '../read/faults.js';
import { partitionsOf, withPartitions } from '../read/formats/parts.js';
import type { RowSource } from '../read/row-source.js';
import { digestRows } from './digest-rows.js';
import { buildTable, openOneTable, openRows, readTable } from './read-table.js';
import type { ReadOptions, Table } from './table.js';

/** The name of the only block of a source that is one table. */
export const WHOLE_FILE = '';

/** Training reads every block in each epoch, so the blocks that fit in this much memory are parsed only once. */
const MAX_CACHED_BYTES = 128 * 2 ** 20;
const BYTES_PER_ID = 100;
/** What is wrong with one block is usually wrong with all of them. */
const MAX_LATER_WARNINGS = 5;

export function allRows({ rowCount }: { rowCount: number }): Int32Array {
  return new Int32Array(rowCount).map((_, row) => row);
}

export function idsOf(table: Table): RowIds {
  if (table.ids) return table.ids;
  throw invalidArgument(`${table.path} has no ids. Name their column with ${flagOf('idColumn')}.`);
}

export async function isDirectory(path: string): Promise<boolean> {
  return path !== '-' && ((await stat(path).catch(() => undefined))?.isDirectory() ?? false);
}

/** A party's own data: one table, held in memory, or a directory of blocks that are read one at a time. */
export class Source {
  private readonly known: Set<string>;
  private readonly cached = new Map<string, Table>();
  private readonly blockReading: ReadOptions;
  /** Scoring comes with a schema, and reads each block only once. */
  private cacheRoom: number;

  private constructor(
    readonly path: string,
    readonly blockIds: string[],
    /** The table, or the first block that has rows. It settles how every column is read. */
    readonly first: Table,
    readonly firstId: string,
    reading: ReadOptions,
  ) {
    this.known = new Set(blockIds);
    this.cached.set(firstId, first);
    this.cacheRoom = reading.schema ? 0 : MAX_CACHED_BYTES;
    this.blockReading = { ...reading, schema: first.schema, logger: firstWarnings(reading.logger) };
  }

  /** `blocks` is a wildcard, or the ids of the blocks in the order in which to read them. */
  static async open(path: string, reading: ReadOptions, blocks?: string | string[]): Promise<Source> {
    const whole = (table: Table): Source => new Source(path, [WHOLE_FILE], table, WHOLE_FILE, reading);
    if (!(await isDirectory(path))) return whole(await readTable(path, reading));
    if (reading.oneTable) return whole(await buildTable(await openOneTable(path, reading, blocks), reading));
    const blockIds = Array.isArray(blocks) ? blocks : await listBlocks(path, blocks);
    const blockReading = { ...reading, duplicates: 'keep' } as const;
    const [firstId, first] = await firstWithRows(path, blockIds, blockReading, buildTable);
    return new Source(path, blockIds, first, firstId, blockReading);
  }

  get layout(): 'file' | 'blocks' {
    return this.blockIds[0] === WHOLE_FILE ? 'file' : 'blocks';
  }

  /** The id may come from the peer: none leads outside the directory, or to a file that the wildcard leaves out. */
  has(blockId: string): boolean {
    return this.known.has(blockId);
  }

  /** A block that `isNeededAgain` is kept, while there is room. */
  async read(blockId: string, isNeededAgain = true): Promise<Table> {
    const cached = this.cached.get(blockId);
    if (cached) return cached;
    if (!this.has(blockId)) throw this.missing(blockId);
    const rows = await openBlock(this.path, blockId, this.blockReading).catch(async (caught: unknown) => {
      await this.sizeOf(blockId);
      throw caught;
    });
    const table = await buildTable(rows, this.blockReading);
    rows.free?.();
    if (isNeededAgain && this.cacheRoom > 0 && (this.cacheRoom -= bytesOf(table)) >= 0) this.cached.set(blockId, table);
    return table;
  }

  /** Changes when the data does. Blocks go by name and size here, and by content as each is read. */
  async digest(isOrderKept: boolean): Promise<string> {
    if (this.layout === 'file') return digestRows(this.first, isOrderKept ? allRows(this.first) : undefined);
    const sizes: number[] = [];
    for (const id of this.blockIds) sizes.push(await this.sizeOf(id));
    // Stored digests were made without the unit.
    const columns = this.first.schema.columns.map((column) => ({ ...column, unit: undefined }));
    return deriveSeed(JSON.stringify([this.blockIds, sizes, { columns }])).toString('hex');
  }

  private async sizeOf(blockId: string): Promise<number> {
    const stats = await stat(join(this.path, blockId)).catch(() => undefined);
    if (!stats?.isFile()) throw this.missing(blockId);
    return stats.size;
  }

  private missing(blockId: string): Error {
    return new FedbridgeError(
      'INVALID_DATA',
      `The block ${quoted(blockId)} is missing from ${this.path}. Put it back.`,
    );
  }
}

/** Reads the first block that has rows. A join may leave empty blocks, and those do not show the columns' kinds. */
export async function firstWithRows<Result>(
  dir: string,
  blockIds: readonly string[],
  reading: ReadOptions,
  read: (rows: RowSource, reading: ReadOptions) => Promise<Result>,
): Promise<[id: string, result: Result]> {
  for (const id of blockIds) {
    try {
      const rows = await openBlock(dir, id, reading);
      if (rows.rowEstimate === 0) continue;
      const result = await read(rows, reading);
      const unused = [...partitionsOf(id).keys()].filter((name) => !rows.names.map(fold).includes(fold(name)));
      if (unused.length > 0 && !reading.schema) {
        reading.logger?.warn(
          `${dir}: the folders' names give the column ${listNames(unused)}, which blocks leave out. ` +
            `To use it, give ${flagOf('oneTable')}.`,
        );
      }
      return [id, result];
    } catch (caught) {
      if (!(caught instanceof EmptyFileError)) throw caught;
    }
  }
  throw new FedbridgeError('INVALID_DATA', `Every block in ${dir} is empty. Check the path.`);
}

/** A block gets a column from its folder's name only if a model or an option asks for that column. */
async function openBlock(dir: string, id: string, reading: ReadOptions): Promise<RowSource> {
  const rows = await openRows(join(dir, id), reading);
  if (!id.includes('=')) return rows;
  const {
    schema,
    labelColumn = '',
    validColumn = '',
    testColumn = '',
    weightColumn = '',
    columns = [],
    keep = [],
  } = reading;
  const asked = [
    ...(schema?.columns.map(({ name }) => name) ?? columns),
    labelColumn,
    validColumn,
    testColumn,
    weightColumn,
    ...keep,
  ].map(fold);
  return withPartitions(rows, new Map([...partitionsOf(id)].filter(([name]) => asked.includes(fold(name)))));
}

/** Passes on the first few warnings, once each, though a block is read many times. */
function firstWarnings(logger: Logger | undefined): Logger {
  const given = new Set<string>();
  const warn = (message: string): void => {
    if (given.size < MAX_LATER_WARNINGS && given.size < given.add(message).size) logger?.warn(message);
  };
  return { ...silentLogger, warn };
}

/** An estimate, with a little for each object. */
function bytesOf({ columns, labels, rowCount }: Table): number {
  const textBytes = (texts: readonly string[]): number => texts.reduce((sum, { length }) => sum + 32 + length, 0);
  const columnBytes = columns.map((column) =>
    'codes' in column ? column.codes.buffer.byteLength + textBytes(column.keys) : column.values.buffer.byteLength,
  );
  return (
    columnBytes.reduce((sum, bytes) => sum + bytes + 400, 4000 + BYTES_PER_ID * rowCount) +
    textBytes(labels?.texts ?? [])
  );
}
