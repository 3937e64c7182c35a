// The split network. The follower runs the lower layers on its columns and sends their activations. The leader runs the
// rest on those and its own columns, and sends back their gradient. `steps/steps.ts` has one step on each side.
import type { Method } from '../method.js';
import { NETWORK_OPTIONS } from './options.js';

export const network: Method = {
  name: 'network',
  options: NETWORK_OPTIONS,
  supportsWorkers: true,
  prepare: async (party) => (await import('./trainer.js')).prepareNetwork(party),
  explaining: async () => (await import('./contributions.js')).explaining,
};
