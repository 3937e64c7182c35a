import { describe, expect, test } from 'vitest';
import { encodeRows, inputSpecs, parsePreprocess, PreprocessFitter } from '../../src/data/features/preprocess.js';
import { allRows, csv, encodeAll, fit, oneColumn, range, read, refusal } from './support.js';

const MIXED = 'id,x,c,n\na,1,red,4\nb,3,blue,5\nc,,green,4\n';
const floats = (name, ...shape) => ({ name, dtype: 'float32', shape: [null, ...shape] });
const lookups = (name, ...tableRows) => ({ name, dtype: 'int64', shape: [null, tableRows.length], tableRows });
const encodeWith = (table, options) => encodeAll(fit(table, options), table);
const columnOf = ({ data, shape }, k) => [...data].filter((_, i) => i % shape[1] === k).map(Number);

describe('for the built-in network', () => {
  test('categories are one-hot, numbers are scaled and gaps are flagged', async () => {
    const { features } = encodeWith(await read(MIXED, { exclude: ['n'] }));
    expect(features.shape).toEqual([3, 5]);
    expect([...features.data]).toEqual([0, 0, 1, -1, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1]);
  });

  test('only the training rows count, and an unseen category or a wild number is tame', async () => {
    const table = await read('id,c,x\na,u,1\nb,v,3\nc,w,1e30\n');
    const [u, v, x] = encodeAll(fit(table, {}, Int32Array.of(0, 1)), table).features.data.slice(6);
    expect([u, v]).toEqual([0, 0]);
    expect(x).toBeCloseTo(6 + Math.log(1e30), 3);
  });

  test('a constant column is left out', async () => {
    expect(inputSpecs(fit(await read('id,x,k,z\na,1,same,0\nb,2,same,0\n')))).toEqual([floats('features', 1)]);
  });

  test('many categories are embedded, the rare ones together with the unseen', async () => {
    const table = await read(oneColumn([...range(120).map((i) => `k${i % 40}`), 'rare']));
    const preprocess = fit(table);
    expect(inputSpecs(preprocess)).toEqual([lookups('categories', 41)]);
    const rows = columnOf(encodeAll(preprocess, table).categories, 0);
    expect(rows.slice(0, 40).sort((a, b) => a - b)).toEqual(range(41).slice(1));
    expect(rows.at(-1)).toBe(0);
  });

  test('blocks fit as one table does', async () => {
    const whole = await read(MIXED);
    const fitter = new PreprocessFitter(whole.schema, { mode: 'auto' });
    for (const block of ['id,n,c,x\na,4,red,1\n', 'id,x,c,n\nb,3,blue,5\nc,,green,4\n']) {
      const table = await read(block, { schema: whole.schema });
      fitter.add(table, allRows(table));
    }
    expect(fitter.finish()).toEqual(fit(whole));
  });

  test('a leader may have no features', async () => {
    const table = await read('id,label\na,1\n', { labelColumn: 'label' });
    expect([inputSpecs(fit(table)), encodeWith(table)]).toEqual([[], {}]);
  });

  test('mode none feeds the numbers as they are, and refuses the rest', async () => {
    const none = { mode: 'none' };
    expect(encodeWith(await read(MIXED, { columns: ['n'] }), none)).toEqual({
      features: { dtype: 'float32', shape: [3, 1], data: Float32Array.of(4, 5, 4) },
    });
    const [mixed, gappy] = await Promise.all([read(MIXED), read(MIXED, { exclude: ['c'] })]);
    expect(() => new PreprocessFitter(mixed.schema, none)).toThrow(refusal(/"c" holds categories/));
    expect(() => encodeWith(gappy, none)).toThrow(refusal(/line 4, column "x": the value is missing/));
  });
});

