// The one input that trees take from the data: a number for each feature, where a list has a feature for each element.
import { flagOf, quoted } from '../../../core/text.js';
import { dataError } from '../../read/faults.js';
import { VARYING } from '../../table/inference/schema.js';
import { setImmediate } from 'node:timers/promises';
import { compareText, fold } from '../../read/cells.js';
import { columnFinder, keyAt } from '../../table/columns.js';
import type { Column, Schema, Table } from '../../table/table.js';
import { type Encoding, type Preprocess } from '../encoding.js';
import { type BinLimits, type Bins, binsOf, CategoryFitter, MAX_VALUE_BINS, OrderedFitter } from './bins.js';

export const TREE_INPUT = 'features';
/** Categories that first appear after this many others are taken as rare, which bounds the memory of counting. */
const MAX_COUNTED_CATEGORIES = 2 ** 20;
/** A rarer category is not stored by name. */
const MIN_CATEGORY_ROWS = 3;

export interface Feature {
  /** The column's name, and for a list also the element, as in `scores[2]`. */
  field: string;
  /** The same, unless this is a further feature of that field, for the categories that are new since an earlier run. */
  name: string;
  encoding: Encoding;
  width: number;
  isDate: boolean;
}

/** Learns the commonest categories from the training rows. Numbers and dates stay as they are. */
export class TreeInputFitter {
  private readonly fields: { column: string; element: number; width: number; counts?: Map<string, number> }[];

  constructor(private readonly schema: Schema) {
    // By name, so that the order of the columns makes no difference to the model.
    const columns = schema.columns.toSorted((a, b) => compareText(fold(a.name), fold(b.name)));
    const lists = columns.find(({ width }) => width === VARYING);
    if (lists) {
      const advice = `Name it in ${flagOf('exclude')}, or train a network.`;
      throw dataError(
        `The column ${quoted(lists.name)} holds lists of varying length, which only embeddings take. ${advice}`,
      );
    }
    this.fields = columns.flatMap(({ name, kind, width }) =>
      Array.from({ length: width }, (_, element) => ({
        column: name,
        element,
        width,
        counts: kind === 'category' ? new Map<string, number>() : undefined,
      })),
    );
  }

  /** Call it once for each block. */
  add(table: Table, rows: Int32Array): void {
    const findColumn = columnFinder(table);
    for (const { column: name, element, width, counts } of this.fields) {
      if (!counts) continue;
      const column = findColumn(name);
      for (const row of rows) {
        const key = keyAt(column, row * width + element);
        const count = counts.get(key) ?? 0;
        if (count > 0 || counts.size < MAX_COUNTED_CATEGORIES) counts.set(key, count + 1);
      }
    }
  }

  finish(): Preprocess {
    const encodings = this.fields.map(({ column, element, counts }): Encoding => {
      if (!counts) return { column, element, method: 'number' };
      const common = [...counts].filter(([, count]) => count >= MIN_CATEGORY_ROWS);
      common.sort(([a, aCount], [b, bCount]) => bCount - aCount || compareText(a, b));
      return { column, element, method: 'position', vocabulary: common.slice(0, MAX_VALUE_BINS).map(([key]) => key) };
    });
    const input = { name: TREE_INPUT, dtype: 'float64' as const, rowShape: [encodings.length], encodings };
    // A reader of version 1 knows neither these encodings nor the bits that go with them.
    return { formatVersion: 2, schema: this.schema, inputs: encodings.length > 0 ? [input] : [] };
  }
}

/** In the order of the input's entries. */
export function featuresOf({ schema, inputs }: Preprocess): Feature[] {
  const columns = new Map(schema.columns.map((column) => [column.name, column]));
  const counts = new Map<string, number>();
  return (inputs[0]?.encodings ?? []).map((encoding) => {
    const { width = 1, kind } = columns.get(encoding.column) ?? {};
    const field = width > 1 ? `${encoding.column}[${encoding.element}]` : encoding.column;
    const earlier = counts.get(field) ?? 0;
    counts.set(field, earlier + 1);
    return {
      field,
      name: earlier > 0 ? `${field} (new categories ${earlier})` : field,
      encoding,
      width,
      isDate: kind === 'date',
    };
  });
}

