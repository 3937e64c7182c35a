// One party's histograms for the nodes of a level, and the best cut in them.
import type { BinLayout } from '../../../data/features/binning/bins.js';
import { cutCountOf, highBinsOf } from '../model/cuts.js';
import type { Quantized } from './objective.js';

/** Added to the sum of the hessians, it shrinks the value of a leaf with few rows. */
export const L2 = 10;

export interface Node {
  /** The exact sums over its rows, in the units of `Quantized`. */
  gradient: number;
  hessian: number;
  rowCount: number;
}

export class Histograms {
  /** Where each feature's pairs of sums start in a histogram. The last entry is a histogram's length. */
  private readonly offsets = [0];
  private readonly ranges: { first: number; end: number }[][];
  private byNode: Float64Array[] = [];

  constructor(private readonly layouts: readonly BinLayout[]) {
    for (const { binCount } of layouts) this.offsets.push(this.offsets[this.offsets.length - 1] + 2 * binCount);
    this.ranges = layouts.map((layout) => Array.from({ length: cutCountOf(layout) }, (_, i) => highBinsOf(layout, i)));
  }

  /**
   * Goes on to a level. `sums` are those of the `summed` nodes: the root, or one child of each node of the level above.
   * The other child is the parent less that one.
   */
  descend(nodes: readonly Node[], summed: readonly number[], sums: readonly Int32Array[]): void {
    const parents = this.byNode;
    this.byNode = new Array<Float64Array>(nodes.length);
    summed.forEach((node, parent) => {
      const child = (this.byNode[node] = this.withExactTotals(sums[parent], nodes[node]));
      if (nodes.length === 1) return;
      const sibling = (this.byNode[node ^ 1] = parents[parent]);
      for (let i = 0; i < child.length; i++) sibling[i] -= child[i];
    });
  }

  /** Calls `offer` with every cut's gain, summed over the nodes. */
  forEachGain(
    nodes: readonly Node[],
    { gradientUnit, hessianUnit }: Quantized,
    offer: (feature: number, index: number, gain: number) => void,
  ): void {
    const below = new Float64Array(2 * 257);
    this.ranges.forEach((ranges, feature) => {
      const gains = new Float64Array(ranges.length);
      const [start, end] = [this.offsets[feature], this.offsets[feature + 1]];
      nodes.forEach(({ gradient, hessian, rowCount }, node) => {
        if (rowCount < 2) return;
        const histogram = this.byNode[node];
        for (let i = 0; i < end - start; i++) below[i + 2] = below[i] + histogram[start + i];
        const unsplit = gradient ** 2 / (hessian * hessianUnit + L2);
        for (let i = 0; i < ranges.length; i++) {
          const from = 2 * ranges[i].first;
          const to = 2 * ranges[i].end;
          const g = below[to] - below[from];
          // Noise can make a sum of hessians negative.
          const h = Math.max(0, Math.min(hessian, below[to + 1] - below[from + 1]));
          const split = (g * g) / (h * hessianUnit + L2) + (gradient - g) ** 2 / ((hessian - h) * hessianUnit + L2);
          gains[i] += split - unsplit;
        }
      });
      gains.forEach((gain, index) => offer(feature, index, gain * gradientUnit ** 2));
    });
  }

  /** A feature's bins must add up to the node's sums. What they miss by is noise, and is taken off them evenly. */
  private withExactTotals(sums: Int32Array, { gradient, hessian, rowCount }: Node): Float64Array {
    if (rowCount === 0) return new Float64Array(sums.length);
    const histogram = new Float64Array(sums);
    this.layouts.forEach(({ binCount }, feature) => {
      for (let part = 0; part < 2; part++) {
        const [start, end] = [this.offsets[feature] + part, this.offsets[feature + 1]];
        let excess = -(part === 0 ? gradient : hessian);
        for (let i = start; i < end; i += 2) excess += histogram[i];
        for (let i = start; i < end; i += 2) histogram[i] -= excess / binCount;
      }
    });
    return histogram;
  }
}
