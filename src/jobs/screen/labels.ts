// What the leader sums over every column's bins, and how it turns those sums into the column's worth.
import type { Target } from '../../data/features/target.js';
import { sumOf } from '../../metrics/evaluation/ranking.js';
import { type Screening, type Worth, worthForAmounts, worthForClasses } from '../../metrics/information-value.js';

/** Beyond this, the rarest classes count as one. */
export const MAX_SCREENED_CLASSES = 20;

export interface LabelSums extends Pick<Screening, 'measure' | 'classes' | 'mean'> {
  /** Each has a value for every row. */
  series: Float64Array[];
  /** `sums[series][bin]`. */
  worthOf: (sums: number[][]) => Worth;
}

export function areAlike(labels: Float32Array, weights: Float64Array): boolean {
  const counted = labels.filter((_, row) => weights[row] > 0);
  return counted.every((label) => label === counted[0]);
}

export function labelSumsOf(target: Target, labels: Float32Array, weights: Float64Array): LabelSums {
  const counted = labels.filter((_, row) => weights[row] > 0);
  const weight = sumOf(weights);
  const halfRow = (0.5 * weight) / counted.length;
  if (target.classes) return ofClasses(target.classes, labels, weights, halfRow);
  const { mean: offset = 0, scale = 1 } = target;
  const mean = sumOf(weights.map((one, row) => one * labels[row])) / weight;
  const deviations = weights.map((one, row) => one * scale * (labels[row] - mean));
  const variance = sumOf(deviations.map((one, row) => one * scale * (labels[row] - mean))) / weight;
  const moments = { weight, mean: offset + scale * mean, variance };
  return {
    measure: 'r2',
    mean: moments.mean,
    series: [weights, deviations],
    worthOf: (sums) => worthForAmounts(sums[0], sums[1], moments, halfRow),
  };
}

function ofClasses(names: string[], labels: Float32Array, weights: Float64Array, halfRow: number): LabelSums {
  const sizes = names.map(() => 0);
  labels.forEach((label, row) => (sizes[label] += weights[row]));
  const hasOthers = names.length > MAX_SCREENED_CLASSES;
  const commonest = [...names.keys()].sort((a, b) => sizes[b] - sizes[a]).slice(0, MAX_SCREENED_CLASSES - 1);
  const own = hasOthers ? commonest.sort((a, b) => a - b) : [...names.keys()];
  const seriesOfClass = names.map((_, k) => (own.includes(k) ? own.indexOf(k) : own.length));
  const classes = [...own.map((k) => names[k]), ...(hasOthers ? ['(other classes)'] : [])];
  const series = classes.map((_, k) => weights.map((one, row) => (seriesOfClass[labels[row]] === k ? one : 0)));
  const totals = series.map(sumOf);
  return {
    measure: names.length === 2 ? 'iv' : 'mean-iv',
    classes: names.length === 2 ? [names[1]] : classes,
    series,
    worthOf: (sums) => worthForClasses(sums, totals, halfRow),
  };
}
