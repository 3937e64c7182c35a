import type { Tensor } from '../../../core/tensor.js';

/** Counts positive and negative rows by binned score, which gives an AUC in fixed memory and with no sorting. */
export class ScoreHistogram {
  /** Two slots for each bin: its negative rows, then its positive rows. */
  private readonly counts: Uint32Array;
  /** Scores use few of the bins, so only this range is ever walked. */
  private firstBin = 0;
  private lastBin = 0;

  constructor(private readonly binCount: number) {
    this.counts = new Uint32Array(2 * binCount);
    this.clear();
  }

  add(bin: number, isPositive: boolean, count = 1): void {
    this.counts[2 * bin + (isPositive ? 1 : 0)] += count;
    if (bin < this.firstBin) this.firstBin = bin;
    if (bin > this.lastBin) this.lastBin = bin;
  }

  /** Rows in one bin count as ties. Undefined without rows of both kinds. */
  areaUnderRoc(): number | undefined {
    const { counts, firstBin, lastBin } = this;
    let negatives = 0;
    let positives = 0;
    let wins = 0;
    for (let bin = firstBin; bin <= lastBin; bin++) {
      wins += counts[2 * bin + 1] * (negatives + counts[2 * bin] / 2);
      negatives += counts[2 * bin];
      positives += counts[2 * bin + 1];
    }
    return positives > 0 && negatives > 0 ? wins / positives / negatives : undefined;
  }

  clear(): void {
    this.counts.fill(0, 2 * this.firstBin, 2 * this.lastBin + 2);
    this.firstBin = this.binCount;
    this.lastBin = -1;
  }

  /** A row of slot and count for each slot in use. */
  state(): Tensor {
    const pairs: number[] = [];
    for (let slot = 2 * this.firstBin; slot < 2 * this.lastBin + 2; slot++) {
      if (this.counts[slot] > 0) pairs.push(slot, this.counts[slot]);
    }
    return { dtype: 'int32', shape: [pairs.length / 2, 2], data: Int32Array.from(pairs) };
  }

  restore({ data }: Tensor): void {
    this.clear();
    const pairs = data as Int32Array;
    for (let i = 0; i < pairs.length; i += 2) this.add(pairs[i] >> 1, (pairs[i] & 1) === 1, pairs[i + 1]);
  }
}
