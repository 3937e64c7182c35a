import fs from 'node:fs';
import { expect, test } from 'vitest';
import { floatTensor } from '../../src/core/tensor.js';
import { readTable } from '../../src/data/table/read-table.js';
import { train } from '../../src/index.js';
import { computeLoss } from '../../src/metrics/loss.js';
import { scoresOf } from '../../src/metrics/scores.js';
import { customers, resultOf, writeTables } from '../support/tables.js';
import { aloneFailure, attempt, expectError, predictBoth, QUICK, trainBoth } from './support.js';

const WEIGHTED = { leader: { weightColumn: 'weight' } };
const tablesOf = (weightOf, { rows = customers(), ...rest } = {}) =>
  writeTables(
    rows.map((row, i) => ({ ...row, weight: weightOf(row, i) })),
    { leader: { columns: ['id', 'weight', 'label', 'tenure'] }, ...rest },
  );

test.each([
  [{ loss: 'bce', classes: ['a', 'b'] }, [0.3, 0.3, -1, 2], [1, 0, 1, 0]],
  [{ loss: 'ce', classes: ['a', 'b', 'c'] }, [1, 0, 2, 3, 1, 0, 0, 0, 1, 2, 5, 1], [2, 0, 1, 1]],
  [{ loss: 'mse' }, [0.5, 2, -1, 3], [1, 0, 1, 0]],
])('under %j a row counts as often as its weight says', (target, logits, labels) => {
  const [weights, copies, width] = [Float32Array.of(2, 1, 0, 3), [0, 0, 1, 3, 3, 3], logits.length / 4];
  const repeated = copies.flatMap((row) => logits.slice(row * width, (row + 1) * width));
  const expected = scoresOf(
    target,
    Float32Array.from(repeated),
    Float32Array.from(copies, (row) => labels[row]),
  );
  expect(scoresOf(target, Float32Array.from(logits), Float32Array.from(labels), weights)).toEqual(
    Object.fromEntries(Object.entries(expected).map(([name, value]) => [name, expect.closeTo(value, 6)])),
  );
  const gradientOf = (options) =>
    computeLoss(target.loss, floatTensor([4, width], Float32Array.from(logits)), Float32Array.from(labels), options)
      .gradient.data;
  expect([...gradientOf({ weights })]).toEqual(
    [...gradientOf({})].map((value, i) => expect.closeTo(value * weights[Math.floor(i / width)], 6)),
  );
});

test('the network learns only from rows that weigh something, in blocks too', async () => {
  const truth = customers({ count: 300 });
  const rows = truth.map((row, i) => (i % 3 ? { ...row, label: row.label === 'stayed' ? 'churned' : 'stayed' } : row));
  const tables = tablesOf((_, i) => (i % 3 ? 0 : 1000), { rows, blockRows: 150 });
  const { leader } = await trainBoth(tables, QUICK, WEIGHTED, { epochs: 8 });
  expect(leader).toMatchObject({ columns: ['tenure'], settings: { 'weight-column': 'weight' } });
  expect(leader.valid.auc).toBeGreaterThan(0.9);
  const predicted = (await predictBoth(tables, writeTables(truth))).rows;
  expect(predicted.filter(({ prediction }, i) => prediction === truth[i].label).length).toBeGreaterThan(240);
});

test('equal weights change nothing, and changed ones stop a resume', async () => {
  const [plain, weighted] = [tablesOf(() => 4), tablesOf(() => 4)];
  await trainBoth(plain, QUICK, { leader: { exclude: ['weight'] } });
  await trainBoth(weighted, QUICK, WEIGHTED);
  expect(resultOf(weighted).leader).toBe(resultOf(plain).leader);
  fs.copyFileSync(tablesOf((_, i) => 1 + i).leader.data, weighted.leader.data);
  expectError(
    await aloneFailure(train, 'leader', weighted, QUICK, WEIGHTED),
    'INVALID_ARGUMENT',
    /the content of --data/,
  );
});

test('weights are read as any numbers are', async () => {
  const { weights } = await readTable(tablesOf((_, i) => `"${i},5"`).leader.data, { weightColumn: 'Weight' });
  expect([...weights.subarray(0, 2)]).toEqual([0.5, 1.5]);
});

test.each([
  ['-1', /line 7.*"weight".*negative/],
  ['', /line 7.*"weight".*missing/],
  ['heavy', /line 7.*"weight".*"heavy"/],
])('the weight %j is refused with its place', async (cell, pattern) => {
  const tables = tablesOf((_, i) => (i === 5 ? cell : 1));
  expectError(await aloneFailure(train, 'leader', tables, WEIGHTED), 'INVALID_DATA', pattern);
});

test('weights that are all 0 are refused', async () => {
  const { leader } = await attempt(train, tablesOf(() => 0), QUICK, WEIGHTED); // prettier-ignore
  expectError(leader, 'INVALID_DATA', /Every training row has the weight 0/);
});
