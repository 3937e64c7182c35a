import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, it } from 'vitest';
import { train } from '../../src/index.js';
import { customers, parseCsv, resultOf, writeTables } from '../support/tables.js';
import { abortedAt, attempt, predictBoth, trainBoth } from '../jobs/support.js';

const QUIET = { align: 'ordered', bins: 8, follower: { histogramNoise: 0 } };
const METHODS = {
  network: { align: 'ordered', epochs: 5, batchSize: 32, lr: 0.03 },
  trees: { ...QUIET, method: 'trees', trees: 6, depth: 3, lr: 0.6 },
  scorecard: { ...QUIET, method: 'scorecard', trees: 14, lr: 0.6 },
};
const ONE_ROUND = { network: { epochs: 1 }, trees: { trees: 1, depth: 4 }, scorecard: { trees: 1 } };
const LAYOUT = { follower: { columns: ['id', 'spending', 'subscription', 'branch'] } };
const startingFrom = ({ leader, follower }) => ({
  leader: { initFrom: leader.out },
  follower: { initFrom: follower.out },
});
const inBranches = (rows) => rows.map((row, at) => ({ ...row, branch: `branch-${at % 40}` }));
const lastMonth = () => inBranches(customers({ count: 300 }));
/** The new categories sort first. Each column has one in which everyone leaves, and one in which everyone stays. */
const NEWS = ['region', 'subscription', 'branch'].flatMap((column) =>
  ['churned', 'stayed'].map((label) => ({ [column]: `a-new-${label}`, label })),
);
const thisMonth = () => inBranches(customers({ count: 360, seed: 1 })).map((row, at) => ({ ...row, ...NEWS[at % 9] }));

describe.each(Object.keys(METHODS))('%s', (method) => {
  it('starts as the old model, and learns the new categories', async () => {
    const rows = thisMonth();
    const [old, same, next, resumed] = [lastMonth(), rows, rows, rows].map((some) => writeTables(some, LAYOUT));
    await trainBoth(old, METHODS[method]);
    const scoresBy = async (run) => (await predictBoth(run, next)).rows.map(({ score }) => Number(score));
    const before = await scoresBy(old);

    await trainBoth(same, METHODS[method], startingFrom(old), { lr: 1e-9, ...ONE_ROUND[method] });
    expect(await scoresBy(same)).toEqual(before.map((score) => expect.closeTo(score, 5)));

    const { logs } = await trainBoth(next, METHODS[method], startingFrom(old));
    expect(logs.follower).toMatch(/"branch" has 2 new categories, which the model will learn/);
    const after = await scoresBy(next);
    const meanOf = (scores, kind) => scores.filter((_, at) => at % 9 === kind).reduce((a, b) => a + b) / 40;
    for (const kind of [0, 2, 4]) {
      expect(Math.abs(meanOf(before, kind + 1) - meanOf(before, kind))).toBeLessThan(0.25);
      expect(meanOf(after, kind + 1) - meanOf(after, kind)).toBeGreaterThan(0.4);
    }

    await attempt(train, resumed, METHODS[method], startingFrom(old), { checkpointEvery: 1 }, abortedAt(3));
    await trainBoth(resumed, METHODS[method], startingFrom(old));
    expect(resultOf(resumed)).toEqual(resultOf(next));
    if (method !== 'scorecard') return;
    const card = parseCsv(fs.readFileSync(path.join(next.leader.out, 'scorecard.csv'), 'utf8'));
    expect(card.map(({ column }) => column)).toContain('region (new categories 1)');
  });
});
