// Boosted trees that keep the labels secret, and scorecards, which are such trees of one level. The leader grows them
// (boosting/). It learns the sums of its gradients in the follower's bins through crypto/lwe, and asks the follower for
// the bits of each cut that it chooses (wire/). model/ has the result and its export. docs/cryptography.md is the specification.
import type { Method } from '../method.js';
import { SCORECARD_OPTIONS, TREE_OPTIONS } from './options.js';

const explaining: Method['explaining'] = async () => (await import('./model/contributions.js')).explaining;

export const trees: Method = {
  name: 'trees',
  options: TREE_OPTIONS,
  supportsWorkers: false,
  prepare: async (party) => (await import('./trainer.js')).prepareTrees(party, false),
  explaining,
};

export const scorecard: Method = {
  name: 'scorecard',
  options: SCORECARD_OPTIONS,
  supportsWorkers: false,
  prepare: async (party) => (await import('./trainer.js')).prepareTrees(party, true),
  explaining,
};
