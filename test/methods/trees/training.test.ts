import fs from 'node:fs';
import path from 'node:path';
import Papa from 'papaparse';
import { describe, expect, test } from 'vitest';
import { otherRole } from '../../../src/core/role.js';
import { Binner } from '../../../src/data/features/binning/tree-inputs.js';
import { encodeRows } from '../../../src/data/features/preprocess.js';
import { encodeLabels } from '../../../src/data/features/target.js';
import { readTable } from '../../../src/data/table/read-table.js';
import { allRows } from '../../../src/data/table/source.js';
import { train } from '../../../src/index.js';
import { runJob } from '../../../src/jobs/common/run-job.js';
import { trainJob } from '../../../src/jobs/train/train.js';
import { abortedAt, aloneFailure, attempt, expectError, predictBoth, startJob, trainBoth } from '../../jobs/support.js';
import { ROLES } from '../../support/cli.js';
import { connectParty, pairOptions } from '../../support/pair.js';
import { scratch } from '../../support/scratch.js';
import { resultOf } from '../../support/tables.js';
import { referenceTrees } from './reference.js';
import { COLUMNS, fileOf, halfOf, patchyCustomers, SCORECARD, TREES, treeTables } from './support.js';

const logitOf = (chance) => Math.log(chance / (1 - chance));
const csvOf = (party, name) => Papa.parse(fileOf(party, name).toString(), { header: true, skipEmptyLines: true }).data;

function withSecret() {
  const secretFile = path.join(scratch(), 'secret');
  fs.writeFileSync(secretFile, 'a secret of enough bytes');
  return { follower: { secretFile } };
}

/** A party's features as the reference trainer takes them. */
async function pooled(tables, party) {
  const stored = JSON.parse(fileOf(tables[party], 'preprocess.json'));
  const table = await readTable(tables[party].data, { schema: stored.schema, labelColumn: stored.labelColumn });
  const rows = allRows(table);
  const binner = new Binner(stored, { maxBins: 8, minRows: 3 }, rows.length);
  await binner.add(table, rows);
  const { data } = encodeRows(stored, table, rows).gather(rows).features;
  const features = (await binner.finish()).map((bins, feature, { length }) => {
    return { party, feature, bins, values: Array.from(rows, (row) => data[row * length + feature]) };
  });
  return { features, target: stored.target, labels: stored.target && [...encodeLabels(stored.target, table, rows)] };
}

test.each([
  ['bce', 1],
  ['ce', 3],
  ['mse', 1],
])('with the noise off, the whole model for %s is that of a plain trainer', async (task, width) => {
  // The leader's own column is made to matter too.
  const rows = patchyCustomers({ task }).map((row, i, all) =>
    row.tenure > 70 ? { ...row, label: all[0].label } : row,
  );
  const tables = treeTables(rows, { leader: [...COLUMNS.leader, 'weight'] });
  const leader = { trees: 6, validFraction: 0, weightColumn: 'weight', lr: 0.5 };
  await trainBoth(tables, TREES, { leader, follower: { histogramNoise: 0, maxCuts: 3 } });
  const [own, other] = await Promise.all(ROLES.map((role) => pooled(tables, role)));
  const data = { features: [...own.features, ...other.features], labels: own.labels, loss: task, width };
  const weights = rows.map(({ weight }) => weight / 1.5);
  const expected = referenceTrees({ ...data, weights, rounds: 6, depth: 3, rate: 0.5, maxCuts: 3 });

  const { forest } = halfOf(tables.leader);
  expect(forest.trees.map(({ cuts, leaves }) => ({ cuts: cuts.map((at) => forest.cuts[at]), leaves }))).toEqual(
    expected.trees.map(({ cuts, leaves }) => ({ cuts, leaves: leaves.map((leaf) => expect.closeTo(leaf, 6)) })),
  );
  expect(new Set(forest.cuts.map(({ party }) => party)).size).toBe(2);
  const scoreOf = {
    bce: ([logit]) => 1 / (1 + Math.exp(-logit)),
    ce: (logits) => 1 / logits.reduce((sum, logit) => sum + Math.exp(logit - Math.max(...logits)), 0),
    mse: ([logit]) => own.target.mean + own.target.scale * logit,
  }[task];
  expect((await predictBoth(tables)).rows.map(({ prediction, score }) => Number(score || prediction))).toEqual(
    expected.logits.map((logits) => expect.closeTo(scoreOf(logits), task === 'mse' ? 3 : 5)),
  );
});

