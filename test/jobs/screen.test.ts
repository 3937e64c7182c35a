import fs from 'node:fs';
import path from 'node:path';
import { expect, it } from 'vitest';
import { screen } from '../../src/index.js';
import { scratch } from '../support/scratch.js';
import { customers, merged, parseCsv, writeTables } from '../support/tables.js';
import { aloneFailure, attempt, expectError } from './support.js';

const EXACT = { follower: { histogramNoise: 0, shareNames: true, minBinRows: 20 } };
const sum = (rows, valueOf) => rows.reduce((total, row) => total + valueOf(row), 0);
const groupsOf = (rows, binOf) => [...new Set(rows.map(binOf))].map((bin) => rows.filter((row) => binOf(row) === bin));
const weightOf = (row) => Number(row.weight ?? 1);

async function screened(rows, layout, ...settings) {
  const tables = writeTables(rows, layout);
  const files = {
    leader: { out: `${tables.leader.out}-worth.csv` },
    follower: { out: `${tables.follower.out}-bins.csv` },
  };
  const ends = await attempt(screen, merged(tables, files, { align: 'ordered' }), ...settings);
  if (ends.leader instanceof Error) throw ends.leader;
  const worth = Object.fromEntries(ends.leader.columns.map((column) => [column.column, column]));
  return { ...ends, worth, read: (role) => fs.readFileSync(files[role].out, 'utf8') };
}

function informationValue(rows, binOf, positive) {
  const share = (some, isPositive) => {
    const count = (among) => sum(among, (row) => weightOf(row) * Number((row.label === positive) === isPositive));
    return (count(some) || 0.5) / count(rows);
  };
  return sum(groupsOf(rows, binOf), (some) => {
    const [p, q] = [share(some, true), share(some, false)];
    return (p - q) * Math.log(p / q);
  });
}

it('gives the values of the pooled data, for the labelled rows that both have', async () => {
  const all = customers({ count: 450 }).map((row, at) => ({ ...row, label: at < 30 ? '' : row.label }));
  const rows = all.slice(30, 430);
  const { worth, leader, read } = await screened(all, { follower: { rows: all.slice(0, 430).reverse() } }, EXACT, {
    align: 'psi',
  });
  const sorted = rows.toSorted((a, b) => a.spending - b.spending);
  const binners = {
    subscription: (row) => row.subscription,
    region: (row) => row.region,
    spending: (row) => Math.floor(sorted.indexOf(row) / 40),
  };
  for (const [name, binOf] of Object.entries(binners))
    expect(worth[name].iv).toBeCloseTo(informationValue(rows, binOf, 'stayed'), 10);
  expect(leader).toMatchObject({ rows: 400, measure: 'iv', classes: ['stayed'] });
  expect(worth.subscription.bins.find(({ label }) => label === 'premium-plan').woe[0]).toBeGreaterThan(0.5);
  expect(parseCsv(read('leader')).slice(0, 2)).toMatchObject([
    { party: 'follower', column: 'spending', bins: '10' },
    { party: 'follower', column: 'subscription', bins: '3' },
  ]);
});

it('counts weights, over blocks', async () => {
  const rows = customers({ count: 300 }).map((row, at) => ({ ...row, weight: Math.fround(0.1 + ((at * 7) % 13) / 3) }));
  const layout = { blockRows: 120, leader: { columns: ['id', 'label', 'weight'] } };
  const { worth } = await screened(rows, layout, EXACT, { leader: { weightColumn: 'weight' } });
  expect(worth.subscription.iv).toBeCloseTo(
    informationValue(rows, (row) => row.subscription, 'stayed'),
    10,
  );
});

it('has a measure for three classes, and one for amounts', async () => {
  const planOf = (row) => row.subscription;
  const classes = customers({ count: 300, task: 'ce' });
  const meanIv = sum(classes, ({ label }) => informationValue(classes, planOf, label)) / 300;
  expect((await screened(classes, {}, EXACT)).worth.subscription.iv).toBeCloseTo(meanIv, 10);

  const amounts = customers({ count: 300, task: 'mse' });
  const squares = (some) =>
    sum(some, ({ label }) => label ** 2) - sum(some, ({ label }) => Number(label)) ** 2 / some.length;
  const { worth, leader } = await screened(amounts, {}, EXACT);
  expect(leader.measure).toBe('r2');
  expect(worth.subscription.iv).toBeCloseTo(1 - sum(groupsOf(amounts, planOf), squares) / squares(amounts), 6);
});

it("keeps the follower's names and small bins to itself, and adds noise", async () => {
  const rows = customers({ count: 300 }).map((row, at) => ({
    ...row,
    subscription: at < 4 ? 'secret-plan' : row.subscription,
    spending: at % 100 === 0 ? '' : row.spending,
  }));
  const report = path.join(scratch(), 'report.html');
  const { worth, leader, follower, read } = await screened(rows, {}, { leader: { report } });
  expect(JSON.stringify(leader) + fs.readFileSync(report, 'utf8')).not.toMatch(/spending|subscription|-plan/);
  const sizes = [...worth.f1.bins, ...worth.f2.bins].map(({ share }) => 300 * share);
  expect(Math.min(...sizes)).toBeGreaterThan(48);
  expect(sizes.some((size) => Math.abs(size - Math.round(size)) > 0.01)).toBe(true);
  expect(follower).toMatchObject({
    aliases: [
      { alias: 'f1', column: 'spending' },
      { alias: 'f2', column: 'subscription' },
    ],
  });
  expect(follower.columns).toBeUndefined();
  expect(read('follower')).toMatch(/^f1,spending,\d,".*, or missing"$/m);
});

it('says what is wrong with the flags or the labels', async () => {
  const rows = customers();
  const tables = merged(writeTables(rows), { leader: { out: undefined }, follower: { out: undefined } });
  expectError(await aloneFailure(screen, 'leader', tables, { shareNames: true }), 'INVALID_ARGUMENT', /follower alone/);
  const overwriting = { leader: { report: tables.leader.data } };
  expectError(
    await aloneFailure(screen, 'leader', tables, overwriting),
    'INVALID_ARGUMENT',
    /--report .* overwrite --data/,
  );
  const alike = writeTables(rows, { follower: { rows: rows.filter(({ label }) => label === 'stayed') } });
  const { leader, follower } = await attempt(screen, alike);
  expectError(leader, 'INVALID_DATA', /all have the same label/);
  // The follower must not learn it.
  expect(follower.aliases).toHaveLength(2);
});
