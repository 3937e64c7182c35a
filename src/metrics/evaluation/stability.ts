// Population stability: how far the scores, and each column, have moved from the training rows.
import * as z from 'zod';
import { forEachValue, type Profile } from '../../data/checks/profile.js';
import type { Target } from '../../data/features/target.js';
import { countAtMost, countBelow } from '../../data/features/value-sample.js';
import { columnFinder } from '../../data/table/columns.js';
import type { Table } from '../../data/table/table.js';
import { interpret } from '../scores.js';
import type { ScoredRows } from './evaluate.js';
import type { ColumnStability, ScoreStability, Stability } from './figures.js';

const SCORE_BANDS = 10;
/** Rarer categories share one band. */
const CATEGORY_BANDS = 20;
/** 95% of a normal distribution lies below this many deviations above its mean. */
const Z_ONE_SIDED = 1.645;

/** Band i holds the scores above `edges[i - 1]` and up to `edges[i]`. There is one more band than there are edges. */
const bandsShape = z
  .object({ rows: z.number().positive(), edges: z.array(z.number()), shares: z.array(z.number().nonnegative()) })
  .refine(({ edges, shares }) => shares.length === edges.length + 1);

/** The training rows' scores. Rows that have weights are compared with weighted training rows, and others with plain. */
export const scoreReferenceShape = z.object({ plain: bandsShape, weighted: bandsShape.optional() });

export type ScoreReference = z.infer<typeof scoreReferenceShape>;
type Bands = z.infer<typeof bandsShape>;
type Scored = Pick<ScoredRows, 'logits' | 'weights'>;

interface Sample {
  rows: number;
  shares: number[];
}

/** A band that is empty on one side counts half a row of the larger sample there, since the index would be infinite. */
function stabilityOf(trained: Sample, now: Sample): Stability {
  const least = 0.5 / Math.max(trained.rows, now.rows);
  let [psi, bandCount] = [0, 0];
  trained.shares.forEach((share, band) => {
    if (share === 0 && now.shares[band] === 0) return;
    const [before, after] = [share || least, now.shares[band] || least];
    psi += (after - before) * Math.log(after / before);
    bandCount++;
  });
  // Where nothing has changed, the index is a multiple of a chi-square. This is Wilson and Hilferty's quantile of that.
  const degrees = Math.max(1, bandCount - 1);
  const spread = 2 / (9 * degrees);
  const quantile = degrees * (1 - spread + Z_ONE_SIDED * Math.sqrt(spread)) ** 3;
  return { psi, chance: quantile * (1 / trained.rows + 1 / now.rows) };
}

function sampleOf(edges: number[], scores: ArrayLike<number>, weights?: Float32Array): Sample {
  const sums = new Array<number>(edges.length + 1).fill(0);
  for (let row = 0; row < scores.length; row++) sums[countBelow(edges, scores[row])] += weights?.[row] ?? 1;
  const total = sums.reduce((sum, one) => sum + one, 0);
  return { rows: scores.length, shares: sums.map((sum) => sum / total) };
}

/** What `predict` writes as a row's score, or in a regression as its prediction. */
function valuesOf(target: Target, logits: Float32Array): ArrayLike<number> {
  return interpret(target, logits)[target.classes ? 'scores' : 'predicted'];
}

/** Cuts the training rows' scores at their deciles. */
export function scoreReferenceOf(target: Target, { logits, weights }: Scored): ScoreReference {
  const scores = valuesOf(target, logits);
  const sorted = Float64Array.from(scores).sort();
  const cuts = Array.from({ length: SCORE_BANDS - 1 }, (_, band) => {
    const end = countAtMost(sorted, sorted[Math.ceil(((band + 1) * sorted.length) / SCORE_BANDS) - 1]);
    // Halfway to the next score, so that a common score stays in its band if its last digit changes.
    return (sorted[end - 1] + sorted[end]) / 2;
  });
  const edges = [...new Set(cuts.filter(Number.isFinite))];
  const bands = (sample: Sample): Bands => ({ ...sample, edges });
  const weighted = weights?.some(Boolean) ? bands(sampleOf(edges, scores, weights)) : undefined;
  return { plain: bands(sampleOf(edges, scores)), weighted };
}

/** Undefined without a row that counts. */
export function scoreStabilityOf(
  { plain, weighted }: ScoreReference,
  target: Target,
  { logits, weights }: Scored,
): ScoreStability | undefined {
  if (logits.length === 0) return undefined;
  const trained = (weights?.some(Boolean) && weighted) || plain;
  const now = sampleOf(trained.edges, valuesOf(target, logits), trained === plain ? undefined : weights);
  return { ...stabilityOf(trained, now), trained: trained.shares, now: now.shares };
}

interface ColumnBands extends Sample {
  name: string;
  bandOf(value: number | string | undefined): number;
}

/** The last band holds the missing values. */
function bandsOf(column: Profile[number]): ColumnBands {
  const { name, count, missingCount } = column;
  const rows = count + missingCount;
  const withMissing = (shares: number[]): number[] => [
    ...shares.map((share) => (share * count) / rows),
    missingCount / rows,
  ];
  if (column.kind !== 'category') {
    const edges = column.edges.slice(0, -1);
    const shares = withMissing(column.shares.length > 0 ? column.shares : [0]);
    const bandOf = (value?: number | string): number =>
      value === undefined ? edges.length + 1 : countBelow(edges, value as number);
    return { name, rows, shares, bandOf };
  }
  const common = column.shares.slice(0, CATEGORY_BANDS);
  const rest = column.categories.length > common.length ? 1 - common.reduce((sum, share) => sum + share, 0) : 0;
  const positions = new Map(column.categories.slice(0, CATEGORY_BANDS).map((category, band) => [category, band]));
  const bandOf = (value?: number | string): number =>
    value === undefined ? common.length + 1 : (positions.get(value as string) ?? common.length);
  return { name, rows, shares: withMissing([...common, Math.max(0, rest)]), bandOf };
}

/** Counts rows into the bands of each column's training profile. */
export class ColumnCounter {
  private readonly columns: ColumnBands[];

  /** A run that stored no profile has no columns to count. */
  constructor(profile: Profile = []) {
    this.columns = profile.map(bandsOf);
  }

  /** The counts of all columns' bands, end to end. */
  count(table: Table, rows: Int32Array): Float64Array {
    const findColumn = columnFinder(table);
    const counts = new Float64Array(this.columns.reduce((sum, { shares }) => sum + shares.length, 0));
    let offset = 0;
    for (const column of this.columns) {
      forEachValue(table, findColumn(column.name), rows, (value) => counts[offset + column.bandOf(value)]++);
      offset += column.shares.length;
    }
    return counts;
  }

  /** Takes what `count` gave for each block. The least stable column comes first. */
  stabilities(blocks: readonly Float64Array[]): ColumnStability[] {
    let offset = 0;
    const all = this.columns.flatMap((column) => {
      const counts = column.shares.map((_, band) => blocks.reduce((sum, block) => sum + block[offset + band], 0));
      offset += counts.length;
      const rows = counts.reduce((sum, count) => sum + count, 0);
      const now = { rows, shares: counts.map((count) => count / rows) };
      return rows > 0 && column.rows > 0 ? [{ column: column.name, ...stabilityOf(column, now) }] : [];
    });
    return all.sort((a, b) => b.psi - a.psi);
  }
}
