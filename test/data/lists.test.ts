import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, test } from 'vitest';
import { Random } from '../../src/core/random.js';
import { TreeInputFitter } from '../../src/data/features/binning/tree-inputs.js';
import { parsePreprocess } from '../../src/data/features/preprocess.js';
import { digestRows } from '../../src/data/table/digest-rows.js';
import { readTable } from '../../src/data/table/read-table.js';
import { predictBoth, trainBoth } from '../jobs/support.js';
import { fixture, scratch } from '../support/scratch.js';
import { encodeAll, fit, range, read, refusal, warningsOf } from './support.js';

const lines = (rows) => rows.map((row, at) => `${JSON.stringify({ id: `r${at}`, ...row })}\n`).join('');
const readItems = (lists, options) => read(lines(lists.map((items) => ({ items }))), options);
const readFixture = (format, options) => readTable(fixture('data', `lists.${format}`), { idColumn: 'id', ...options });
const numbers = ({ data }) => Array.from(data, Number);

function write(rows) {
  const data = path.join(scratch(), 'data.jsonl');
  fs.writeFileSync(data, lines(rows));
  return { data, out: scratch() };
}

function masked(name, shape, tableRows?) {
  return [
    { name, dtype: 'int64', shape, tableRows },
    { name: `${name}_mask`, dtype: 'float32', shape },
  ];
}

describe.each(['parquet', 'tfrecord'])('lists of varying length in %s', (format) => {
  test('are padded and masked', async () => {
    const table = await readFixture(format, { columns: ['items'] });
    const { items, items_mask: mask } = encodeAll(
      fit(table, { mode: 'none', inputs: masked('items', [null, 3]) }),
      table,
    );
    expect([items.shape, numbers(items)]).toEqual([
      [4, 3],
      [3, 0, 0, 1, 2, 0, 0, 0, 0, 4, 4, 0],
    ]);
    expect(numbers(mask)).toEqual([1, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1, 0]);
  });

  test('share one input, with ids as they are and categories looked up', async () => {
    const table = await readFixture(format);
    const preprocess = fit(table, { inputs: masked('x', [null, 2, null]).slice(0, 1), listPadding: -1 });
    const { x } = encodeAll(parsePreprocess(JSON.parse(JSON.stringify(preprocess)), 'preprocess.json'), table);
    expect(x.shape).toEqual([4, 2, 4]);
    expect(numbers(x).slice(16, 24)).toEqual([-1, -1, -1, -1, 1, 2, -1, -1]);
    expect(numbers(x).slice(8, 16)).toEqual([1, 2, 0, -1, -1, -1, -1, -1]);
  });
});

test('the digest tells where the lists end, and not the format', async () => {
  expect(digestRows(await readFixture('parquet'))).toBe(digestRows(await readFixture('tfrecord')));
  expect(digestRows(await readItems([[1], [2, 3]]))).not.toBe(digestRows(await readItems([[1, 2], [3]])));
});

test('a list that first varies after many rows is found', async () => {
  const table = await readItems([...range(500).map(() => [1]), [2, 3]]);
  expect([...table.columns[0].starts.slice(-3)]).toEqual([499, 500, 502]);
});

test('a vector with one short row draws a warning', async () => {
  const content = lines([...range(40).map(() => ({ items: [1, 2, 3] })), { items: [1] }]);
  expect(await warningsOf(content)).toEqual([expect.stringContaining('nearly all rows have 3 values')]);
  expect(await warningsOf(content, { lists: ['items'] })).toEqual([]);
});

test('a later block may vary where the first did not, if the column is named', async () => {
  const later = async (options) => readItems([[1, 2]], { schema: (await readItems([[1], [2]], options)).schema });
  await expect(later({})).rejects.toEqual(refusal(/has 2 values.*--lists/));
  expect([...(await later({ lists: ['it*'] })).columns[0].values]).toEqual([1, 2]);
});

test('what would lose or misread a value is refused', async () => {
  const table = await readItems([[1], [2, 3, 9]]);
  const encodeFor = (inputs) => () => encodeAll(fit(table, { mode: 'none', inputs }), table);
  expect(encodeFor(masked('items', [null, 2]))).toThrow(/line 2, column "items": the list has 3 values.*takes 2/);
  expect(encodeFor(masked('items', [null, 3], [9]))).toThrow(/9 is not a row of a table of 9/);
  expect(encodeFor(masked('items', [null, 3]).slice(0, 1))).toThrow(/"items_mask".*--list-padding/);
  expect(encodeFor(masked('items', [null, 2, 3]))).toThrow(/needs \[batch, length\]/);
  expect(() => new TreeInputFitter(table.schema)).toThrow(/only embeddings/);
  await expect(readItems([[0.5, 1], [2]])).rejects.toEqual(refusal(/it has 1 value, where other rows have 2/));
});

test('the built-in network pools a list, learns from it, and scores longer ones alike', async () => {
  const random = new Random('lists');
  const baskets = range(400).map(() => range(1 + random.below(3)).map(() => random.below(6)));
  const tablesOf = (lists) => ({
    leader: write(lists.map((items) => ({ label: Number(items.includes(0)), age: 1 }))),
    follower: write(lists.map((items) => ({ items }))),
  });
  const trained = tablesOf(baskets);
  const { leader } = await trainBoth(trained, { align: 'ordered', epochs: 8, batchSize: 32, lr: 0.03 });
  expect(leader.valid.auc).toBeGreaterThan(0.95);

  const { rows } = await predictBoth(trained, tablesOf([[0, 1], range(20).map((at) => at % 2), [2], []]));
  const scores = rows.map((row) => Number(Object.values(row).at(-1)));
  expect(scores).toEqual([expect.closeTo(scores[1], 5), scores[1], expect.closeTo(0, 0), expect.any(Number)]);
  expect(scores.some(Number.isNaN)).toBe(false);
});

describe("the leader's lists", () => {
  const QUICK = { align: 'ordered', epochs: 4, batchSize: 32, lr: 0.03, leader: { lists: ['items'] } };
  const tablesOf = (lists) => ({
    leader: write(lists.map((items) => ({ label: Number(items.includes('gold')), items }))),
    follower: write(lists.map((_, at) => ({ visits: at % 7 }))),
  });
  const baskets = (extras = []) =>
    range(200).map((at) => [...(at < 100 ? [] : ['tea', 'jam']), at % 2 ? 'gold' : 'tin', ...extras]);

  test('may grow longer from batch to batch, and count whole in a reason', async () => {
    const trained = tablesOf(baskets());
    await trainBoth(trained, QUICK);
    const fresh = tablesOf([['gold'], ['tea', 'jam', 'gold'], ['tin', 'tea'], []]);
    const { rows } = await predictBoth(trained, fresh, { leader: { contributions: true } });
    const ofItems = rows.map((row) => Number(row['contribution:items']));
    expect(ofItems.map(Math.sign)).toEqual([1, 1, -1, 0]);
  });

  test('bring new categories to a run that starts from an earlier one', async () => {
    const [old, next] = [tablesOf(baskets()), tablesOf(baskets(['silk', 'salt']))];
    await trainBoth(old, QUICK);
    const from = { leader: { initFrom: old.leader.out }, follower: { initFrom: old.follower.out } };
    const { logs } = await trainBoth(next, QUICK, from, { lr: 1e-9 });
    expect(logs.leader).toMatch(/"items" has 2 new categories/);
    const scoresBy = async (run) => (await predictBoth(run, next)).rows.map(({ score }) => Number(score));
    expect(await scoresBy(next)).toEqual((await scoresBy(old)).map((score) => expect.closeTo(score, 5)));
  });
});
