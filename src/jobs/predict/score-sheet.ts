// The leader's results for one table, a typed array for each column of the CSV. Text is made only as it is written.
import { cellOf } from '../../core/csv.js';
import type { Target } from '../../data/features/target.js';
import type { Table } from '../../data/table/table.js';
import type { Contributions } from '../../methods/explainer.js';
import { outputWidth } from '../../metrics/scores.js';
import { mainCauses } from '../scoring/reasons.js';
import { predictionsFor } from '../scoring/predictions.js';

const PIECE_ROWS = 2048;
const SCORED_BY = { none: 0, both: 1, baseline: 2 } as const;

export interface SheetLayout {
  fallback?: boolean;
  reasons?: number;
  contributions?: boolean;
  /** The names that reasons and contributions go by. */
  causes: readonly string[];
}

export class ScoreSheet {
  private readonly width: number;
  private readonly scoredBy: Uint8Array;
  private readonly logits: Float32Array;
  private readonly reasonCount: number;
  private readonly reasons: Int32Array;
  /** The base, and then each cause. */
  private readonly contributions: Float64Array[];

  constructor(
    private readonly target: Target,
    private readonly table: Table,
    private readonly blockId: string,
    private readonly layout: SheetLayout,
  ) {
    const { rowCount } = table;
    this.width = outputWidth(target);
    this.scoredBy = new Uint8Array(rowCount);
    this.logits = new Float32Array(rowCount * this.width);
    this.reasonCount = layout.reasons ?? 0;
    this.reasons = new Int32Array(rowCount * this.reasonCount).fill(-1);
    const length = layout.contributions ? 1 + layout.causes.length : 0;
    this.contributions = Array.from({ length }, () => new Float64Array(rowCount));
  }

  add(rows: Int32Array, by: 'both' | 'baseline', logits: Float32Array, why?: Contributions): void {
    for (const row of rows) this.scoredBy[row] = SCORED_BY[by];
    scatter(logits, this.logits, rows);
    if (!why) return;
    if (this.reasonCount > 0) scatter(mainCauses(why, this.reasonCount), this.reasons, rows);
    if (this.layout.contributions)
      [why.base, ...why.byCause].forEach((values, at) => scatter(values, this.contributions[at], rows));
  }

  get unscoredRows(): Int32Array {
    return Int32Array.from(this.scoredBy.keys()).filter((row) => this.scoredBy[row] === SCORED_BY.none);
  }

  /** One id column is always `id`. A kept column whose name is taken gets `data:` in front. */
  header(): string {
    const { fallback, contributions, causes } = this.layout;
    const idColumns = this.table.ids?.columns ?? [];
    const names = [
      ...(idColumns.length > 1 ? idColumns : ['id']),
      ...['prediction', 'score', ...(fallback ? ['fallback'] : [])],
      ...Array.from({ length: this.reasonCount }, (_, rank) => `reason${rank + 1}`),
      ...(contributions ? ['(base)', ...causes].map((name) => `contribution:${name}`) : []),
    ];
    for (const { name } of this.table.kept) names.push(names.includes(name) ? `data:${name}` : name);
    return `${names.map(cellOf).join()}\n`;
  }

  /** The lines, many at a time. */
  *pieces(): Iterable<string> {
    const { table, width, reasonCount, scoredBy } = this;
    const causes = this.layout.causes.map(cellOf);
    for (let from = 0; from < table.rowCount; from += PIECE_ROWS) {
      const rows = Array.from({ length: Math.min(PIECE_ROWS, table.rowCount - from) }, (_, at) => from + at);
      const ids = rows.map((row) => table.ids?.written(row) ?? `${this.blockId}#${row + 1}`);
      const logits = this.logits.subarray(from * width, (from + rows.length) * width);
      let piece = '';
      for (const [at, { id, prediction, score }] of predictionsFor(this.target, ids, logits).entries()) {
        const row = from + at;
        const isScored = scoredBy[row] !== SCORED_BY.none;
        piece += typeof id === 'string' ? cellOf(id) : id.map(cellOf).join();
        piece += isScored ? `,${cellOf(prediction)},${cellOf(score)}` : ',,';
        if (this.layout.fallback) piece += scoredBy[row] === SCORED_BY.baseline ? ',1' : ',0';
        for (let rank = 0; rank < reasonCount; rank++)
          piece += `,${causes[this.reasons[row * reasonCount + rank]] ?? ''}`;
        for (const values of this.contributions) piece += isScored ? `,${Number(values[row].toPrecision(9))}` : ',';
        for (const { texts } of table.kept) piece += `,${cellOf(texts[row])}`;
        piece += '\n';
      }
      yield piece;
    }
  }
}

/** Copies each row of `from` to its place in `to`. */
function scatter(from: ArrayLike<number>, to: Record<number, number>, rows: Int32Array): void {
  const width = from.length / rows.length;
  for (let at = 0; at < rows.length; at++)
    for (let k = 0; k < width; k++) to[rows[at] * width + k] = from[at * width + k];
}
