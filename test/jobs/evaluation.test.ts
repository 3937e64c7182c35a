// The test rows, the figures, the reasons and the fallback, for each method.
import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, it } from 'vitest';
import { predict, train } from '../../src/index.js';
import { scratch } from '../support/scratch.js';
import { customers, resultOf, writeTables } from '../support/tables.js';
import { aloneFailure, attempt, expectError, predictBoth, scoring, trainBoth } from './support.js';

const METHODS = {
  network: { align: 'ordered', epochs: 4, batchSize: 16, lr: 0.03 },
  trees: { align: 'ordered', method: 'trees', bins: 8, trees: 6, depth: 3, lr: 0.5, follower: { histogramNoise: 0 } },
  scorecard: { align: 'ordered', method: 'scorecard', bins: 8, trees: 12, lr: 0.5, follower: { histogramNoise: 0 } },
};
const LEADER = { columns: ['id', 'label', 'tenure', 'region', 'latest', 'weight'] };
const MARKED = { leader: { testColumn: 'latest', weightColumn: 'weight', baseline: true } };
const marked = (task) =>
  customers({ count: 300, task }).map((row, at) => ({ ...row, latest: at >= 220, weight: 1 + (at % 3) }));
const aFile = (name) => path.join(scratch(), name);
const contributionsOf = (row) => Object.entries(row).filter(([name]) => name.startsWith('contribution:'));
const totalOf = (row) => contributionsOf(row).reduce((sum, [, value]) => sum + Number(value), 0);

describe.each(Object.keys(METHODS))('%s', (method) => {
  it('scores the test rows as predict does, learns nothing from them, and explains every row', async () => {
    const rows = marked();
    const trained = writeTables(rows, { leader: LEADER });
    const { leader, follower } = await trainBoth(trained, METHODS[method], MARKED);
    expect(follower.rows).toMatchObject({ train: 176, valid: 44, test: 80, unlabelled: 0 });
    expect(follower.test).toBeUndefined();
    expect(follower.stability.columns.map(({ column }) => column).sort()).toEqual(['spending', 'subscription']);
    expect(leader.validation.auc).toBeCloseTo(leader.valid.auc, 6);
    expect(leader.validation.partner.alone).toBeCloseTo(leader.baseline.auc, 6);
    expect(leader.test.partner.interval[0]).toBeGreaterThan(0.1);

    const without = writeTables(rows.slice(0, 220), { leader: LEADER });
    await trainBoth(without, METHODS[method], { leader: { weightColumn: 'weight', exclude: ['latest'] } });
    expect(resultOf(without)).toEqual(resultOf(trained));

    // The follower lacks the first ten.
    const fresh = writeTables(rows.slice(210), { leader: LEADER, follower: { rows: rows.slice(220) } });
    const asked = {
      metrics: aFile('metrics.json'),
      reasons: 2,
      contributions: true,
      fallback: true,
      keep: ['weight', 'id'],
    };
    const scored = await predictBoth(trained, fresh, { leader: asked, follower: { shareNames: true } });
    const metrics = JSON.parse(fs.readFileSync(asked.metrics, 'utf8'));
    // Batches of another size may round differently.
    const nearly = (value) =>
      JSON.parse(JSON.stringify(value), (_, one) => (typeof one === 'number' ? expect.closeTo(one, 5) : one));
    expect(metrics).toMatchObject(nearly({ ...leader.test, stability: leader.stability }));
    expect(scored.leader).toMatchObject({ rows: 90, scored: 90, fallback: 10, metrics: { ks: metrics.ks } });
    expect(scored.text).toMatch(
      /^id,prediction,score,fallback,reason1,reason2,contribution:\(base\),.*,weight,data:id\n/,
    );
    for (const [at, row] of scored.rows.entries()) {
      expect([row.fallback, row.weight]).toEqual([at < 10 ? '1' : '0', String(rows[210 + at].weight)]);
      expect(1 / (1 + Math.exp(-totalOf(row)))).toBeCloseTo(Number(row.score), 6);
      const raising = contributionsOf(row)
        .slice(1)
        .filter(([, value]) => value > 1e-5)
        .sort(([, a], [, b]) => b - a);
      expect([row.reason1, row.reason2]).toEqual([0, 1].map((rank) => raising[rank]?.[0].split(':')[1] ?? ''));
      if (at < 10) expect(['', 'tenure', 'region']).toContain(row.reason1);
      else if (rows[210 + at].spending > 850) expect(row.reason1).toBe(method === 'network' ? 'follower' : 'spending');
    }
  });
});

