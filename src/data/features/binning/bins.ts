// Sorts the values of a feature into at most 256 bins, for trees and for screening.
// `TreeInputFitter` (tree-inputs.ts) turns each feature into numbers, and `Binner` finds the edges between them.
import { mixBits } from '../../read/cells.js';

/** With the bin for missing values, a row's bin then fits in a byte. */
export const MAX_VALUE_BINS = 255;
/** Quantiles of this many rows are exact to well within a bin. */
const SAMPLE_ROWS = 50_000;

/** All that the other party is told about a feature's bins. */
export interface BinLayout {
  kind: 'ordered' | 'category';
  /** Each holds some training rows. */
  binCount: number;
  /** Whether the last bin holds the rest: an ordered feature's missing values, or the rare and unseen categories. */
  hasRest: boolean;
}

export interface Bins extends BinLayout {
  /** A value's bin is the number of edges below it. A category that training never saw may get `binCount`. */
  edges: number[];
  /** Where a missing value goes. If training saw none, that is the bin of the median. */
  missingBin: number;
}

export interface BinLimits {
  /** Not counting the bin of the missing values. */
  maxBins: number;
  /** For a feature of categories, in place of `maxBins`. */
  maxCategories?: number;
  /** A smaller bin is merged with a neighbour, or with the other rare categories. */
  minRows: number;
}

/** Sees one feature's values in all the training rows, block after block, and then gives its bins. */
export interface FeatureFitter {
  add(values: Float64Array): void;
  finish(): Bins;
}

export class OrderedFitter implements FeatureFitter {
  private readonly sample: Float64Array[] = [];
  private readonly sampleRate: number;
  private seenCount = 0;
  private missingCount = 0;

  constructor(
    private readonly limits: BinLimits,
    rowCount: number,
  ) {
    this.sampleRate = Math.min(1, SAMPLE_ROWS / rowCount);
  }

  add(values: Float64Array): void {
    const picked = new Float64Array(values.length);
    const bound = this.sampleRate * 2 ** 32;
    let count = 0;
    for (let i = 0; i < values.length; i++) {
      if (Number.isNaN(values[i])) this.missingCount++;
      else if (mixBits(this.seenCount + i) >>> 0 < bound) picked[count++] = values[i];
    }
    this.seenCount += values.length;
    this.sample.push(picked.slice(0, count));
  }

  finish(): Bins {
    const sorted = new Float64Array(this.sample.reduce((sum, { length }) => sum + length, 0));
    this.sample.reduce((at, part) => (sorted.set(part, at), at + part.length), 0);
    sorted.sort();
    const edges = quantileEdges(sorted, this.limits.maxBins, this.limits.minRows * this.sampleRate);
    const hasMissing = this.missingCount > 0 && this.missingCount < this.seenCount;
    const missingBin = hasMissing ? edges.length + 1 : edgesBelow(edges, sorted[sorted.length >> 1]);
    return { kind: 'ordered', binCount: edges.length + 1 + Number(hasMissing), hasRest: hasMissing, edges, missingBin };
  }
}

/** Takes positions in a vocabulary that is sorted by frequency. The rare categories share the last bin. */
export class CategoryFitter implements FeatureFitter {
  private readonly counts: Float64Array;

  constructor(
    private readonly limits: BinLimits,
    private readonly vocabularySize: number,
  ) {
    this.counts = new Float64Array(vocabularySize + 1);
  }

  add(values: Float64Array): void {
    for (let i = 0; i < values.length; i++) this.counts[values[i]]++;
  }

  finish(): Bins {
    const { counts, limits } = this;
    const { maxCategories: maxBins = limits.maxBins } = limits;
    let ownCount = 0;
    while (ownCount < Math.min(this.vocabularySize, maxBins) && counts[ownCount] >= limits.minRows) ownCount++;
    const hasOthers = counts.subarray(ownCount).some((count) => count > 0);
    if (hasOthers && ownCount === maxBins) ownCount--;
    const edges = Array.from({ length: ownCount }, (_, position) => position + 0.5);
    return { kind: 'category', binCount: ownCount + Number(hasOthers), hasRest: hasOthers, edges, missingBin: 0 };
  }
}

export function binsOf({ edges, missingBin }: Bins, values: Float64Array): Uint8Array {
  // Padded to a power of two, the search takes the same steps for every value, and so has no branch to mispredict.
  const padded = new Float64Array(2 ** Math.ceil(Math.log2(edges.length + 1))).fill(Infinity);
  padded.set(edges);
  const bins = new Uint8Array(values.length);
  for (let i = 0; i < values.length; i++) {
    const value = values[i];
    let bin = 0;
    for (let step = padded.length >> 1; step > 0; step >>= 1) bin += step & -Number(padded[bin + step - 1] < value);
    bins[i] = Number.isNaN(value) ? missingBin : bin;
  }
  return bins;
}

function edgesBelow(edges: readonly number[], value: number): number {
  return edges.filter((edge) => edge < value).length;
}

/** Bins of about equal size. A value that fills a bin alone gets one, and the other bins are spent on the rest. */
function quantileEdges(sorted: Float64Array, maxBins: number, minRows: number): number[] {
  const starts: number[] = [];
  for (let i = 0; i < sorted.length; i++) if (i === 0 || sorted[i] !== sorted[i - 1]) starts.push(i);
  const counts = starts.map((start, i) => (starts[i + 1] ?? sorted.length) - start);
  let [lightRowsLeft, heavyLeft, heavyFrom] = [sorted.length, 0, Infinity];
  for (const count of Int32Array.from(counts).sort().reverse()) {
    if (count < heavyFrom && count < lightRowsLeft / Math.max(1, maxBins - heavyLeft)) break;
    [lightRowsLeft, heavyLeft, heavyFrom] = [lightRowsLeft - count, heavyLeft + 1, count];
  }
  const edges: number[] = [];
  for (let i = 0, binStart = 0, lightRows = 0; i + 1 < starts.length && edges.length + 1 < maxBins; i++) {
    const end = starts[i + 1];
    const binsLeft = maxBins - edges.length;
    const isHeavy = counts[i] >= heavyFrom;
    if (isHeavy) heavyLeft--;
    else lightRows += counts[i];
    const share = lightRows / (lightRowsLeft / Math.max(1, binsLeft - heavyLeft));
    const isFull = isHeavy || share >= (counts[i + 1] >= heavyFrom ? 0.5 : 1) || starts.length - i <= binsLeft;
    if (!isFull || end - binStart < minRows || sorted.length - end < minRows) continue;
    edges.push(edgeBetween(sorted[end - 1], sorted[end]));
    [binStart, lightRowsLeft, lightRows] = [end, lightRowsLeft - lightRows, 0];
  }
  return edges;
}

/** A number with few digits near the middle, so that a scorecard reads well. */
function edgeBetween(below: number, above: number): number {
  const middle = below + (above - below) / 2;
  for (let digits = 1; digits <= 17; digits++) {
    const short = Number(middle.toPrecision(digits));
    // A table rounds small values to float32. A value that is written as the edge must not land above it.
    const edge = Math.abs(short) < 2 ** 24 ? Math.max(short, Math.fround(short)) : short;
    if (Math.abs(edge - middle) <= (above - below) / 4 && edge < above) return edge;
  }
  return below;
}
