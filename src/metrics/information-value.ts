// What a column alone says about the labels, worked out from sums over its bins.
import type { Role } from '../core/role.js';

/**
 * - `iv`: for two classes, the information value.
 * - `mean-iv`: for more, each class's information value against the rest, averaged by the classes' weights.
 * - `r2`: for amounts, the share of their variance that the bins' means explain.
 */
export type Measure = 'iv' | 'mean-iv' | 'r2';

export interface ScreenedBin {
  /** The values in it, or its number if the follower keeps those to itself. */
  label: string;
  /** Of the weight of all rows. */
  share: number;
  /** For two classes the share of positive rows, and for amounts their mean. */
  mean?: number;
  /** The weight of evidence for the positive class. With more than two classes, for each in turn. */
  woe?: number[];
}

export interface ScreenedColumn {
  party: Role;
  column: string;
  /** The column's worth, by the screening's measure. */
  iv: number;
  bins: ScreenedBin[];
}

export interface Screening {
  measure: Measure;
  /** The shared rows that have a label. */
  rows: number;
  /** The classes that `woe` has entries for. */
  classes?: string[];
  /** The mean label, for amounts. */
  mean?: number;
  /** The best first. */
  columns: ScreenedColumn[];
}

export interface Worth {
  iv: number;
  bins: Omit<ScreenedBin, 'label'>[];
}

const total = (values: readonly number[]): number => values.reduce((sum, value) => sum + value, 0);

/**
 * `sums[class][bin]` is a weight, and may have noise. `totals` has each class's exact weight. A bin with none of a class
 * would have infinite evidence, so it counts as holding `least`.
 */
export function worthForClasses(sums: readonly number[][], totals: readonly number[], least: number): Worth {
  const all = total(totals);
  const counted = totals.length === 2 ? [1] : [...totals.keys()];
  let iv = 0;
  const bins = sums[0].map((_, bin) => {
    const weights = sums.map((ofClass) => Math.max(0, ofClass[bin]));
    const weight = total(weights);
    const woe = counted.map((k) => {
      if (totals[k] === 0 || sums[0].length === 1) return 0;
      const inside = Math.max(least, weights[k]) / totals[k];
      const outside = Math.max(least, weight - weights[k]) / (all - totals[k]);
      iv += (counted.length === 1 ? 1 : totals[k] / all) * (inside - outside) * Math.log(inside / outside);
      return Math.log(inside / outside);
    });
    return { share: weight / all, mean: totals.length === 2 ? weights[1] / (weight || 1) : undefined, woe };
  });
  return { iv, bins };
}

export interface LabelMoments {
  weight: number;
  mean: number;
  variance: number;
}

/** `deviations` has each bin's weighted sum of the labels less their mean. */
export function worthForAmounts(
  weights: readonly number[],
  deviations: readonly number[],
  labels: LabelMoments,
  least: number,
): Worth {
  const shifts = deviations.map((sum, bin) => sum / Math.max(least, weights[bin]));
  const explained = total(shifts.map((shift, bin) => shift * deviations[bin])) / labels.weight;
  return {
    iv: Math.min(1, explained / labels.variance),
    bins: shifts.map((shift, bin) => ({ share: Math.max(0, weights[bin]) / labels.weight, mean: labels.mean + shift })),
  };
}