it("explains an amount and a class, by the follower's aliases", async () => {
  const amounts = writeTables(marked('mse'));
  await trainBoth(amounts, METHODS.trees, { trees: 2 });
  const ofAmounts = await predictBoth(amounts, amounts, {
    leader: { contributions: true, report: aFile('report.html') },
  });
  for (const row of ofAmounts.rows) expect(totalOf(row)).toBeCloseTo(Number(row.prediction), 3);
  expect(ofAmounts.text).toMatch(/^[^\n]*contribution:f1/);
  expect(ofAmounts.leader.metrics.r2).toBeGreaterThan(0.4);

  const rows = marked('ce');
  const classes = writeTables(rows);
  await trainBoth(classes, METHODS.trees, { trees: 2 });
  const ofClasses = await predictBoth(classes, classes, { leader: { reasons: 1 } });
  for (const [at, { spending }] of rows.entries())
    if (Math.abs(spending - 500) > 470) expect(ofClasses.rows[at].reason1).toMatch(/^f[12]$/);
});

it('finds the column that has shifted, and writes the scores when a figure cannot be had', async () => {
  const trained = writeTables(marked());
  await trainBoth(trained, METHODS.network);
  const shifted = customers({ count: 200, seed: 1 }).map((row) => ({ ...row, spending: row.spending / 2 }));
  const reports = { leader: { report: aFile('leader.html') }, follower: { report: aFile('follower.html') } };
  const fresh = writeTables(shifted, { leader: { columns: ['id', 'tenure', 'region'] }, blockRows: 80 });
  const { leader, follower, logs, rows } = await predictBoth(trained, fresh, reports);
  expect(rows.filter(({ score }) => score > 0)).toHaveLength(200);
  expect(logs.leader).toMatch(/no column "label".* figures that need labels are left out/);
  expect(leader.metrics.psi).toBeGreaterThan(1);
  expect(follower.metrics.stability.columns.map(({ column, psi }) => [column, psi > 0.25])).toEqual([
    ['spending', true],
    ['subscription', false],
  ]);
  expect(fs.readFileSync(reports.follower.report, 'utf8')).toContain('there is a shift in 1 column');
  expect(fs.readFileSync(reports.leader.report, 'utf8')).not.toMatch(/spending|NaN|undefined/);

  const out = aFile('scores.csv');
  const refusal = (leader) => aloneFailure(predict, 'leader', scoring(trained), { leader: { out, ...leader } });
  expectError(await refusal({ fallback: true }), 'INVALID_ARGUMENT', /again with --baseline/);
  expectError(await refusal({ keep: ['income'] }), 'INVALID_DATA', /no column "income".* --keep/);
  expectError(await refusal({ metrics: out }), 'INVALID_ARGUMENT', /--metrics .* would overwrite --out/);
  expectError(await refusal({ reasons: 0 }), 'INVALID_ARGUMENT', /--reasons must be/);
});

it('refuses a test column that marks no shared row', async () => {
  const tables = writeTables(marked().slice(0, 100), { leader: LEADER });
  expectError(
    (await attempt(train, tables, METHODS.network, MARKED)).leader,
    'INVALID_DATA',
    /--test-column marks none/,
  );
});
