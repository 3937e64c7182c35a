// What each column looked like in the training rows, whatever the method and its encoding. A run stores it, so that
// scoring can tell when its input has changed (drift.ts). Shares are of the values that are not missing.
import { z } from 'zod';
import { parseStored } from '../features/stored-json.js';
import { countAtMost, sampleSizeFor, ValueSample } from '../features/value-sample.js';
import { compareText } from '../read/cells.js';
import { columnFinder, spanOf } from '../table/columns.js';
import type { Column, ColumnSchema, Schema, Table } from '../table/table.js';

const BIN_COUNT = 20;
const MAX_LISTED_CATEGORIES = 1000;
/** Bounds the memory for one column. Categories that first appear after this many count as rare. */
const MAX_COUNTED_CATEGORIES = 100_000;

const share = z.number().min(0).max(1);
/** `count` is the number of values that are not missing. The values of a list are taken together. */
const common = z.object({ name: z.string(), count: z.int().nonnegative(), missingCount: z.int().nonnegative() });

/** Bin i holds the values above `edges[i - 1]` and up to `edges[i]`. The last edge is the largest value. */
const numberProfile = common
  .extend({ kind: z.enum(['number', 'date']), min: z.number(), edges: z.array(z.number()), shares: z.array(share) })
  .refine(({ edges, shares }) => edges.length === shares.length, 'each edge needs a share');

/** The most common categories. `unlisted` is the share that others would have among new rows of the same kind. */
const categoryProfile = common
  .extend({ kind: z.literal('category'), categories: z.array(z.string()), shares: z.array(share), unlisted: share })
  .refine(({ categories, shares }) => categories.length === shares.length, 'each category needs a share');

const profile = z.array(z.discriminatedUnion('kind', [numberProfile, categoryProfile]));

export type NumberProfile = z.infer<typeof numberProfile>;
export type CategoryProfile = z.infer<typeof categoryProfile>;
export type Profile = z.infer<typeof profile>;

export function parseProfile(json: unknown, path: string): Profile {
  return parseStored(json, path, profile);
}

/** Calls `visit` with each of these rows' values: a number, a category's key, or undefined for a missing value. */
export function forEachValue(
  table: Table,
  column: Column,
  rows: Int32Array,
  visit: (value: number | string | undefined) => void,
): void {
  const cells = 'codes' in column ? column.codes : column.values;
  const keys = 'codes' in column ? column.keys : undefined;
  const width = cells.length / table.rowCount;
  for (let i = 0; i < rows.length; i++) {
    const [start, end] = spanOf(column, width, rows[i]);
    for (let at = start; at < end; at++) {
      const cell = cells[at];
      visit(keys ? keys[cell] || undefined : Number.isNaN(cell) ? undefined : cell);
    }
  }
}

const rounded = (value: number): number => Number(value.toPrecision(4));

class ColumnProfiler {
  private count = 0;
  private missingCount = 0;
  private readonly categoryCounts = new Map<string, { count: number }>();

  constructor(
    readonly schema: ColumnSchema,
    private readonly sample: ValueSample,
  ) {}

  readonly add = (value: number | string | undefined): void => {
    if (value === undefined) return void this.missingCount++;
    this.count++;
    if (typeof value === 'number') return this.sample.add(value);
    const known = this.categoryCounts.get(value);
    if (known) known.count++;
    else if (this.categoryCounts.size < MAX_COUNTED_CATEGORIES) this.categoryCounts.set(value, { count: 1 });
  };

  finish(): Profile[number] {
    const { count, missingCount } = this;
    const { name, kind } = this.schema;
    if (kind === 'category') return { name, kind, count, missingCount, ...this.categories() };
    return { name, kind, count, missingCount, ...this.bins() };
  }

  private bins(): Pick<NumberProfile, 'min' | 'edges' | 'shares'> {
    const sorted = this.sample.sorted();
    if (sorted.length === 0) return { min: 0, edges: [], shares: [] };
    const quantileAt = (bin: number): number => sorted[Math.ceil(((bin + 1) * sorted.length) / BIN_COUNT) - 1];
    const edges = [
      ...new Set([...Array.from({ length: BIN_COUNT - 1 }, (_, bin) => quantileAt(bin)), this.sample.max]),
    ];
    const counts = edges.map((edge) => countAtMost(sorted, edge));
    const shares = counts.map((count, bin) => rounded((count - (counts[bin - 1] ?? 0)) / sorted.length));
    return { min: this.sample.min, edges, shares };
  }

  private categories(): Pick<CategoryProfile, 'categories' | 'shares' | 'unlisted'> {
    const all = Array.from(this.categoryCounts, ([key, { count }]) => ({ key, count }));
    all.sort((a, b) => b.count - a.count || compareText(a.key, b.key));
    const listed = all.slice(0, MAX_LISTED_CATEGORIES);
    // A training row stands for a new one if its category would have been listed without it. So where all are listed,
    // the categories that were seen once estimate how many new rows will bring an unseen one (Good-Turing).
    const barelyListed = (all[MAX_LISTED_CATEGORIES]?.count ?? 0) + 1;
    const covered = listed.reduce((sum, { count }) => sum + (count > barelyListed ? count : 0), 0);
    return {
      categories: listed.map(({ key }) => key),
      shares: listed.map(({ count }) => rounded(count / this.count)),
      unlisted: rounded(1 - covered / (this.count || 1)),
    };
  }
}

/** Builds a profile from the training rows, block by block, in bounded memory. */
export class Profiler {
  private readonly columns: ColumnProfiler[];

  constructor({ columns }: Schema) {
    this.columns = columns.map((schema) => new ColumnProfiler(schema, new ValueSample(sampleSizeFor(columns.length))));
  }

  add(table: Table, rows: Int32Array): void {
    const findColumn = columnFinder(table);
    for (const { schema, add } of this.columns) forEachValue(table, findColumn(schema.name), rows, add);
  }

  finish(): Profile {
    return this.columns.map((column) => column.finish());
  }
}