test('early stopping keeps the best round, and each half holds only its own', async () => {
  const tables = treeTables();
  const { leader, follower, logs } = await trainBoth(tables, TREES, { leader: { baseline: true, lr: 3, depth: 2 } });
  expect(leader).toMatchObject({ method: 'trees', steps: leader.keptEpoch + 30, chart: { kind: 'roc' } });
  expect(follower).toMatchObject({ steps: leader.steps, keptEpoch: leader.keptEpoch });
  expect(leader.valid.auc).toBeGreaterThan(Math.max(0.9, leader.baseline.auc + 0.15));
  expect(leader.importance[0]).toMatchObject({ party: 'follower', column: 'f2' });
  expect(follower.disclosure.queries).toBe(2 * leader.steps);
  expect(follower.disclosure.columns[1]).toMatchObject({ column: 'spending', alias: 'f2', bins: 9 });
  expect(logs.leader).toMatch(/Expected traffic: [\d.]+ MiB to set up, then [\d.]+ KiB a round/);

  const [own, other] = ROLES.map((role) => halfOf(tables[role]));
  expect(own.forest.trees).toHaveLength(leader.keptEpoch);
  expect(Object.keys(other)).toEqual(['rules', 'bins', 'cuts']);
  expect(other.rules).toHaveLength(own.forest.cuts.length - own.rules.length);
  const leaderFiles = ['model.onnx', 'preprocess.json', 'summary.json'].map((name) => fileOf(tables.leader, name));
  const edges = other.rules.flatMap(({ above, atMost }) => [above, atMost]).filter((edge) => edge > 100);
  for (const secret of [
    'spending',
    'subscription',
    '-plan',
    ...edges.map((edge) => Buffer.from(Float64Array.of(edge).buffer)),
  ])
    expect(Buffer.concat(leaderFiles).includes(secret)).toBe(false);
  for (const role of ROLES) expect(JSON.parse(fileOf(tables[role], 'preprocess.json')).formatVersion).toBe(2);
});

test('a leader with labels only trains on blocks, and a value that training never saw is scored', async () => {
  const tables = treeTables(undefined, { leader: ['id', 'label'], blockRows: 70 });
  const { leader } = await trainBoth(tables, TREES, {
    leader: { trees: 10, baseline: true },
    follower: { shareNames: true },
  });
  expect(leader).toMatchObject({ baseline: { auc: 0.5 }, importance: { 0: { column: 'spending' } } });
  expect(leader.valid.auc).toBeGreaterThan(0.9);
  expect(fileOf(tables.leader, 'model.onnx').includes('spending')).toBe(false);
  const strangers = patchyCustomers({ seed: 1 }).map((row) => ({ ...row, subscription: 'new-plan', joined: '' }));
  const { rows } = await predictBoth(tables, treeTables(strangers, { leader: ['id', 'label'] }));
  expect(rows.filter(({ prediction }, i) => prediction === strangers[i].label).length).toBeGreaterThan(150);
});

test('a follower none of whose cuts is used still predicts', async () => {
  const tables = treeTables(patchyCustomers().map((row) => ({ ...row, spending: 1, subscription: 'same', joined: 2 })));
  await trainBoth(tables, TREES, { leader: { trees: 2 } });
  expect((await predictBoth(tables)).rows.filter(({ score }) => score > 0)).toHaveLength(200);
});

test.each([false, true])("a scorecard's points add up to the logit, with names shared: %s", async (shareNames) => {
  const [rows, tables] = [patchyCustomers(), treeTables()];
  await trainBoth(tables, SCORECARD, { leader: { trees: 40 }, follower: { shareNames } });
  const key = csvOf(tables.follower, 'scorecard-bins.csv');
  const [base, ...card] = csvOf(tables.leader, 'scorecard.csv').map((line) => {
    const entry = !shareNames && key.find(({ alias, bin }) => alias === line.column && bin === line.bin);
    expect(Boolean(entry)).toBe(line.party === 'follower' && !shareNames);
    return { column: entry?.column ?? line.column, bin: entry?.values ?? line.bin, points: Number(line.points) };
  });
  const holds = ({ bin, column }, cell) => {
    if (cell === '') return /missing$/.test(bin);
    const numberOf = column === 'joined' ? Date.parse : Number;
    const [above, atMost] = [/above ([^ ,]+)/, /up to ([^ ,]+)/].map((pattern) => pattern.exec(bin)?.[1]);
    if (!above && !atMost) return bin === cell || bin === 'any value';
    return !(numberOf(cell) <= numberOf(above)) && !(numberOf(cell) > numberOf(atMost));
  };
  const pointsOf = (row) =>
    [...new Set(card.map(({ column }) => column))].reduce((sum, column) => {
      const lines = card.filter((line) => line.column === column);
      return (
        sum + (lines.find((line) => holds(line, row[column])) ?? lines.find(({ bin }) => bin === 'any other')).points
      );
    }, base.points);
  const logits = (await predictBoth(tables)).rows.map(({ score }) => logitOf(Number(score)));
  expect(logits).toEqual(rows.map((row) => expect.closeTo(pointsOf(row), 3)));
});

