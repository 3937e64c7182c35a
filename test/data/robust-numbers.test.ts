import { describe, expect, test } from 'vitest';
import { parsePreprocess, PreprocessFitter } from '../../src/data/features/preprocess.js';
import { countAtMost, ValueSample } from '../../src/data/features/value-sample.js';
import { allRows, encodeAll, fit, normals, oneColumn, range, read, refusal } from './support.js';

const OWN_MODEL = { inputs: [{ name: 'features', dtype: 'float32', shape: [null, 1] }] };
const methodsOf = ({ inputs }) => inputs[0].encodings.map(({ method }) => method);
const tableOf = (values) => read(oneColumn(values));
const base = normals(1000);

describe.each([
  ['one outlier', (value, at) => (at === 7 ? 1e12 : value), (at) => at !== 7],
  ['a rare code', (value, at) => (at % 33 === 0 ? 999999 : value), (at) => at % 33 !== 0],
  ['a code in most rows', (value, at) => (at % 10 > 0 ? -9999 : value), (at) => at % 10 === 0],
  ['codes at both ends', (value, at) => [9999, -9999][at % 7] ?? value, (at) => at % 7 > 1],
  ['a heavy tail', (value) => Math.exp(5 * value), () => true],
])('a column with %s', (_name, spoil, isOrdinary) => {
  /** How far apart the encoding puts the quartiles of the ordinary rows. */
  async function spreadUnder(options) {
    const table = await tableOf(base.map(spoil));
    const { data } = encodeAll(fit(table, options), table).features;
    const ordinary = range(base.length).filter(isOrdinary);
    const encoded = ordinary.sort((a, b) => base[a] - base[b]).map((row) => data[row]);
    expect(encoded).toEqual(encoded.toSorted((a, b) => a - b));
    return encoded[Math.floor(0.75 * encoded.length)] - encoded[Math.floor(0.25 * encoded.length)];
  }

  test('keeps its ordinary values apart, which standardising does not', async () => {
    expect(await spreadUnder({})).toBeGreaterThan(0.4);
    expect(await spreadUnder(OWN_MODEL)).toBeGreaterThan(0.4);
    expect(await spreadUnder({ mode: 'standard' })).toBeLessThan(0.01);
  });
});

test('the scores of a heavy tail are those of the normal numbers behind it', async () => {
  const table = await tableOf(base.map((value) => Math.exp(2 * value)));
  const { data } = encodeAll(fit(table), table).features;
  expect(Math.max(...base.map((value, row) => (Math.abs(value) < 2 ? Math.abs(data[row] - value) : 0)))).toBeLessThan(
    0.2,
  );
});

test('a value beyond training gets the last score, and a missing one 0', async () => {
  const table = await tableOf([...base.map((value) => Math.exp(3 * value)), 1e30, -1e30, '']);
  const { data } = encodeAll(fit(table, {}, Int32Array.from(range(1000))), table).features;
  const trained = data.subarray(0, 1000);
  expect([...data.subarray(1000)]).toEqual([Math.max(...trained), Math.min(...trained), 0]);
});

test.each([
  ['normal numbers', base],
  ['a rare flag', range(1000).map((at) => Number(at % 200 === 0))],
  ['a rating', range(1000).map((at) => [1, 2, 3, 3, 3, 3, 4, 4, 5][at % 9])],
])('a column of %s is stored as the first release stored it', async (_name, values) => {
  const table = await tableOf(values);
  expect(fit(table)).toEqual(fit(table, { mode: 'standard' }));
  expect(fit(table).formatVersion).toBe(1);
});

test('with many rows, the built-in network sees a skewed column both ways', async () => {
  const table = await tableOf(normals(3000).map((value) => Math.exp(0.5 * value)));
  expect(methodsOf(fit(table))).toEqual(['scale', 'rank']);
  expect(methodsOf(fit(table, OWN_MODEL))).toEqual(['scale']);
});

test('ranks are fitted over all blocks, and stored as version 2', async () => {
  const values = base.map((value) => Math.exp(3 * value));
  const whole = await tableOf(values);
  const fitter = new PreprocessFitter(whole.schema, { mode: 'auto' });
  for (const part of [values.slice(0, 10), values.slice(10)]) {
    const block = await tableOf(part);
    fitter.add(block, allRows(block));
  }
  const stored = JSON.parse(JSON.stringify(fitter.finish()));
  expect(stored.formatVersion).toBe(2);
  expect(parsePreprocess(stored, 'p.json')).toEqual(fit(whole));
  stored.inputs[0].encodings[0].knots.reverse();
  expect(() => parsePreprocess(stored, 'p.json')).toThrow(refusal(/damaged.*knots must rise/));
});

test.each([
  ['rising', (at) => at],
  ['periodic', (at) => (at % 2) * 50_000 + at / 2],
])('a sample of %s values stays small and has their quantiles', (_name, valueAt) => {
  const sample = new ValueSample(2000);
  for (let at = 0; at < 100_000; at++) sample.add(valueAt(at));
  const sorted = sample.sorted();
  expect(sorted).toHaveLength(2000);
  for (const share of [0.1, 0.5, 0.9]) expect(sorted[2000 * share] / 100_000).toBeCloseTo(share, 1);
});

test('a count of values ends with the list, even an empty one that has no quantile', () => {
  expect([countAtMost([1, 2, 2], 2), countAtMost([], undefined)]).toEqual([3, 0]);
});
