// Folds trees of one level into a table of points.
import type { Role } from '../../../core/role.js';
import type { BinLayout } from '../../../data/features/binning/bins.js';
import { groupsOf, highBinsOf } from './cuts.js';
import type { Cut, Forest } from './forest.js';

/** For each feature, the groups of bins that the cuts tell apart. A feature without a cut has none. */
export function scorecardGroups(layouts: readonly BinLayout[], cuts: readonly Omit<Cut, 'party'>[]): number[][][] {
  return layouts.map((layout, feature) => {
    const own = cuts.flatMap((cut) => (cut.feature === feature ? [cut.index] : []));
    return own.length > 0 ? groupsOf(layout, own, true) : [];
  });
}

export interface ScorecardRow {
  party: Role;
  feature: number;
  /** Its position among the feature's groups, and the bins in it. */
  group: number;
  bins: number[];
  /** One for each logit. */
  points: number[];
}

/** A row of data falls into one group of each feature. Those groups' points and the forest's base add up to its logits. */
export function scorecardOf(
  { base, cuts, trees }: Forest,
  layouts: Record<Role, readonly BinLayout[]>,
): ScorecardRow[] {
  const rowsOf = (party: Role): ScorecardRow[][] =>
    scorecardGroups(
      layouts[party],
      cuts.filter((cut) => cut.party === party),
    ).map((groups, feature) =>
      groups.map((bins, group) => ({ party, feature, group, bins, points: base.map(() => 0) })),
    );
  const rows = { leader: rowsOf('leader'), follower: rowsOf('follower') };
  trees.forEach((tree, position) => {
    const { party, feature, index } = cuts[tree.cuts[0]];
    const { first, end } = highBinsOf(layouts[party][feature], index);
    for (const { bins, points } of rows[party][feature])
      points[position % base.length] += tree.leaves[Number(bins[0] >= first && bins[0] < end)];
  });
  return [...rows.leader, ...rows.follower].flat();
}
