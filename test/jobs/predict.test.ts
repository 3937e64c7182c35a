import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, it } from 'vitest';
import { predict } from '../../src/index.js';
import { ROLES } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { customers, writeTables } from '../support/tables.js';
import { QUICK, aloneFailure, attempt, expectError, predictBoth, scoring, sharedRun, trainBoth } from './support.js';

const LEARNING = { ...QUICK, epochs: 6, lr: 0.03 };
const trained = sharedRun(LEARNING);
const newRows = (task) => customers({ count: 30, seed: 1, task });
const anOutput = () => ({ leader: { out: path.join(scratch(), 'out.csv') } });
const shareRight = (predictions, rows) =>
  predictions.filter(({ prediction }, at) => prediction === rows[at].label).length / rows.length;

it("writes the leader's rows in its order, with nothing for an id that the follower lacks", async () => {
  const rows = newRows().reverse();
  const {
    leader,
    follower,
    text,
    rows: predictions,
  } = await predictBoth(trained, writeTables(rows, { follower: { rows: newRows().slice(0, 27) } }));
  expect(text).toMatch(/^id,prediction,score\ncustomer-1-0029,,\n/);
  expect(predictions.map(({ id }) => id)).toEqual(rows.map(({ id }) => id));
  const scored = predictions.slice(3);
  for (const { prediction, score } of scored) expect(prediction).toBe(score > 0.5 ? 'stayed' : 'churned');
  expect(leader).toMatchObject({ rows: 30, scored: 27, scores: { accuracy: shareRight(scored, rows.slice(3)) } });
  expect(leader.scores.auc).toBeGreaterThan(0.9);
  expect(follower).toEqual({ scored: 27 });
});

it('finds columns by name, needs no label, and scores blocks as it does a file', async () => {
  const { text } = await predictBoth(trained, writeTables(newRows()));
  const columns = {
    leader: { columns: ['region', 'spending', 'id', 'tenure'] },
    follower: { columns: ['subscription', 'spending', 'id'] },
  };
  const other = await predictBoth(trained, writeTables(newRows(), { ...columns, blockRows: 12 }));
  expect(other.text).toBe(text);
  expect(other.leader.scores).toBeUndefined();
});

it('copes with unseen categories, gaps, and ids that a spreadsheet would run', async () => {
  const [first, second, third] = newRows();
  const rows = [
    { ...first, id: '=1+1', region: 'atlantis', subscription: 'new-plan' },
    { ...second, id: '-7', tenure: '', spending: '', label: '' },
    { ...third, id: '007' },
  ];
  const { rows: predictions } = await predictBoth(trained, writeTables(rows));
  expect(predictions.map(({ id }) => id)).toEqual(["'=1+1", '-7', '007']);
  for (const { score } of predictions) expect(score).toMatch(/^\d/);
});

it('gives amounts in their own unit, without a score', async () => {
  const tables = writeTables(customers({ task: 'mse' }), { leader: { columns: ['id', 'label'] } });
  await trainBoth(tables, LEARNING);
  const rows = newRows('mse');
  const { rows: predictions } = await predictBoth(tables, writeTables(rows, { leader: { columns: ['id'] } }));
  const squares = predictions.map(({ prediction }, at) => (prediction - rows[at].label) ** 2);
  expect(Math.sqrt(squares.reduce((sum, square) => sum + square) / 30)).toBeLessThan(50);
  expect(new Set(predictions.map(({ score }) => score))).toEqual(new Set(['']));
});

it('gives the likeliest of several classes, with its probability', async () => {
  const tables = writeTables(customers({ task: 'ce' }));
  await trainBoth(tables, LEARNING);
  const { leader, rows: predictions } = await predictBoth(tables, writeTables(newRows('ce')));
  expect(shareRight(predictions, newRows('ce'))).toBe(leader.scores.accuracy);
  expect(leader.scores.accuracy).toBeGreaterThan(0.6);
  for (const { score } of predictions) expect(Number(score)).toBeGreaterThan(1 / 3);
});

it('scores the class that --positive-label chose', async () => {
  const tables = writeTables();
  await trainBoth(tables, LEARNING, { leader: { positiveLabel: 'churned' } });
  const { leader, rows } = await predictBoth(tables, writeTables(newRows()));
  for (const { prediction, score } of rows) expect(prediction).toBe(score > 0.5 ? 'churned' : 'stayed');
  expect(leader.scores.auc).toBeGreaterThan(0.9);
});

describe('refuses', () => {
  it('halves of different runs, and writes nothing', async () => {
    const other = writeTables();
    await trainBoth(other, QUICK);
    const output = anOutput();
    const ends = await attempt(predict, scoring({ ...trained, follower: other.follower }), output);
    for (const role of ROLES) expectError(ends[role], 'MISMATCH', /Halves of different runs/);
    expect(fs.readdirSync(path.dirname(output.leader.out))).toEqual([]);
  });

  it('a missing column, by name', async () => {
    const fresh = writeTables(newRows(), { follower: { columns: ['id', 'spending'] } });
    expectError(await aloneFailure(predict, 'follower', scoring(trained, fresh)), 'INVALID_DATA', /"subscription"/);
  });

  it('to overwrite its data', async () => {
    const error = await aloneFailure(predict, 'leader', scoring(trained), { leader: { out: trained.leader.data } });
    expectError(error, 'INVALID_ARGUMENT', /would overwrite --data/);
  });

  it.each([
    ['model.onnx', (text) => `${text} `, /is not the model of this run/],
    ['preprocess.json', (text) => text.slice(0, 50), /preprocess.json is damaged/],
    ['preprocess.json', (text) => text.replace('"formatVersion": 1', '"formatVersion": 9'), /formatVersion 9/],
    ['summary.json', (text) => text.replace('"formatVersion": 1', '"formatVersion": 9'), /formatVersion 9/],
    ['summary.json', (text) => text.replace('follower', 'leader'), /not the follower's run directory/],
  ])('a changed %s', async (name, change, pattern) => {
    const from = scratch();
    fs.cpSync(trained.follower.out, from, { recursive: true });
    fs.writeFileSync(path.join(from, name), change(fs.readFileSync(path.join(from, name), 'latin1')), 'latin1');
    expectError(
      await aloneFailure(predict, 'follower', scoring(trained), { follower: { from } }),
      'INVALID_\\w+',
      pattern,
    );
  });

  it('a directory without a run', async () => {
    const error = await aloneFailure(predict, 'follower', scoring(trained), { follower: { from: scratch() } });
    expectError(error, 'INVALID_ARGUMENT', /Give --from the directory of a finished training run/);
  });
});
