// What growing a tree asks of the features of either party, and how the leader answers for its own.
import { setImmediate } from 'node:timers/promises';
import type { BinLayout } from '../../../data/features/binning/bins.js';
import { bitsOf } from '../model/cuts.js';
import type { Cut } from '../model/forest.js';

/** The leader's own sums pause after about this many additions, to let queries go out meanwhile. */
const ADDITIONS_BETWEEN_PAUSES = 2 ** 17;

export type FeatureCut = Omit<Cut, 'party'>;

export interface FeatureHolder {
  readonly layouts: readonly BinLayout[];
  /** How many distinct cuts of a feature may be used. */
  readonly maxCuts: number;
  /** For each wanted node, the sums of its training rows' pairs in each bin of each feature. */
  sums(pairs: Int32Array, nodeOfRow: Uint8Array, wanted: readonly number[]): Promise<Int32Array[]>;
  /** Every row's bit for each of these cuts, eight to a byte. It is called once a level, even with no cut. */
  bits(cuts: readonly FeatureCut[]): Promise<Uint8Array[]>;
}

/** Features whose bins are at hand. Each has a bin for every row, the training rows first. */
export class LocalFeatures implements FeatureHolder {
  readonly maxCuts: number = Infinity;
  private readonly rows: Int32Array;
  /** For each of `rows`, where its node's histogram starts. */
  private readonly starts: Int32Array;

  constructor(
    readonly layouts: readonly BinLayout[],
    private readonly bins: readonly Uint8Array[],
    trainCount: number,
  ) {
    this.rows = new Int32Array(trainCount);
    this.starts = new Int32Array(trainCount);
  }

  async sums(pairs: Int32Array, nodeOfRow: Uint8Array, wanted: readonly number[]): Promise<Int32Array[]> {
    const length = this.layouts.reduce((sum, { binCount }) => sum + 2 * binCount, 0);
    const all = new Int32Array(wanted.length * length);
    const count = this.listRows(nodeOfRow, wanted, length);
    let [offset, additions] = [0, 0];
    for (const [feature, { binCount }] of this.layouts.entries()) {
      this.addRows(all.subarray(offset), pairs, this.bins[feature], count);
      offset += 2 * binCount;
      if ((additions += count) < ADDITIONS_BETWEEN_PAUSES) continue;
      additions = 0;
      await setImmediate();
    }
    return wanted.map((_, i) => all.subarray(i * length, (i + 1) * length));
  }

  bits(cuts: readonly FeatureCut[]): Promise<Uint8Array[]> {
    return Promise.resolve(cuts.map(({ feature, index }) => bitsOf(this.layouts[feature], index, this.bins[feature])));
  }

  private listRows(nodeOfRow: Uint8Array, wanted: readonly number[], length: number): number {
    const { rows, starts } = this;
    const startOfNode = new Int32Array(256).fill(-1);
    wanted.forEach((node, i) => (startOfNode[node] = i * length));
    let count = 0;
    for (let row = 0; row < rows.length; row++) {
      // A row that is not wanted is overwritten by the next, which is faster than a branch.
      const start = (starts[count] = startOfNode[nodeOfRow[row]]);
      rows[count] = row;
      count += ~start >>> 31;
    }
    return count;
  }

  private addRows(sums: Int32Array, pairs: Int32Array, bins: Uint8Array, count: number): void {
    const { rows, starts } = this;
    for (let i = 0; i < count; i++) {
      const row = rows[i];
      const at = starts[i] + 2 * bins[row];
      sums[at] += pairs[2 * row];
      sums[at + 1] += pairs[2 * row + 1];
    }
  }
}
