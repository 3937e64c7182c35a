// The trained model as the leader holds it. Every tree is symmetric: all the nodes of a level share one cut.
import { z } from 'zod';

const index = z.int().nonnegative();

const cut = z.object({
  party: z.enum(['leader', 'follower']),
  /** Its position among that party's features. */
  feature: index,
  /** Its number among that feature's cuts. */
  index,
});

const tree = z.object({
  /** For each level, a position in the forest's cuts. A leaf's number is the levels' bits, the first being highest. */
  cuts: z.array(index),
  /** For each level, by how much its cut lowered the training loss. */
  gains: z.array(z.number()),
  leaves: z.array(z.number()),
  /** For each leaf, the weight of the training rows in it. */
  weights: z.array(z.number()),
});

export const forestShape = z.object({
  /** Each logit before the first tree. */
  base: z.array(z.number()),
  /** In the order of their first use. The follower's nth cut here is the nth of the bits that it sends. */
  cuts: z.array(cut),
  /** Round after round, a tree for each logit. */
  trees: z.array(tree),
});

export type Cut = z.infer<typeof cut>;
export type Tree = z.infer<typeof tree>;
export type Forest = z.infer<typeof forestShape>;

/** The first rounds of a forest, with only the cuts that they use. */
export function firstRounds({ base, cuts, trees }: Forest, roundCount: number): Forest {
  const kept = trees.slice(0, roundCount * base.length);
  const lastCut = kept.reduce((last, tree) => Math.max(last, ...tree.cuts), -1);
  return { base, cuts: cuts.slice(0, lastCut + 1), trees: kept };
}

/** Each feature's share of the gain of all cuts, the largest first. Features that no tree uses are left out. */
export function importanceOf({ cuts, trees }: Forest): (Omit<Cut, 'index'> & { share: number })[] {
  const features = new Map<string, Omit<Cut, 'index'> & { share: number }>();
  let total = 0;
  for (const tree of trees) {
    tree.cuts.forEach((position, level) => {
      const { party, feature } = cuts[position];
      const entry = features.get(`${party} ${feature}`) ?? { party, feature, share: 0 };
      features.set(`${party} ${feature}`, entry);
      entry.share += tree.gains[level];
      total += tree.gains[level];
    });
  }
  return [...features.values()]
    .map((entry) => ({ ...entry, share: entry.share / (total || 1) }))
    .sort((a, b) => b.share - a.share);
}
