// Gradient boosting of symmetric trees over the features of both parties. It runs on the leader, and knows nothing of
// encryption: each party's features are a `FeatureHolder`, which sums by bin and gives the bits of a cut.
import { publicError } from '../../../core/errors.js';
import { Random } from '../../../core/random.js';
import type { Role } from '../../../core/role.js';
import type { Cut, Forest, Tree } from '../model/forest.js';
import { Histograms, L2, type Node } from './histograms.js';
import { Objective, type Quantized, quantize, type TrainingLabels } from './objective.js';
import type { FeatureHolder } from './parties.js';

/** On a tie the earlier party's cut wins, since the leader's own discloses nothing. */
const PARTIES = ['leader', 'follower'] as const;

export interface BoosterSettings {
  depth: number;
  learningRate: number;
  /** The integer that stands for the largest gradient. */
  maxValue: number;
  /** Decides how the gradients are rounded. */
  seed: Uint8Array;
}

export interface BoosterState {
  forest: Forest;
  /** Each logit of each row: the training rows, and then the others. */
  logits: Float64Array[];
}

export function startingState(data: TrainingLabels, rowCount: number, earlier?: Forest): BoosterState {
  const forest = earlier ? structuredClone(earlier) : { base: new Objective(data).base(), cuts: [], trees: [] };
  return { forest, logits: forest.base.map((logit) => new Float64Array(rowCount).fill(logit)) };
}

export class Booster {
  private readonly objective: Objective;
  private readonly histograms: Record<Role, Histograms>;
  /** By party and feature, from the number of a cut in use to its position in the forest's cuts. */
  private readonly positions: Record<Role, Map<number, number>[]>;
  /** The bits of each of the forest's cuts. */
  private readonly bits: Uint8Array[] = [];
  private readonly derivatives: Float64Array;
  private readonly pairs: Int32Array;
  private readonly nodeOfRow: Uint8Array;

  private constructor(
    private readonly data: TrainingLabels,
    private readonly holders: Record<Role, FeatureHolder>,
    private readonly settings: BoosterSettings,
    readonly state: BoosterState,
  ) {
    const { leader, follower } = holders;
    const noCuts = (): Map<number, number> => new Map();
    this.objective = new Objective(data);
    this.histograms = { leader: new Histograms(leader.layouts), follower: new Histograms(follower.layouts) };
    this.positions = { leader: leader.layouts.map(noCuts), follower: follower.layouts.map(noCuts) };
    this.derivatives = new Float64Array(2 * data.labels.length);
    this.pairs = new Int32Array(2 * data.labels.length);
    this.nodeOfRow = new Uint8Array(state.logits[0].length);
  }

  /** Asks each holder once for the bits of the cuts that `state` already uses. The state then grows in place. */
  static async start(
    data: TrainingLabels,
    holders: Record<Role, FeatureHolder>,
    settings: BoosterSettings,
    state: BoosterState,
  ): Promise<Booster> {
    const booster = new Booster(data, holders, settings, state);
    if (!(await booster.learn(state.forest.cuts))) {
      const reason = "The trees so far use cuts beyond the follower's budget for this data set.";
      throw publicError('LIMIT_EXCEEDED', `${reason} Train a new model.`);
    }
    booster.objective.update(state.logits);
    return booster;
  }

  /** For a state whose forest is an earlier run's, and whose logits are still its base: adds those trees to the logits. */
  applyForest(): void {
    const { forest, logits } = this.state;
    forest.trees.forEach(({ cuts, leaves }, at) => {
      this.nodeOfRow.fill(0);
      for (const cut of cuts) descend(this.nodeOfRow, this.bits[cut]);
      addLeaves(logits[at % logits.length], Float64Array.from(leaves), this.nodeOfRow);
    });
    this.objective.update(logits);
  }

  /** Adds a tree for each logit, and returns the training loss after them. */
  async round(): Promise<number> {
    const { forest, logits } = this.state;
    for (const [logit, values] of logits.entries()) {
      this.objective.derivatives(logit, this.derivatives);
      const random = new Random(this.settings.seed, forest.trees.length);
      const cuts = await this.chooseCuts(quantize(this.derivatives, this.settings.maxValue, random, this.pairs));
      const tree = this.fitLeaves(cuts);
      forest.trees.push(tree);
      addLeaves(values, Float64Array.from(tree.leaves), this.nodeOfRow);
    }
    return this.objective.update(logits);
  }

  private async chooseCuts(quantized: Quantized): Promise<number[]> {
    const { nodeOfRow, holders, histograms } = this;
    const chosen: number[] = [];
    nodeOfRow.fill(0);
    for (let level = 0; level < this.settings.depth; level++) {
      const nodes = nodeTotals(quantized.pairs, nodeOfRow, 2 ** level);
      const summed = smallerChildren(nodes);
      const [follower, leader] = await Promise.all([
        holders.follower.sums(quantized.pairs, nodeOfRow, summed),
        holders.leader.sums(quantized.pairs, nodeOfRow, summed),
      ]);
      histograms.follower.descend(nodes, summed, follower);
      histograms.leader.descend(nodes, summed, leader);
      chosen.push(await this.takeBestCut(nodes, quantized, chosen));
      descend(nodeOfRow, this.bits[chosen[level]]);
    }
    return chosen;
  }

