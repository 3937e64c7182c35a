// What each label protection costs in accuracy, and what still leaks.
import { trainPair } from './support/commands.js';
import { bankData } from './support/datasets.js';

const SEEDS = [0, 1, 2, 3, 4];
const SETTINGS = [[], ['--label-noise', 25], ['--label-noise', 100], ['--label-epsilon', 3], ['--label-epsilon', 1]];

export async function run() {
  const { files } = bankData();
  console.log(`Means of ${SEEDS.length} seeds.`);
  for (const protection of SETTINGS) {
    const sums = [0, 0, 0];
    for (const seed of SEEDS) {
      const { leader } = await trainPair(files, ['--align', 'ordered', '--preprocess', 'standard', '--seed', seed], {
        leaderFlags: protection,
      });
      const { valid, leak } = leader.summary;
      [valid.auc, leak.normAuc, leak.directionAuc].forEach((value, at) => (sums[at] += value));
    }
    const [auc, norm, direction] = sums.map((sum) => (sum / SEEDS.length).toFixed(3));
    console.log(
      `${(protection.join(' ') || 'plain').padEnd(20)} AUC ${auc}, norm leak ${norm}, direction leak ${direction}`,
    );
  }
}
