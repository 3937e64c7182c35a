// Finds the columns that give the label away, however they spell it. With the rows sorted by such a column,
// neighbouring rows have the same label, or for amounts nearly the same.
import { Random } from '../../core/random.js';
import { columnFinder, keyAt } from '../table/columns.js';
import type { Schema, Table } from '../table/table.js';

const SAMPLE_ROWS = 512;
/** On a scale from 0, for rows sorted by the label itself, to 1, for rows in random order. About 1 row in 100 may differ. */
const MAX_DISORDER = 0.04;
/** With fewer changes of label than this between neighbouring rows in random order, a column could sort them by luck. */
const MIN_CHANGES = 12;

interface SampledRow {
  label: number;
  values: (number | string)[];
}

export class LabelCopyFinder {
  private readonly names: string[];
  private readonly rows: SampledRow[] = [];
  /** Each class gets an equal part of the sample, so that a rare one is in it. */
  private readonly roomByClass: number[];

  /** Without `classCount` the labels are amounts. */
  constructor(
    { columns }: Schema,
    private readonly classCount?: number,
  ) {
    this.names = columns.filter(({ width }) => width === 1).map(({ name }) => name);
    this.roomByClass = new Array<number>(classCount ?? 1).fill(Math.max(4, Math.ceil(SAMPLE_ROWS / (classCount ?? 1))));
  }

  add(table: Table, rows: Int32Array, labels: Float32Array): void {
    const columns = this.names.map(columnFinder(table));
    for (let at = 0; at < rows.length && this.rows.length < SAMPLE_ROWS; at++) {
      const label = labels[at];
      if (Number.isNaN(label) || this.roomByClass[this.classCount ? label : 0]-- <= 0) continue;
      const values = columns.map((column) => ('codes' in column ? keyAt(column, rows[at]) : column.values[rows[at]]));
      // A value that is missing for just one class gives the label away too, so missing values sort together.
      this.rows.push({ label, values: values.map((value) => (Number.isNaN(value) ? Infinity : value)) });
    }
  }

  find(): string[] {
    // Shuffled first, since rows with equal values keep their order, and the file may be sorted by its labels.
    const shuffled = new Random('label copies').shuffle(this.rows);
    const sortedBy = (valueOf: (row: SampledRow) => number | string): SampledRow[] =>
      shuffled.toSorted((a, b) => Number(valueOf(a) > valueOf(b)) - Number(valueOf(a) < valueOf(b)));
    const byLabel = sortedBy(({ label }) => label);
    const [least, most] = [this.distanceAlong(byLabel), this.distanceAlong(shuffled)];
    const changes = shuffled.filter(({ label }, at) => at > 0 && label !== shuffled[at - 1].label).length;
    if (changes < MIN_CHANGES || most < 2 * least) return [];
    return this.names.filter(
      (_, at) => this.distanceAlong(sortedBy(({ values }) => values[at])) - least <= MAX_DISORDER * (most - least),
    );
  }

  /** The sum of the differences between the labels of neighbouring rows. Different classes differ by 1. */
  private distanceAlong(rows: SampledRow[]): number {
    let sum = 0;
    for (let at = 1; at < rows.length; at++) {
      const difference = Math.abs(rows[at].label - rows[at - 1].label);
      sum += this.classCount ? Math.min(1, difference) : difference;
    }
    return sum;
  }
}