  /** Resolves to its position in the forest's cuts. If its holder refuses it, the next best is taken. */
  private async takeBestCut(nodes: Node[], quantized: Quantized, inTree: readonly number[]): Promise<number> {
    const { cuts } = this.state.forest;
    for (;;) {
      // If no cut gains anything, the last one is repeated, which changes no leaf and discloses nothing.
      const cut = this.bestCut(nodes, quantized, inTree) ?? cuts[inTree[inTree.length - 1]];
      if (!cut) throw publicError('LIMIT_EXCEEDED', 'Earlier jobs have spent all the cuts that this one could use.');
      const isNew = this.positionOf(cut) === undefined;
      if (!(await this.learn(isNew ? [cut] : []))) continue;
      if (isNew) cuts.push(cut);
      return this.positionOf(cut) as number;
    }
  }

  /** At the root any cut on offer will do, even if it gains nothing. */
  private bestCut(nodes: Node[], quantized: Quantized, inTree: readonly number[]): Cut | undefined {
    let best: Cut | undefined;
    let bestGain = inTree.length > 0 ? 0 : -Infinity;
    for (const party of PARTIES) {
      this.histograms[party].forEachGain(nodes, quantized, (feature, index, gain) => {
        if (gain <= bestGain) return;
        const inUse = this.positions[party][feature];
        const position = inUse.get(index);
        const isOnOffer = position !== undefined || this.holders[party].offers(feature, index, inUse.size);
        if (!isOnOffer || inTree.includes(position ?? -1)) return;
        [best, bestGain] = [{ party, feature, index }, gain];
      });
    }
    return best;
  }

  private positionOf({ party, feature, index }: Cut): number | undefined {
    return this.positions[party][feature].get(index);
  }

  /** Fetches the bits of the next of the forest's cuts. Resolves to false if their holder refuses. */
  private async learn(cuts: readonly Cut[]): Promise<boolean> {
    const fetched: Record<Role, Uint8Array[]> = { leader: [], follower: [] };
    for (const party of PARTIES) {
      const bits = await this.holders[party].bits(cuts.filter((cut) => cut.party === party));
      if (!bits) return false;
      fetched[party] = bits;
    }
    for (const { party, feature, index } of cuts) {
      this.positions[party][feature].set(index, this.bits.length);
      this.bits.push(fetched[party].shift() as Uint8Array);
    }
    return true;
  }

  /** The leaves come from the exact derivatives, so neither rounding nor noise reaches them. */
  private fitLeaves(cuts: number[]): Tree {
    const { derivatives, nodeOfRow, data } = this;
    const [gradients, hessians, weights] = [0, 1, 2].map(() => new Float64Array(2 ** cuts.length));
    for (let row = 0; row < data.labels.length; row++) {
      const leaf = nodeOfRow[row];
      gradients[leaf] += derivatives[2 * row];
      hessians[leaf] += derivatives[2 * row + 1];
      weights[leaf] += data.weights[row];
    }
    const leaves = Array.from(gradients, (g, leaf) => (0 - this.settings.learningRate * g) / (hessians[leaf] + L2));
    return { cuts, gains: gainsByLevel(gradients, hessians), leaves, weights: Array.from(weights) };
  }
}

function nodeTotals(pairs: Int32Array, nodeOfRow: Uint8Array, nodeCount: number): Node[] {
  const totals = new Int32Array(3 * nodeCount);
  for (let row = 0; 2 * row < pairs.length; row++) {
    const at = 3 * nodeOfRow[row];
    totals[at] += pairs[2 * row];
    totals[at + 1] += pairs[2 * row + 1];
    totals[at + 2]++;
  }
  return Array.from({ length: nodeCount }, (_, node) => {
    const [gradient, hessian, rowCount] = totals.subarray(3 * node);
    return { gradient, hessian, rowCount };
  });
}

/** Summing the smaller child is quicker, and leaves the noise that adds up with the child that can better bear it. */
function smallerChildren(nodes: readonly Node[]): number[] {
  if (nodes.length === 1) return [0];
  const smaller = (left: number): number => left + Number(nodes[left + 1].rowCount < nodes[left].rowCount);
  return Array.from({ length: nodes.length / 2 }, (_, parent) => smaller(2 * parent));
}

function descend(nodeOfRow: Uint8Array, bits: Uint8Array): void {
  for (let row = 0; row < nodeOfRow.length; row++)
    nodeOfRow[row] = 2 * nodeOfRow[row] + ((bits[row >> 3] >> (row & 7)) & 1);
}

function addLeaves(logits: Float64Array, leaves: Float64Array, leafOfRow: Uint8Array): void {
  for (let row = 0; row < logits.length; row++) logits[row] += leaves[leafOfRow[row]];
}

function gainsByLevel(gradients: Float64Array, hessians: Float64Array): number[] {
  if (gradients.length === 1) return [];
  const score = (gs: Float64Array, hs: Float64Array): number =>
    gs.reduce((sum, g, i) => sum + g ** 2 / (hs[i] + L2), 0);
  const merged = (sums: Float64Array): Float64Array =>
    new Float64Array(sums.length / 2).map((_, parent) => sums[2 * parent] + sums[2 * parent + 1]);
  const parents = [merged(gradients), merged(hessians)] as const;
  return [...gainsByLevel(...parents), Math.max(0, score(gradients, hessians) - score(...parents))];
}
