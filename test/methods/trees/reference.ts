// A plain trainer on pooled rows, written from docs/cryptography.md. It has no histogram, no subtraction and no encryption: it
// tries each cut on every row. It shares only the bins' edges and the stream of random numbers with the real one.
import { deriveSeed, Random } from '../../../src/core/random.js';

const [Q, L2] = [63, 10];
const sum = (numbers) => numbers.reduce((total, value) => total + value, 0);

/** Each cut of a feature, as a function from a value to its bit, in the order of their numbers. */
function cutsOf({ kind, edges, binCount, hasRest, missingBin }) {
  if (kind === 'category') {
    const count = binCount === 2 ? 1 : binCount === 1 ? 0 : binCount;
    return Array.from({ length: count }, (_, bin) => (value) => Math.min(value, edges.length) === bin);
  }
  const above = (edge, missingBit) => (value) => (Number.isNaN(value) ? missingBit : value > edge);
  if (!hasRest) return edges.map((edge, i) => above(edge, missingBin > i));
  return [...edges.map((edge) => above(edge, false)), ...edges.map((edge) => above(edge, true)), Number.isNaN];
}

/** Each row's gradient and hessian by one logit. */
function derivativesOf(loss, logits, label, k) {
  if (loss === 'mse') return [logits[0] - label, 1];
  const p = loss === 'bce' ? 1 / (1 + Math.exp(-logits[0])) : Math.exp(logits[k]) / sum(logits.map(Math.exp));
  if (loss === 'bce') return [p - label, p * (1 - p)];
  return [p - Number(label === k), (logits.length / (logits.length - 1)) * p * (1 - p)];
}

/** `features` are `{ party, feature, bins, values }`, the leader's first. Returns the trees, and each row's logits. */
export function referenceTrees({ features, labels, weights, loss, width, rounds, depth, rate, maxCuts }) {
  const candidates = features.flatMap(({ party, feature, bins, values }) =>
    cutsOf(bins).map((bitOf, index) => ({ party, feature, index, bits: values.map((value) => Number(bitOf(value))) })),
  );
  const mean = (pick) => sum(labels.map((label, row) => weights[row] * pick(label))) / labels.length;
  const base = Array.from({ length: width }, (_, k) => {
    const share = mean(loss === 'ce' ? (label) => Number(label === k) : (label) => label);
    return loss === 'mse' ? share : Math.log(loss === 'ce' ? share : share / (1 - share));
  });
  const logits = labels.map(() => [...base]);
  const [trees, used] = [[], new Set()];
  const totals = (pairs, nodeOf, count) => {
    const nodes = Array.from({ length: count }, () => [0, 0]);
    pairs.forEach(([g, h], row) => ((nodes[nodeOf(row)][0] += g), (nodes[nodeOf(row)][1] += h)));
    return nodes;
  };
  const isAllowed = (cut) =>
    cut.party === 'leader' ||
    used.has(cut) ||
    [...used].filter((other) => other.party === cut.party && other.feature === cut.feature).length < maxCuts;

  for (let round = 0; round < rounds; round++) {
    const before = structuredClone(logits);
    for (let k = 0; k < width; k++) {
      const exact = labels.map((label, row) => derivativesOf(loss, before[row], label, k).map((d) => d * weights[row]));
      const units = [0, 1].map((part) => Math.max(...exact.map((pair) => Math.abs(pair[part]))) / Q);
      const random = new Random(deriveSeed('rounding', 0), trees.length);
      const rounded = exact.map((pair) => pair.map((d, part) => Math.floor(d / units[part] + random.next())));
      const score = ([g, h]) => g ** 2 / (h * units[1] + L2);
      const cuts = [];
      let leafOf = labels.map(() => 0);
      for (let level = 0; level < depth; level++) {
        const parents = totals(rounded, (row) => leafOf[row], 2 ** level);
        let [best, bestGain] = [cuts.at(-1), level === 0 ? -Infinity : 0];
        for (const cut of candidates.filter(isAllowed)) {
          const children = totals(rounded, (row) => 2 * leafOf[row] + cut.bits[row], 2 ** (level + 1));
          const gain = sum(parents.map((node, i) => score(children[2 * i]) + score(children[2 * i + 1]) - score(node)));
          if (gain > bestGain) [best, bestGain] = [cut, gain];
        }
        cuts.push(best);
        used.add(best);
        leafOf = leafOf.map((leaf, row) => 2 * leaf + best.bits[row]);
      }
      const leaves = totals(exact, (row) => leafOf[row], 2 ** depth).map(([g, h]) => (-rate * g) / (h + L2));
      leafOf.forEach((leaf, row) => (logits[row][k] += leaves[leaf]));
      trees.push({ cuts: cuts.map(({ party, feature, index }) => ({ party, feature, index })), leaves });
    }
  }
  return { trees, logits };
}
