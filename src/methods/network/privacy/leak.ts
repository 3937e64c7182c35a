// Measures how much the gradients that the leader sends give away about its labels.
import type { FloatTensor, Tensor, Tensors } from '../../../core/tensor.js';
import { rowSums } from './row-sums.js';

/** A norm's bin is its float32 exponent and first 9 bits of mantissa: steps of 0.2% or less, at any scale. */
const NORM_BIN_SHIFT = 14;
const NORM_BINS = 2 ** (31 - NORM_BIN_SHIFT);
const COSINE_BINS = 4096;

const floatCell = new Float32Array(1);
const floatCellBits = new Int32Array(floatCell.buffer);

function normBin(norm: number): number {
  floatCell[0] = norm;
  return (floatCellBits[0] & 0x7fffffff) >> NORM_BIN_SHIFT;
}

function cosineBin(cosine: number): number {
  return Math.min(COSINE_BINS - 1, ((cosine + 1) * (COSINE_BINS / 2)) | 0);
}

/** A score that ranks the labels backwards gives them away just as well. */
const leakOf = (auc: number): number => Math.max(auc, 1 - auc);

/**
 * Measures the AUC with which the follower could tell binary labels from the gradients that it is sent, pooled over an
 * epoch: by a row's norm, and by its cosine to the batch's mean clean gradient of positive rows.
 */
export class LeakMeter {
  private readonly norms = new ScoreHistogram(NORM_BINS);
  private readonly cosines = new ScoreHistogram(COSINE_BINS);

  /** Takes one batch's gradients before and after any noise or encoding. A row runs across all the tensors. */
  observe(clean: FloatTensor[], sent: FloatTensor[], isPositive: Float32Array): void {
    const rowCount = isPositive.length;
    if (rowCount === 0) return;
    const { sums, directionNorm } = rowSums(clean, sent, isPositive);
    for (let row = 0; row < rowCount; row++) {
      const norm = Math.sqrt(sums[2 * row]);
      const dot = sums[2 * row + 1];
      this.norms.add(normBin(norm), isPositive[row] > 0);
      // A batch with no positive row has no direction to compare with.
      if (directionNorm > 0) this.cosines.add(cosineBin(norm && dot / (norm * directionNorm)), isPositive[row] > 0);
    }
  }

  /** The scores since the last call, from 0.5 (nothing leaks) to 1. Undefined unless both labels were seen. */
  finishEpoch(): { normAuc: number; directionAuc: number } | undefined {
    const normAuc = this.norms.areaUnderRoc();
    const directionAuc = this.cosines.areaUnderRoc() ?? 0.5;
    this.norms.clear();
    this.cosines.clear();
    return normAuc === undefined ? undefined : { normAuc: leakOf(normAuc), directionAuc: leakOf(directionAuc) };
  }

  state(): Tensors {
    return { norms: this.norms.state(), cosines: this.cosines.state() };
  }

  restore(state: Tensors): void {
    this.norms.restore(state.norms);
    this.cosines.restore(state.cosines);
  }
}

/** Counts positive and negative rows by binned score, which gives an AUC in fixed memory and with no sorting. */
class ScoreHistogram {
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
