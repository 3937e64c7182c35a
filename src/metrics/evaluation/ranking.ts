// The figures that follow from the order of the scores. Rows with equal scores always move together.
import type { Decile } from './figures.js';

const ROC_POINTS = 100;
const DECILES = 10;

/** Rows from the highest score down, in runs of equal score. */
export class Ranking {
  readonly order: Uint32Array;
  /** Where each run ends in `order`. */
  private readonly ends: Uint32Array;

  constructor(scores: Float32Array) {
    this.order = descendingOrder(scores);
    const { order } = this;
    const ends = new Uint32Array(order.length);
    let count = 0;
    for (let at = 1; at <= order.length; at++)
      if (at === order.length || scores[order[at]] !== scores[order[at - 1]]) ends[count++] = at;
    this.ends = ends.subarray(0, count);
  }

  /** For each run, the sum of its rows' values. */
  sums(valueOf: (row: number) => number): Float64Array {
    const sums = new Float64Array(this.ends.length);
    this.forEachRow((row, run) => (sums[run] += valueOf(row)));
    return sums;
  }

  forEachRow(visit: (row: number, run: number) => void): void {
    const { order, ends } = this;
    for (let run = 0, at = 0; run < ends.length; run++) for (; at < ends[run]; at++) visit(order[at], run);
  }

  firstRowOf(run: number): number {
    return this.order[run === 0 ? 0 : this.ends[run - 1]];
  }
}

/** Sorting integers that hold the score above the row is several times quicker than sorting with a comparison. */
function descendingOrder(scores: Float32Array): Uint32Array {
  const bits = new Int32Array(scores.buffer, scores.byteOffset, scores.length);
  const keys = new BigUint64Array(scores.length);
  const words = new Uint32Array(keys.buffer);
  for (let row = 0; row < scores.length; row++) {
    words[2 * row] = row;
    words[2 * row + 1] = bits[row] < 0 ? bits[row] : bits[row] ^ 0x7fffffff;
  }
  keys.sort();
  return new Uint32Array(scores.length).map((_, at) => words[2 * at]);
}

export function sumOf(values: Float64Array): number {
  let sum = 0;
  for (let i = 0; i < values.length; i++) sum += values[i];
  return sum;
}

/** A figure with each row's influence on it. The influences' squares add up to its variance. */
export interface Estimate {
  value: number;
  influences: Float64Array;
}

export interface Discrimination {
  auc: Estimate;
  ks: number;
  prAuc: number;
  roc: [number, number][];
}

/** Needs both classes. The influences are DeLong's, with each row counting by its weight. */
export function discriminationOf(ranking: Ranking, labels: Float32Array, weights: Float32Array): Discrimination {
  const positives = ranking.sums((row) => labels[row] * weights[row]);
  const negatives = ranking.sums((row) => (1 - labels[row]) * weights[row]);
  const totals = [sumOf(negatives), sumOf(positives)];
  // For each class and run: the share of the other class that a row there is ranked rightly against.
  const placements = [new Float64Array(positives.length), new Float64Array(positives.length)];
  const roc: [number, number][] = [[0, 0]];
  let [auc, ks, prAuc, truePositives, falsePositives] = [0, 0, 0, 0, 0];
  for (let run = 0; run < positives.length; run++) {
    placements[0][run] = (truePositives + positives[run] / 2) / totals[1];
    placements[1][run] = 1 - (falsePositives + negatives[run] / 2) / totals[0];
    truePositives += positives[run];
    falsePositives += negatives[run];
    const [x, y] = [falsePositives / totals[0], truePositives / totals[1]];
    auc += (positives[run] / totals[1]) * placements[1][run];
    prAuc += (positives[run] / totals[1]) * (truePositives / (truePositives + falsePositives));
    ks = Math.max(ks, Math.abs(y - x));
    const [lastX, lastY] = roc[roc.length - 1];
    if (x + y - lastX - lastY >= 2 / ROC_POINTS || run === positives.length - 1)
      roc.push([Number(x.toFixed(4)), Number(y.toFixed(4))]);
  }
  const positiveCount = labels.reduce((count, label) => count + label, 0);
  const factors = [labels.length - positiveCount, positiveCount].map((count, label) => unbiased(count) / totals[label]);
  const influences = new Float64Array(labels.length);
  ranking.forEachRow((row, run) => {
    influences[row] = factors[labels[row]] * weights[row] * (placements[labels[row]][run] - auc);
  });
  return { auc: { value: auc, influences }, ks, prAuc, roc };
}

/** Corrects influences for their mean having been estimated from the same rows. */
export function unbiased(count: number): number {
  return Math.sqrt(count / (count - 1));
}

/** A run that straddles two deciles is shared between them, so that the order of equal scores makes no difference. */
export function decilesOf(
  ranking: Ranking,
  scores: ArrayLike<number>,
  actuals: ArrayLike<number>,
  weights: Float32Array,
): Decile[] {
  const runWeights = ranking.sums((row) => weights[row]);
  const runActuals = ranking.sums((row) => weights[row] * actuals[row]);
  const size = sumOf(runWeights) / DECILES;
  let [run, unused] = [0, runWeights[0]];
  return Array.from({ length: DECILES }, () => {
    const decile = { lowestScore: 0, meanScore: 0, actual: 0 };
    for (let room = size; room > size * 1e-9 && run < runWeights.length;) {
      const taken = Math.min(room, unused);
      decile.lowestScore = scores[ranking.firstRowOf(run)];
      decile.meanScore += (taken / size) * decile.lowestScore;
      decile.actual += (taken / size) * (runActuals[run] / runWeights[run]);
      room -= taken;
      if ((unused -= taken) <= size * 1e-9) unused = runWeights[++run];
    }
    return decile;
  });
}
