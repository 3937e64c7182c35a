// One party's columns in bins, none of them too small to hide a row in.
import { Binner, describeBins, type Feature, TreeInputFitter } from '../../data/features/binning/tree-inputs.js';
import type { Bins } from '../../data/features/binning/bins.js';
import type { Source } from '../../data/table/source.js';

/** Categories have no order to merge them by, so more of them keep a bin of their own. */
const CATEGORY_BINS = 64;

/** A block's shared rows that have a label. */
export interface BlockRows {
  id: string;
  rows: Int32Array;
}

export interface BinnedColumn {
  name: string;
  /** What each bin holds, for people. */
  labels: string[];
  binCount: number;
  /** The bin of each row. */
  bins: Uint8Array;
}

export async function binColumns(
  source: Source,
  blocks: readonly BlockRows[],
  limits: { maxBins: number; minRows: number },
): Promise<BinnedColumn[]> {
  const rowCount = blocks.reduce((sum, { rows }) => sum + rows.length, 0);
  const fitter = new TreeInputFitter(source.first.schema);
  for (const { id, rows } of blocks) fitter.add(await source.read(id), rows);
  const maxCategories = Math.max(CATEGORY_BINS, limits.maxBins);
  const binner = new Binner(fitter.finish(), { ...limits, maxCategories }, rowCount);
  for (const { id, rows } of blocks) await binner.add(await source.read(id), rows);
  const layouts = await binner.finish();
  const columns = layouts.map(() => new Uint8Array(rowCount));
  let offset = 0;
  for (const { id, rows } of blocks) {
    (await binner.apply(layouts, await source.read(id), rows)).forEach((bins, at) => columns[at].set(bins, offset));
    offset += rows.length;
  }
  return columns.map((bins, at) => merged(binner.features[at], layouts[at], bins, limits.minRows));
}

/** The binner goes by a sample, and always sets missing values and rare categories apart, so some bins are still small. */
function merged(feature: Feature, layout: Bins, bins: Uint8Array, minRows: number): BinnedColumn {
  const groups = Array.from({ length: layout.binCount }, (_, bin) => ({ members: [bin], size: 0 }));
  for (let row = 0; row < bins.length; row++) groups[bins[row]].size++;
  const missingBin = layout.kind === 'ordered' && layout.hasRest ? layout.missingBin : -1;
  const holdsValues = ({ members }: { members: number[] }): boolean => members.some((bin) => bin !== missingBin);
  const smallest = (some: typeof groups): (typeof groups)[number] => some.reduce((a, b) => (b.size < a.size ? b : a));
  for (let small; groups.length > 1 && (small = smallest(groups)).size < minRows;) {
    const at = groups.indexOf(small);
    groups.splice(at, 1);
    const isRange = layout.kind === 'ordered' && holdsValues(small);
    const neighbours = isRange ? groups.slice(Math.max(0, at - 1), at + 1).filter(holdsValues) : [];
    const into = smallest(neighbours.length > 0 ? neighbours : groups);
    into.members = [...into.members, ...small.members].sort((a, b) => a - b);
    into.size += small.size;
  }
  const groupOfBin = new Uint8Array(256);
  groups.forEach(({ members }, group) => members.forEach((bin) => (groupOfBin[bin] = group)));
  for (let row = 0; row < bins.length; row++) bins[row] = groupOfBin[bins[row]];
  // Where no value is missing, no bin should be said to hold missing values.
  const described = { ...layout, missingBin };
  const labels = groups.map(({ members }) => {
    const values = members.filter((bin) => bin !== missingBin);
    if (values.length === 0 || values.length === members.length) return describeBins(feature, described, members);
    return `${describeBins(feature, described, values)}, or missing`;
  });
  return { name: feature.name, labels, binCount: groups.length, bins };
}
