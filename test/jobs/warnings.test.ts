// What a user is told, or gets, where a job could otherwise give a wrong result in silence.
import fs from 'node:fs';
import path from 'node:path';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { describe, expect, it } from 'vitest';
import { predict } from '../../src/index.js';
import { customers, writeTables } from '../support/tables.js';
import { QUICK, attempt, predictBoth, scoring, sharedRun, trainBoth } from './support.js';

const LEARNING = { ...QUICK, epochs: 6, lr: 0.03 };
const trained = sharedRun(LEARNING);
const meanScore = (rows) => rows.reduce((sum, { score }) => sum + Number(score), 0) / rows.length;

describe('in training', () => {
  it('the leader is warned of a stray class, and of one class among the shared rows', async () => {
    const rows = customers().with(0, { ...customers()[0], label: 'stayd' });
    const follower = { rows: rows.filter(({ label }) => label === 'churned') };
    const { logs } = await trainBoth(writeTables(rows, { follower }), QUICK, { align: 'psi' });
    expect(logs.leader).toMatch(/"stayd" in only 1 row[^]*Every shared row has the label "churned"/);
    expect(logs.follower).not.toMatch(/stayd|churned/);
  });

  it("both are warned of a label in the follower's data", async () => {
    const { logs } = await trainBoth(writeTables(undefined, { follower: { columns: ['id', 'label'] } }), LEARNING);
    expect(logs.leader).toMatch(/validation score is perfect/);
    expect(logs.follower).toMatch(/"label" is named like a label/);
  });
});

describe('in predicting', () => {
  it("only a column's owner is warned that it has changed, and the leader of unknown labels", async () => {
    const rows = customers({ seed: 1 }).map((row) => ({ ...row, spending: '', region: 'abroad', label: 'gone' }));
    const { logs } = await predictBoth(trained, writeTables(rows, { blockRows: 25 }));
    expect(logs.follower.match(/The column "\w+"/g)).toEqual(['The column "spending"']);
    expect(logs.leader.match(/The column "\w+"/g)).toEqual(['The column "region"']);
    expect(logs.leader).toMatch(/100 scored rows matches no class.*"gone"/);
  });

  it('control characters are escaped on a terminal, and kept in a file', async () => {
    const id = 'a\u001b[2J\u009bb';
    const tables = writeTables([{ ...customers()[0], id }]);
    const out = Object.assign(new PassThrough(), { isTTY: true });
    const { logs } = await attempt(predict, scoring(trained, tables), { leader: { out } });
    expect(await text(out.end())).toContain('\na\\u001b[2J\\u009bb,');
    expect(logs.leader).toMatch(/Control characters/);
    expect((await predictBoth(trained, tables)).rows[0].id).toBe(id);
  });
});

describe('the score is the probability of the positive class', () => {
  /** A quarter are positive, and nothing predicts which. */
  const unpredictable = customers({ count: 400 }).map((row, at) => ({ ...row, label: Number(at % 4 === 0) }));
  const settings = { ...QUICK, epochs: 4, batchSize: 80, lr: 0.01, validFraction: 0 };

  it('under the loss ce', async () => {
    const tables = writeTables(unpredictable);
    await trainBoth(tables, settings, { loss: 'ce' });
    expect(meanScore((await predictBoth(tables, tables)).rows)).toBeCloseTo(0.25, 0.8);
  });

  it('under a positive weight, which still moves the prediction; or else a warning says that it is not', async () => {
    const tables = writeTables(unpredictable);
    await trainBoth(tables, settings, { leader: { positiveWeight: 6 } });
    const { rows, logs } = await predictBoth(tables, tables);
    expect(meanScore(rows)).toBeCloseTo(0.25, 0.8);
    for (const { prediction, score } of rows) expect(prediction).toBe(score > 1 / 7 ? '1' : '0');
    expect(logs.leader).not.toMatch(/not corrected/);

    // The first release stored no weight with the classes.
    const file = path.join(tables.leader.out, 'preprocess.json');
    const stored = JSON.parse(fs.readFileSync(file, 'utf8'));
    fs.writeFileSync(file, JSON.stringify({ ...stored, target: { ...stored.target, positiveWeight: undefined } }));
    const released = await predictBoth(tables, tables);
    expect(meanScore(released.rows)).toBeGreaterThan(0.55);
    expect(released.logs.leader).toMatch(/not corrected for --positive-weight 6/);
  });
});

it.each([
  [1_700_000_000, 10],
  [2_460_000, 0.3],
])('a regression near %d keeps the digits that tell its rows apart', async (offset, range) => {
  const rows = customers().map((row) => ({ ...row, label: (offset + (range * row.spending) / 1000).toFixed(4) }));
  const tables = writeTables(rows);
  await trainBoth(tables, LEARNING, { loss: 'mse' });
  const errors = (await predictBoth(tables, tables)).rows.map(({ prediction }, at) => prediction - rows[at].label);
  expect(Math.hypot(...errors) / Math.sqrt(rows.length) / range).toBeLessThan(0.1);
});
