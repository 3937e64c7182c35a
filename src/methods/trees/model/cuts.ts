// The ways to cut a feature's bins in two. Both parties number them alike, so the leader can name one by its index.
import type { BinLayout, Bins } from '../../../data/features/binning/bins.js';

/** A cut as a test of the value. The bit is 1 if `above < value <= atMost`, or if not, when `isInverted`. */
export interface CutRule {
  feature: number;
  above?: number;
  atMost?: number;
  /** A missing value fails every comparison, so this is also its bit. */
  isInverted: boolean;
}

/**
 * A category has a cut for each bin, against the others. An ordered feature has one after each bin of values, with the
 * missing values on the low side. If it has any, it has as many again with them on the high side, and one for them alone.
 */
export function cutCountOf({ kind, binCount, hasRest }: BinLayout): number {
  if (kind === 'category') return binCount > 2 ? binCount : binCount - 1;
  return hasRest ? 2 * binCount - 3 : binCount - 1;
}

/** The bins for which a cut's bit is 1: from `first` to before `end`. */
export function highBinsOf({ kind, binCount, hasRest }: BinLayout, cut: number): { first: number; end: number } {
  if (kind === 'category') return { first: cut, end: cut + 1 };
  if (!hasRest) return { first: cut + 1, end: binCount };
  const edgeCount = binCount - 2;
  return cut < edgeCount ? { first: cut + 1, end: binCount - 1 } : { first: cut - edgeCount + 1, end: binCount };
}

/** Each row's bit, eight to a byte with the first row lowest. */
export function bitsOf(layout: BinLayout, cut: number, bins: Uint8Array): Uint8Array {
  const { first, end } = highBinsOf(layout, cut);
  const bitOfBin = new Uint8Array(256).fill(1, first, end);
  const bits = new Uint8Array(Math.ceil(bins.length / 8));
  for (let row = 0; row < bins.length; row++) bits[row >> 3] |= bitOfBin[bins[row]] << (row & 7);
  return bits;
}

export function ruleOf(feature: number, bins: Bins, cut: number): CutRule {
  const { first, end } = highBinsOf(bins, cut);
  const [above, atMost] = [bins.edges[first - 1], bins.edges[end - 1]] as (number | undefined)[];
  const isMissingHigh = bins.kind === 'ordered' && bins.missingBin >= first && bins.missingBin < end;
  return isMissingHigh ? { feature, atMost: above, isInverted: true } : { feature, above, atMost, isInverted: false };
}

/** The groups of bins that these cuts cannot tell apart, in order. */
export function groupsOf(layout: BinLayout, cuts: readonly number[], setsMissingApart: boolean): number[][] {
  const ranges = cuts.map((cut) => highBinsOf(layout, cut));
  const groups = new Map<string, number[]>();
  // A category that training never saw comes after the last bin, unless that one holds the rest.
  const binCount = layout.binCount + Number(layout.kind === 'category' && !layout.hasRest);
  for (let bin = 0; bin < binCount; bin++) {
    const isMissing = setsMissingApart && layout.kind === 'ordered' && layout.hasRest && bin === binCount - 1;
    const key = isMissing ? 'missing' : ranges.map(({ first, end }) => Number(bin >= first && bin < end)).join('');
    groups.set(key, [...(groups.get(key) ?? []), bin]);
  }
  return [...groups.values()];
}
