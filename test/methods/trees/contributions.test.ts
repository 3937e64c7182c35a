import { expect, it } from 'vitest';
import { Random } from '../../../src/core/random.js';
import { sharesOf } from '../../../src/methods/trees/model/contributions.js';

/** Follows a leaf's own path where the cause is known, and both branches by their training weights where it is not. */
function meanKnowing({ leaves, weights }, causeOfLevel, known, leaf, level = 0, first = 0) {
  const span = 2 ** (causeOfLevel.length - level - 1);
  if (span < 1) return leaves[first];
  const [low, high] = [first, first + span].map((from) => ({
    mean: meanKnowing({ leaves, weights }, causeOfLevel, known, leaf, level + 1, from),
    weight: weights.slice(from, from + span).reduce((a, b) => a + b),
  }));
  if (known.includes(causeOfLevel[level])) return (leaf & span ? high : low).mean;
  const share = low.weight + high.weight > 0 ? high.weight / (low.weight + high.weight) : 0.5;
  return low.mean + share * (high.mean - low.mean);
}

const orders = (items) =>
  items.length === 0
    ? [[]]
    : items.flatMap((item) => orders(items.filter((other) => other !== item)).map((rest) => [item, ...rest]));

it.each([[[4]], [[0, 1, 2]], [[3, 1, 3, 0, 1]]])('gives the Shapley values of a tree that cuts %j', (causeOfLevel) => {
  const random = new Random('tree', causeOfLevel.join());
  const draw = (value) => Array.from({ length: 2 ** causeOfLevel.length }, value);
  const tree = {
    leaves: draw(() => random.next() - 0.5),
    weights: draw((_, leaf) => random.below(3) + Number(leaf === 0)),
  };
  const { mean, shares } = sharesOf(tree, causeOfLevel);
  const all = orders([...new Set(causeOfLevel)]);
  tree.leaves.forEach((value, leaf) => {
    const knowing = (known) => meanKnowing(tree, causeOfLevel, known, leaf);
    for (const { cause, byLeaf } of shares) {
      const gains = all.map(
        (order) => knowing(order.slice(0, order.indexOf(cause) + 1)) - knowing(order.slice(0, order.indexOf(cause))),
      );
      expect(byLeaf[leaf]).toBeCloseTo(gains.reduce((a, b) => a + b) / all.length, 12);
    }
    expect(shares.reduce((sum, { byLeaf }) => sum + byLeaf[leaf], mean)).toBeCloseTo(value, 12);
  });
});