/** What the leader calls the follower's feature at this position, unless the follower shares its names. */
export function aliasOf(feature: number): string {
  return `f${feature + 1}`;
}

/** What `encodeRows` gives for one feature. Taking one at a time keeps a wide table from being copied whole. */
function valuesOf({ encoding, width }: Feature, column: Column, rows: Int32Array): Float64Array {
  const values = new Float64Array(rows.length);
  const { element } = encoding;
  if (encoding.method === 'position') {
    const positions = new Map(encoding.vocabulary.map((key, position) => [key, position]));
    for (let i = 0; i < rows.length; i++)
      values[i] = positions.get(keyAt(column, rows[i] * width + element)) ?? positions.size;
  } else if ('values' in column) {
    for (let i = 0; i < rows.length; i++) values[i] = column.values[rows[i] * width + element];
  } else values.fill(NaN);
  return values;
}

/** Finds and applies the bins of all features. */
export class Binner {
  readonly features: Feature[];
  private readonly fitters;

  /** `rowCount` counts the training rows of all blocks. */
  constructor(preprocess: Preprocess, limits: BinLimits, rowCount: number) {
    this.features = featuresOf(preprocess);
    this.fitters = this.features.map(({ encoding }) =>
      encoding.method === 'position'
        ? new CategoryFitter(limits, encoding.vocabulary.length)
        : new OrderedFitter(limits, rowCount),
    );
  }

  /** Call it once for each block, with its training rows. */
  async add(table: Table, rows: Int32Array): Promise<void> {
    const findColumn = columnFinder(table);
    await this.forEachFeature((feature, i) =>
      this.fitters[i].add(valuesOf(feature, findColumn(feature.encoding.column), rows)),
    );
  }

  finish(): Promise<Bins[]> {
    return this.forEachFeature((_, i) => this.fitters[i].finish());
  }

  /** For each feature, the bin of each of these rows. */
  apply(bins: readonly Bins[], table: Table, rows: Int32Array): Promise<Uint8Array[]> {
    const findColumn = columnFinder(table);
    return this.forEachFeature((feature, i) =>
      binsOf(bins[i], valuesOf(feature, findColumn(feature.encoding.column), rows)),
    );
  }

  /** A wide table takes seconds, so the event loop gets a turn after each feature. */
  private async forEachFeature<Result>(work: (feature: Feature, index: number) => Result): Promise<Result[]> {
    const results = [];
    for (const [index, feature] of this.features.entries()) {
      results.push(work(feature, index));
      await setImmediate();
    }
    return results;
  }
}

/** The values in some bins, for people: a range of an ordered feature, or a list of categories. */
export function describeBins({ encoding, isDate }: Feature, bins: Bins, members: readonly number[]): string {
  const { edges, hasRest, missingBin } = bins;
  if (encoding.method === 'position') {
    if (members.length > 1 || members[0] >= edges.length) return 'any other';
    return encoding.vocabulary[members[0]] || 'missing';
  }
  if (hasRest && members[0] === missingBin) return 'missing';
  const [above, atMost] = [edges[members[0] - 1], edges[members[members.length - 1]]] as (number | undefined)[];
  const text = (edge: number): string => (isDate ? new Date(1000 * edge).toISOString() : numberText(edge));
  const bounds = [above !== undefined && `above ${text(above)}`, atMost !== undefined && `up to ${text(atMost)}`];
  const range = bounds.filter(Boolean).join(' and ') || 'any value';
  return members.includes(missingBin) ? `${range}, or missing` : range;
}

/** An edge may have been rounded up to a float32, whose full digits would be noise. */
function numberText(edge: number): string {
  const short = Number(edge.toPrecision(7));
  return String(Math.fround(short) === edge ? short : edge);
}