describe("for a user's model", () => {
  test('one input takes the columns in file order, in its own shape', async () => {
    const table = await read('id,d,c,b,a\nr,1,2,3,4\n');
    for (const input of [floats('in', 2, 2), floats('in', null, 2)]) {
      expect(encodeWith(table, { mode: 'none', inputs: [input] }).in).toMatchObject({
        shape: [1, 2, 2],
        data: Float32Array.of(1, 2, 3, 4),
      });
    }
  });

  test('categories take the encoding that fits the width', async () => {
    const table = await read(MIXED);
    expect(columnOf(encodeWith(table, { inputs: [floats('in', 5)] }).in, 1)).toEqual([0, 1, 0]);
    expect(columnOf(encodeWith(table, { inputs: [floats('in', 3)] }).in, 1)).toEqual([1, -1, 0]);
    expect(() => fit(table, { inputs: [floats('in', 4)] })).toThrow(
      refusal(/4 values a row.* 5 with categories one-hot, or 3 with/),
    );
    const gappy = await read(oneColumn(['u', 'v', '']));
    expect([...encodeWith(gappy, { inputs: [floats('in', 2)] }).in.data]).toEqual([1, 0, 0, 1, 0, 0]);
  });

  test('several inputs are mapped by flag or by name', async () => {
    const options = {
      inputs: [floats('dense', 2), { name: 'c', dtype: 'int32', shape: [null], tableRows: [9] }],
      mapping: { dense: ['N', 'x'] },
    };
    const { dense, c } = encodeWith(await read(MIXED), options);
    expect(columnOf(dense, 1)).toEqual([-1, 1, 0]);
    expect(c).toEqual({ dtype: 'int32', shape: [3], data: Int32Array.of(3, 1, 2) });
  });

  test.each([
    [{ inputs: [floats('in', 2)] }, /2 values a row.*at least 3/, 'INVALID_DATA'],
    [{ inputs: [floats('in', 3)], mapping: { in: ['x', 'n'] } }, /3 values a row.*give 2/, 'INVALID_DATA'],
    [{ inputs: [floats('p', 1), floats('q', 1)] }, /--input p=COLUMN/, 'INVALID_ARGUMENT'],
    [{ inputs: [floats('p', 1)], mapping: { z: ['x'] } }, /names "z".*takes "p"/, 'INVALID_ARGUMENT'],
    [{ inputs: [floats('p', 1)], mapping: { p: ['z'] } }, /"z", which is not a feature/, 'INVALID_ARGUMENT'],
    [{ mapping: { p: ['x'] } }, /--model/, 'INVALID_ARGUMENT'],
    [{ inputs: [{ name: 'p', dtype: 'string', shape: [null, 3] }] }, /is string/, 'INVALID_MODEL'],
  ])('%j is refused from the schema alone', async (options, message, code) => {
    const { schema } = await read(MIXED);
    expect(() => new PreprocessFitter(schema, { mode: 'auto', ...options })).toThrow(refusal(message, code));
  });

  test('columns that share a table keep to rows of their own, the hashed ones too', async () => {
    const table = await read(
      csv([['id', 'a', 'b', 'many'], ...range(600).map((i) => [i, `k${i % 5}`, i % 7, `m${i}`])]),
    );
    const { ids } = encodeWith(table, { inputs: [lookups('ids', 50, 50, 50)] });
    const used = range(3).map((k) => new Set(columnOf(ids, k)));
    expect(used.map(({ size }) => size)).toEqual([5, 7, 36]);
    const all = new Set(used.flatMap((rows) => [...rows]));
    expect([all.size, Math.max(...all)]).toEqual([48, 49]);
  });

  test('a table that the categories fill exactly gives each its row', async () => {
    const { ids } = encodeWith(await read(MIXED, { columns: ['c'] }), { inputs: [lookups('ids', 3)] });
    expect(columnOf(ids, 0).sort()).toEqual([0, 1, 2]);
  });

  test('under mode none an index must be a row of its table', async () => {
    const table = await read(MIXED, { columns: ['n'] });
    expect(columnOf(encodeWith(table, { mode: 'none', inputs: [lookups('ids', 6)] }).ids, 0)).toEqual([4, 5, 4]);
    expect(() => encodeWith(table, { mode: 'none', inputs: [lookups('ids', 5)] })).toThrow(
      refusal(/line 3, column "n": 5 is not a row of a table of 5/),
    );
  });
});

describe('Features', () => {
  test.each([3, 100])('of width %i are gathered into fresh arrays', async (width) => {
    const rowOf = (row) => range(width).map((k) => row * 1000 + k);
    const table = await read(csv([['id', ...range(width)], ...range(3).map((row) => [row, ...rowOf(row)])]));
    const features = encodeRows(
      fit(table, { mode: 'none', inputs: [floats('in', width)] }),
      table,
      Int32Array.of(2, 1),
    );
    features.gather(Int32Array.of(0, 1)).in.data.fill(0);
    expect([...features.gather(Int32Array.of(1, 0, 1)).in.data]).toEqual([1, 2, 1].flatMap(rowOf));
  });
});

describe('a stored Preprocess', () => {
  test('encodes as the original does', async () => {
    const table = await read(MIXED);
    const mapping = { dense: ['x', 'c'], ids: ['c', 'n'] };
    for (const options of [{}, { inputs: [floats('dense', 2), lookups('ids', 2, 8)], mapping }]) {
      const preprocess = fit(table, options);
      expect(encodeAll(parsePreprocess(JSON.parse(JSON.stringify(preprocess)), 'p.json'), table)).toEqual(
        encodeAll(preprocess, table),
      );
    }
  });

  test('is refused if damaged or newer', async () => {
    const preprocess = fit(await read(MIXED));
    for (const json of [null, {}, { ...preprocess, schema: { columns: [] } }]) {
      expect(() => parsePreprocess(json, 'p.json')).toThrow(refusal(/p\.json is damaged/));
    }
    expect(() => parsePreprocess({ ...preprocess, formatVersion: 99 }, 'p.json')).toThrow(/Upgrade/);
  });
});
