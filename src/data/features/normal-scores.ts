// A value's normal score is the standard normal number of the same rank: 0 for the median, and 2 for the value that
// 97.7% are below. Only the order of the values counts, so no outlier, code or heavy tail can squeeze the rest together.
import { countAtMost, countBelow } from './value-sample.js';

/** A rising curve from values to scores. It is straight between its knots, and flat beyond the first and the last. */
export interface ScoreCurve {
  knots: number[];
  scores: number[];
}

/** Tukey's lambda distribution with this shape follows the normal one closely, and its quantiles have a closed form. */
const LAMBDA = 0.14;
const normalQuantile = (share: number): number => 4.91 * (share ** LAMBDA - (1 - share) ** LAMBDA);

/** The ranks of the knots, as shares of the rows. They are dense in the tails, where the scores change fastest. */
const KNOT_RANKS = Array.from({ length: 33 }, (_, at) => 1 / (1 + Math.exp(-Math.sinh((at - 16) / 5.5))));

/** No one value counts for more than this share of a column, so that a common code cannot hide the other values. */
const MAX_TIED_SHARE = 0.05;

/** The width of the narrowest range that holds half of the values. Up to half can be outliers without changing it. */
export function closestHalfWidth(sorted: Float64Array): number {
  const mostTied = Math.ceil(MAX_TIED_SHARE * sorted.length);
  const values = sorted.filter((value, at) => at < mostTied || value !== sorted[at - mostTied]);
  const half = values.length >> 1;
  let width = Infinity;
  for (let at = half; at < values.length; at++) width = Math.min(width, values[at] - values[at - half]);
  return width;
}

/** `sorted` is a sample of the values, and `min` and `max` are of them all. */
export function fitScoreCurve(sorted: Float64Array, { min, max }: { min: number; max: number }): ScoreCurve {
  const quantiles = KNOT_RANKS.map((rank) => sorted[Math.floor(rank * sorted.length)]);
  const knots = [...new Set([min, ...quantiles, max])];
  // Equal values share the middle of their ranks. The halves keep the smallest and the largest away from 0 and 1.
  const rankOf = (knot: number): number =>
    ((countBelow(sorted, knot) + countAtMost(sorted, knot)) / 2 + 0.5) / (sorted.length + 1);
  return { knots, scores: knots.map((knot) => Number(normalQuantile(rankOf(knot)).toFixed(4))) };
}

/** NaN stays NaN. */
export function scoreAt({ knots, scores }: ScoreCurve, value: number): number {
  if (Number.isNaN(value)) return NaN;
  const above = countBelow(knots, value);
  if (above === 0) return scores[0];
  if (above === knots.length) return scores[above - 1];
  const part = (value - knots[above - 1]) / (knots[above] - knots[above - 1]);
  return scores[above - 1] + part * (scores[above] - scores[above - 1]);
}
