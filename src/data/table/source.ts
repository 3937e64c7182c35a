import { stat } from 'node:fs/promises';
import { deriveSeed } from '../../core/random.js';
import { FedbridgeError, invalidArgument } from '../../core/errors.js';
import { flagOf, quoted } from '../../core/text.js';
import type { RowIds } from '../ids/row-ids.js';
import { blockPath, listBlocks } from '../read/blocks.js';
import { readTable } from './read-table.js';
import { digestRows } from './digest-rows.js';
import type { ReadOptions, Table } from './table.js';

/** The name of the only block of a source that is one file. */
export const WHOLE_FILE = '';

export function allRows({ rowCount }: { rowCount: number }): Int32Array {
  return new Int32Array(rowCount).map((_, row) => row);
}

export function idsOf(table: Table): RowIds {
  if (table.ids) return table.ids;
  throw invalidArgument(`${table.path} has no ids. Name their column with ${flagOf('idColumn')}.`);
}

/** A join may leave empty blocks, and those show no columns. */
async function firstWithContent(dir: string, blockIds: string[]): Promise<[id: string, path: string]> {
  for (const id of blockIds) {
    const path = await blockPath(dir, id);
    if (path && (await stat(path)).size > 0) return [id, path];
  }
  throw new FedbridgeError('INVALID_DATA', `Every block in ${dir} is empty. Check the path.`);
}

/** A party's own data: one file, held in memory, or a directory of blocks that are read one at a time. */
export class Source {
  private known?: Set<string>;

  private constructor(
    readonly path: string,
    readonly blockIds: string[],
    /** The file, or the first block that is not empty. It settles how every column is read. */
    readonly first: Table,
    readonly firstId: string,
    private readonly reading: ReadOptions,
  ) {}

  static async open(path: string, reading: ReadOptions, wildcard?: string): Promise<Source> {
    const isDirectory = (await stat(path).catch(() => undefined))?.isDirectory();
    if (!isDirectory) return new Source(path, [WHOLE_FILE], await readTable(path, reading), WHOLE_FILE, reading);
    const blockIds = await listBlocks(path, wildcard);
    const blockReading = { ...reading, duplicates: 'keep' } as const;
    const [firstId, firstPath] = await firstWithContent(path, blockIds);
    const first = await readTable(firstPath, blockReading);
    return new Source(path, blockIds, first, firstId, { ...blockReading, schema: first.schema });
  }

  get layout(): 'file' | 'blocks' {
    return this.blockIds[0] === WHOLE_FILE ? 'file' : 'blocks';
  }

  /** The id may come from the peer: none leads outside the directory, or to a file that the wildcard leaves out. */
  has(blockId: string): boolean {
    return (this.known ??= new Set(this.blockIds)).has(blockId);
  }

  async read(blockId: string): Promise<Table> {
    return blockId === this.firstId ? this.first : readTable(await this.pathOf(blockId), this.reading);
  }

  /** Changes when the data does. Blocks go by name and size here, and by content as each is read. */
  async digest(isOrderKept: boolean): Promise<string> {
    if (this.layout === 'file') return digestRows(this.first, isOrderKept ? allRows(this.first) : undefined);
    const sizes: number[] = [];
    for (const id of this.blockIds) sizes.push((await stat(await this.pathOf(id))).size);
    return deriveSeed(JSON.stringify([this.blockIds, sizes, this.first.schema])).toString('hex');
  }

  private async pathOf(blockId: string): Promise<string> {
    const path = this.has(blockId) ? await blockPath(this.path, blockId) : undefined;
    if (path) return path;
    throw new FedbridgeError('INVALID_DATA', `The block ${quoted(blockId)} is missing from ${this.path}. Put it back.`);
  }
}
