// What growing a tree asks of the features of either party, and how the leader answers for its own.
import { setImmediate } from 'node:timers/promises';
import type { BinLayout } from '../../../data/features/binning/bins.js';
import { bitsOf } from '../model/cuts.js';
import type { Cut } from '../model/forest.js';

/** The leader's own sums pause after about this many additions, to let queries go out meanwhile. */
const ADDITIONS_BETWEEN_PAUSES = 2 ** 17;
/** No sum reaches 2^26 in size, so a double holds both of a pair exactly, and one addition serves for two. */
const HESSIAN_PLACE = 2 ** 27;

export type FeatureCut = Omit<Cut, 'party'>;

export interface FeatureHolder {
  readonly layouts: readonly BinLayout[];
  /** Whether it may give a cut that is not in use yet, when `usedCount` others of that feature are. */
  offers(feature: number, index: number, usedCount: number): boolean;
  /** For each wanted node, the sums of its training rows' pairs in each bin of each feature. */
  sums(pairs: Int32Array, nodeOfRow: Uint8Array, wanted: readonly number[]): Promise<Int32Array[]>;
  /**
   * Every row's bit for each of these cuts, eight to a byte. It is called at each level, even with no cut. It resolves to
   * undefined if a cut turns out not to be on offer, which `offers` says from then on.
   */
  bits(cuts: readonly FeatureCut[]): Promise<Uint8Array[] | undefined>;
}

/** Features whose bins are at hand. Each has a bin for every row, the training rows first. */
export class LocalFeatures implements FeatureHolder {
  /** The rows of the wanted nodes, and for each its pair as one number, and where its node's histogram starts. */
  private readonly listed: { rows: Int32Array; values: Float64Array; starts: Int32Array };

  constructor(
    readonly layouts: readonly BinLayout[],
    private readonly bins: readonly Uint8Array[],
    trainCount: number,
  ) {
    const [rows, starts] = [new Int32Array(trainCount), new Int32Array(trainCount)];
    this.listed = { rows, values: new Float64Array(trainCount), starts };
  }

  offers(): boolean {
    return true;
  }

  async sums(pairs: Int32Array, nodeOfRow: Uint8Array, wanted: readonly number[]): Promise<Int32Array[]> {
    // The queries go out first, so that the follower has work meanwhile.
    await setImmediate();
    const length = this.layouts.reduce((sum, { binCount }) => sum + binCount, 0);
    const joined = new Float64Array(wanted.length * length);
    const count = this.listRows(pairs, nodeOfRow, wanted, length);
    let [offset, additions] = [0, 0];
    for (const [feature, { binCount }] of this.layouts.entries()) {
      this.addRows(joined.subarray(offset), this.bins[feature], count);
      offset += binCount;
      if ((additions += count) < ADDITIONS_BETWEEN_PAUSES) continue;
      additions = 0;
      await setImmediate();
    }
    const all = new Int32Array(2 * joined.length);
    for (let i = 0; i < joined.length; i++) {
      all[2 * i + 1] = Math.round(joined[i] / HESSIAN_PLACE);
      all[2 * i] = joined[i] - all[2 * i + 1] * HESSIAN_PLACE;
    }
    return wanted.map((_, i) => all.subarray(2 * i * length, 2 * (i + 1) * length));
  }

  bits(cuts: readonly FeatureCut[]): Promise<Uint8Array[]> {
    return Promise.resolve(cuts.map(({ feature, index }) => bitsOf(this.layouts[feature], index, this.bins[feature])));
  }

  private listRows(pairs: Int32Array, nodeOfRow: Uint8Array, wanted: readonly number[], length: number): number {
    const { rows, values, starts } = this.listed;
    const startOfNode = new Int32Array(256).fill(-1);
    wanted.forEach((node, i) => (startOfNode[node] = i * length));
    let count = 0;
    for (let row = 0; row < rows.length; row++) {
      // A row that is not wanted is overwritten by the next, which is faster than a branch.
      const start = (starts[count] = startOfNode[nodeOfRow[row]]);
      rows[count] = row;
      values[count] = pairs[2 * row] + pairs[2 * row + 1] * HESSIAN_PLACE;
      count += ~start >>> 31;
    }
    return count;
  }

  private addRows(sums: Float64Array, bins: Uint8Array, count: number): void {
    const { rows, values, starts } = this.listed;
    for (let i = 0; i < count; i++) sums[starts[i] + bins[rows[i]]] += values[i];
  }
}
