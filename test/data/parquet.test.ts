import fs from 'node:fs';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { readTable } from '../../src/data/table/read-table.js';
import { digestRows } from '../../src/data/table/digest-rows.js';
import { fixture } from '../support/scratch.js';
import { expectReadOrRefused, featureDigest, range, read, refusal, valuesOf } from './support.js';

// The files hold made-up rows, written by pyarrow; people.csv is the same table as pandas saves it, and so is pandas.csv.
const readFixture = (name, options) => readTable(fixture('data', name), options);
const bytesOf = (name) => fs.readFileSync(fixture('data', name));

test.each(['none', 'snappy', 'gzip', 'zstd', 'brotli', 'lz4'])(
  'compression %s reads as the CSV does',
  async (codec) => {
    const parquet = await readFixture(`people-${codec}.parquet`, { labelColumn: 'label' });
    const csv = await readFixture('people.csv', { labelColumn: 'label' });
    expect(parquet.ids.at(0)).toBe('9007199254740993');
    expect(parquet.schema).toEqual(csv.schema);
    expect(digestRows(parquet)).toBe(digestRows(csv));
    expect(featureDigest(parquet)).toBe(featureDigest(csv));
  },
);

test("pandas' index, decimals, times and durations read as its CSV does", async () => {
  const options = { missing: ['inf', '-9999'] };
  const [parquet, csv] = await Promise.all(['pandas.parquet', 'pandas.csv'].map((name) => readFixture(name, options)));
  expect([...parquet.ids]).toEqual(['10', '12', '14', '16']);
  expect(valuesOf(parquet, 'waited')).toEqual([3, 1.5, NaN, Math.fround(-1 / 24)]);
  expect(valuesOf(parquet, 'ratio')).toEqual([0.5, NaN, NaN, NaN]);
  expect([parquet.schema, digestRows(parquet)]).toEqual([csv.schema, digestRows(csv)]);
  expect(digestRows(await readFixture('pandas.parquet', { schema: csv.schema }))).toBe(digestRows(csv));
  expect([...(await readFixture('pandas.parquet', { columns: [] })).ids]).toEqual([...parquet.ids]);
});

test('times stay integers for a model that was trained on them so', async () => {
  const schema = { columns: [{ name: 'opens', kind: 'number', width: 1 }] };
  expect(valuesOf(await readFixture('pandas.parquet', { schema }), 'opens')[0]).toBe(9.5 * 3600e6);
});

test.each([
  ['scaled', ['8921731533', '123456789012345678', '-7', '1000000000000000000000000001']],
  ['small', ['123456789012345678', '1', '2', '3']],
  ['packed', ['0x2000000000000000', '0x0900000000000000', '0xff00000000000000', '0xfe00000000000000']],
  ['text', ['ann', 'bob', 'café', 'dan']],
  ['hash', ['0xff016162', '0x61626364', '0x80818283', '0x00000001']],
])('the ids of the column %s are exact', async (idColumn, ids) => {
  expect([...(await readFixture('keys.parquet', { idColumn, columns: [] })).ids]).toEqual(ids);
});

test('a row group longer than a window is read in order', async () => {
  const table = await readFixture('long.parquet', { idOptional: true });
  expect(valuesOf(table, 'step').join()).toBe(
    range(140_000)
      .map((i) => Math.floor(i / 1000))
      .join(),
  );
  expect(valuesOf(table, 'parity').slice(-2)).toEqual(['even', 'odd']);
});

test('lists are vectors, unless they vary in length', async () => {
  expect(valuesOf(await readFixture('nested.parquet', { columns: ['pixels'] }), 'pixels')).toEqual([
    1,
    2,
    NaN,
    NaN,
    5,
    NaN,
  ]);
  const [ragged] = (await readFixture('nested.parquet', { columns: ['ragged'] })).columns;
  expect([...ragged.starts]).toEqual([0, 1, 3, 4]);
  await expect(readFixture('nested.parquet')).rejects.toEqual(refusal(/"place" holds structs.*--exclude/));
});

test('a damaged file is refused', async () => {
  await expect(read(bytesOf('people-none.parquet').subarray(0, 900))).rejects.toEqual(refusal(/as Parquet/));
  await expect(read(bytesOf('long.parquet').fill(0xff, 4, 60), { idOptional: true })).rejects.toEqual(
    refusal(/as Parquet/),
  );
});

test('a column chunk with no offset is refused, and does not end the process', async () => {
  await expect(read(bytesOf('people-snappy.parquet').fill(0xff, 1888, 1889))).rejects.toEqual(refusal(/as Parquet/));
});

test('any changed byte is read or refused', async () => {
  const whole = bytesOf('people-snappy.parquet');
  const property = fc.asyncProperty(fc.nat(whole.length - 1), fc.nat(255), (at, byte) =>
    expectReadOrRefused(read(Buffer.from(whole).fill(byte, at, at + 1))),
  );
  await fc.assert(property, { seed: 1, numRuns: 15 });
});
