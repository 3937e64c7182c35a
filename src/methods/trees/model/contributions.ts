// Exact Shapley values of the trees' logits, where a column that is left out follows the training rows down each tree.
// They are what TreeSHAP gives. In a symmetric tree they depend only on a row's leaf, so each tree has a table of them.
import { readFile } from 'node:fs/promises';
import { aliasOf, featuresOf, TREE_INPUT } from '../../../data/features/binning/tree-inputs.js';
import type { Cause, Contributions, ExplainedRows, Explainer, Explaining } from '../../explainer.js';
import type { CutRule } from './cuts.js';
import { readStoredHalf } from './export.js';
import type { Forest, Tree } from './forest.js';

interface TreeShares {
  /** The tree's mean over the training rows. */
  mean: number;
  /** For each cause that the tree uses, its share of each leaf's distance from the mean. */
  shares: { cause: number; byLeaf: Float64Array }[];
}

/** For each leaf, the tree's mean over the training rows that agree with that leaf at the known levels. */
function meansKnowing({ leaves, weights }: Tree, isKnown: readonly boolean[]): Float64Array {
  const means = Float64Array.from(leaves);
  let nodeWeights = weights;
  for (let level = isKnown.length - 1, span = 1; level >= 0; level--, span *= 2) {
    const children = nodeWeights;
    nodeWeights = children.slice(0, children.length / 2).map((_, node) => children[2 * node] + children[2 * node + 1]);
    if (isKnown[level]) continue;
    nodeWeights.forEach((weight, node) => {
      const high = weight > 0 ? children[2 * node + 1] / weight : 0.5;
      for (let leaf = 2 * node * span; leaf < (2 * node + 1) * span; leaf++)
        means[leaf] = means[leaf + span] = (1 - high) * means[leaf] + high * means[leaf + span];
    });
  }
  return means;
}

const factorial = (n: number): number => (n > 1 ? n * factorial(n - 1) : 1);

export function sharesOf(tree: Tree, causeOfLevel: readonly number[]): TreeShares {
  const causes = [...new Set(causeOfLevel)];
  const has = (subset: number, position: number): boolean => ((subset >> position) & 1) === 1;
  const means = Array.from({ length: 2 ** causes.length }, (_, subset) =>
    meansKnowing(
      tree,
      causeOfLevel.map((cause) => has(subset, causes.indexOf(cause))),
    ),
  );
  const shares = causes.map((cause, position) => {
    const byLeaf = new Float64Array(tree.leaves.length);
    means.forEach((without, subset) => {
      if (has(subset, position)) return;
      const size = causes.filter((_, other) => has(subset, other)).length;
      const chance = (factorial(size) * factorial(causes.length - size - 1)) / factorial(causes.length);
      const withIt = means[subset | (1 << position)];
      for (let leaf = 0; leaf < byLeaf.length; leaf++) byLeaf[leaf] += chance * (withIt[leaf] - without[leaf]);
    });
    return { cause, byLeaf };
  });
  return { mean: means[0][0], shares };
}

class TreeExplainer implements Explainer {
  readonly causes: Cause[] = [];
  private readonly tables: TreeShares[];

  /** `rules` are those of the forest's cuts that are the leader's, and `names` those of its features. */
  constructor(
    private readonly forest: Forest,
    private readonly rules: readonly CutRule[],
    private readonly names: readonly string[],
  ) {
    const causeOfCut = forest.cuts.map(({ party, feature }) => {
      const name = party === 'leader' ? names[feature] : aliasOf(feature);
      const known = this.causes.findIndex((cause) => cause.party === party && cause.name === name);
      return known >= 0 ? known : this.causes.push({ party, name }) - 1;
    });
    this.tables = forest.trees.map((tree) =>
      sharesOf(
        tree,
        tree.cuts.map((cut) => causeOfCut[cut]),
      ),
    );
  }

  explain({ inputs, factors }: ExplainedRows): Promise<Contributions> {
    const { base: starts, trees } = this.forest;
    const rowCount = factors[0].length;
    const bits = this.bitsOf(inputs, rowCount);
    const byCause = this.causes.map(() => new Float64Array(rowCount));
    const means = [...starts];
    // A leaf's number fits in a byte, so one word holds those of four rows.
    const words = new Uint32Array(Math.ceil(rowCount / 4));
    const leaves = new Uint8Array(words.buffer);
    trees.forEach(({ cuts }, at) => {
      words.fill(0);
      for (const cut of cuts) appendBits(words, bits[cut]);
      const { mean, shares } = this.tables[at];
      means[at % starts.length] += mean;
      for (const { cause, byLeaf } of shares) addShares(byCause[cause], byLeaf, leaves, factors[at % starts.length]);
    });
    const base = factors[0].map((_, row) => means.reduce((sum, mean, logit) => sum + mean * factors[logit][row], 0));
    return Promise.resolve({ base, byCause });
  }

  /** For each cut, a byte for each row. */
  private bitsOf(inputs: ExplainedRows['inputs'], rowCount: number): Uint32Array[] {
    const [received, values] = [(inputs.bits?.data ?? []) as Uint8Array, inputs[TREE_INPUT]?.data as Float64Array];
    const [receivedWidth, ownWidth] = [received.length / rowCount, this.names.length];
    const next = { leader: 0, follower: 0 };
    return this.forest.cuts.map(({ party }) => {
      const bits = new Uint8Array(4 * Math.ceil(rowCount / 4));
      const position = next[party]++;
      if (party === 'follower') {
        for (let row = 0; row < rowCount; row++) bits[row] = received[row * receivedWidth + position];
      } else {
        const { feature, above = -Infinity, atMost = Infinity, isInverted } = this.rules[position];
        for (let row = 0; row < rowCount; row++) {
          const value = values[row * ownWidth + feature];
          bits[row] = (+(value > above) & +(value <= atMost)) ^ +isInverted;
        }
      }
      return new Uint32Array(bits.buffer);
    });
  }
}

function appendBits(words: Uint32Array, bits: Uint32Array): void {
  for (let i = 0; i < words.length; i++) words[i] = (words[i] << 1) | bits[i];
}

function addShares(sums: Float64Array, byLeaf: Float64Array, leaves: Uint8Array, factors: Float64Array): void {
  for (let row = 0; row < sums.length; row++) sums[row] += factors[row] * byLeaf[leaves[row]];
}

export const explaining: Explaining = {
  sharedNames: ({ preprocess }) => featuresOf(preprocess).map(({ field }) => field),
  async explainer(half) {
    const { rules, forest } = readStoredHalf(await readFile(half.modelPath), half.modelPath) ?? {};
    const names = featuresOf(half.preprocess).map(({ field }) => field);
    return new TreeExplainer(forest as Forest, rules ?? [], names);
  },
};
