import { compareText } from '../read/cells.js';
import { keyAt } from '../table/columns.js';
import type { Field } from './encoding.js';
import type { ValueSample } from './value-sample.js';
import type { Column, ColumnSchema } from '../table/table.js';

/** A running mean and standard deviation (Welford's method). */
export class Moments {
  count = 0;
  mean = 0;
  private squaredDeviations = 0;

  add(value: number): void {
    const deviation = value - this.mean;
    this.mean += deviation / ++this.count;
    this.squaredDeviations += deviation * (value - this.mean);
  }

  get varies(): boolean {
    return this.squaredDeviations > 0;
  }

  /** The standard deviation, or 1 if the values do not vary. */
  get scale(): number {
    return Math.sqrt(this.squaredDeviations / this.count) || 1;
  }
}

/** What the training rows show of one field: its spread if it is a number, its categories otherwise. */
export class FieldStats {
  readonly field: Field;
  readonly moments = new Moments();
  missingCount = 0;
  /** Kept only where the field may be encoded by rank. */
  sample?: ValueSample;
  /** Undefined for numbers, and once there are more categories than `maxCategories`. */
  private counts: Map<string, number> | undefined;

  /** Without `maxCategories` the field is taken as a number. */
  constructor(
    readonly schema: ColumnSchema,
    element: number,
    private readonly maxCategories?: number,
  ) {
    this.field = { column: schema.name, element };
    if (maxCategories !== undefined) this.counts = new Map();
  }

  get isCategory(): boolean {
    return this.maxCategories !== undefined;
  }

  get varies(): boolean {
    if (this.isCategory) return this.counts?.size !== 1;
    return this.moments.varies || (this.missingCount > 0 && this.moments.count > 0);
  }

  add(column: Column, rows: Int32Array): void {
    const { width } = this.schema;
    const { element } = this.field;
    if (this.isCategory || 'codes' in column) return this.addCategories(column, rows);
    for (let i = 0; i < rows.length; i++) {
      const value = column.values[rows[i] * width + element];
      if (Number.isNaN(value)) this.missingCount++;
      else {
        this.moments.add(value);
        this.sample?.add(value);
      }
    }
  }

  private addCategories(column: Column, rows: Int32Array): void {
    for (let i = 0; i < rows.length && this.counts; i++) {
      const key = keyAt(column, rows[i] * this.schema.width + this.field.element);
      this.counts.set(key, (this.counts.get(key) ?? 0) + 1);
      if (this.counts.size > (this.maxCategories ?? 0)) this.counts = undefined;
    }
  }

  /** The categories seen at least so often, sorted; undefined if there were too many to keep. */
  vocabulary(minCount = 1): string[] | undefined {
    if (!this.counts) return undefined;
    const keys: string[] = [];
    for (const [key, count] of this.counts) if (count >= minCount) keys.push(key);
    return keys.sort(compareText);
  }
}