test('a run that is broken off, or given more trees, ends with the same bytes, which follow from the secret', async () => {
  const [calm, broken, other] = [treeTables(), treeTables(), treeTables()];
  const settings = [TREES, { leader: { trees: 9, checkpointEvery: 2 } }];
  const secret = withSecret();
  await trainBoth(calm, ...settings, secret);
  await attempt(train, broken, ...settings, secret, { leader: { trees: 7 } }, abortedAt(5));
  await trainBoth(broken, ...settings, secret, { leader: { trees: 7 } });
  const { follower } = await trainBoth(broken, ...settings, secret);
  expect(resultOf(broken)).toEqual(resultOf(calm));
  expect(follower.disclosure.queries).toBe(36);
  expect(follower.disclosure.repeatedQueries).toBeGreaterThanOrEqual(4);
  await trainBoth(other, ...settings);
  expect(resultOf(other).leader).not.toBe(resultOf(calm).leader);
});

test("the follower's budget ends a run early, and refuses one that is known to pass it", async () => {
  const follower = { maxQueries: 22 };
  const ends = await trainBoth(treeTables(), TREES, { follower });
  expect([ends.leader.steps, ends.follower.disclosure.queries]).toEqual([5, 20]);
  expect(ends.logs.leader).toMatch(/warn: Training ends after round 5, since the follower's --max-queries is spent/);
  const refused = await attempt(train, treeTables(), TREES, { leader: { trees: 6 }, follower });
  for (const role of ROLES) expect(refused[role].message).toMatch(/needs 24 queries.*--max-queries allows 22/);
});

describe('refusals', () => {
  test.each([
    ['follower', { protocol: 'fedlearner' }, /--method trees needs fedbridge on both sides/],
    ['leader', { labelNoise: 25 }, /--label-noise is for --method network/],
    ['leader', { method: 'network', trees: 5 }, /--trees is for --method trees/],
    ['leader', { method: 'scorecard', depth: 3 }, /--depth is for --method trees/],
    ['leader', { maxCuts: 0 }, /--max-cuts is for the follower alone/],
    ['leader', { depth: 9 }, /--depth must be a whole number from 1 to 8/],
  ])('the %s with %j', async (role, options, pattern) => {
    expectError(
      await aloneFailure(train, role, treeTables(), { method: 'trees' }, options),
      'INVALID_ARGUMENT',
      pattern,
    );
  });

  test('several workers, when there is no peer to tell', async () => {
    const options = { ...(await pairOptions()).leader, method: 'scorecard', workers: 2, startTimeoutMs: 50 };
    for (const workerRank of [0, 1]) {
      const error = await runJob(trainJob, { ...options, workerRank }).catch((caught) => caught);
      expectError(error, 'INVALID_ARGUMENT', /--method scorecard has one worker/);
    }
  });

  test.each([
    [2, 1, 'trees'],
    [1, 2, 'scorecard'],
    [2, 2, 'trees'],
  ])('%i and %i workers with %s, on both sides', async (leader, follower, method) => {
    const options = await pairOptions({ method, leader: { workers: leader }, follower: { workers: follower } });
    const failures = ROLES.map((role) =>
      runJob(trainJob, { ...options[role], out: scratch() }).catch((error) => error),
    );
    for (const [at, error] of (await Promise.all(failures)).entries()) {
      const code = [leader, follower][at] > 1 ? 'INVALID_ARGUMENT' : 'PEER_FAILED';
      expectError(error, code, new RegExp(`--method ${method} has one worker a party.*Leave out --workers\\.$`));
    }
  });

  test.each(ROLES)("the %s finds that its peer speaks Fedlearner's protocol", async (role) => {
    const options = await pairOptions({
      [role]: { method: 'trees', ...treeTables()[role] },
      [otherRole(role)]: { protocol: 'fedlearner' },
    });
    connectParty(options[otherRole(role)]).catch(() => {});
    expectError(
      await startJob(train, options[role]),
      'INVALID_ARGUMENT',
      /--method trees needs fedbridge on both sides/,
    );
  });

  test('a party that has not asked for trees is not drawn into them', async () => {
    const ends = await attempt(train, treeTables(), { leader: { method: 'trees' } });
    for (const role of ROLES)
      expect(ends[role].message).toMatch(/the leader has train --method trees, and the follower has train\./);
  });

  test.each([
    [{ follower: { lr: 0.3 } }, /disagree on --lr: the leader has 0.15, and the follower has 0.3/],
    [{ leader: { lr: 1e60 } }, /diverged.*lower --lr/],
  ])('%j ends both parties', async (options, pattern) => {
    const ends = await attempt(train, treeTables(), TREES, options);
    for (const role of ROLES) expect(ends[role].message).toMatch(pattern);
  });

  test('columns that never vary', async () => {
    const rows = patchyCustomers().map((row) => ({ ...row, spending: 1, subscription: 'same', joined: 2 }));
    const ends = await attempt(train, treeTables(rows, { leader: ['id', 'label'] }), TREES);
    for (const role of ROLES) expect(ends[role].message).toMatch(/No column of either party varies/);
  });
});
