import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, test } from 'vitest';
import { inspectTable } from '../../src/data/inspect.js';
import { digestRows } from '../../src/data/table/digest-rows.js';
import { Source } from '../../src/data/table/source.js';
import { fixture, scratch } from '../support/scratch.js';
import { read, refusal, valuesOf, warningsDuring } from './support.js';

function directory(files) {
  const dir = scratch();
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(dir, name)), { recursive: true });
    fs.writeFileSync(path.join(dir, name), content);
  }
  return dir;
}

const MARKERS = ['_SUCCESS', '_committed_1', '_started_1', '_metadata', '.a.crc', '_temporary/0/part', 'a_$folder$'];
const HIVE = {
  ...Object.fromEntries(MARKERS.map((name) => [name, '{"added":[]}'])),
  'city=Bern/part-0': '',
  'city=Bern/part-1': 'id,x\n',
  'city=Bern/part-2': fs.readFileSync(fixture('data', 'no-rows.parquet')),
  'city=New%20York/part-0': 'id,x\na,1.250\nb,2\n',
  'city=__HIVE_DEFAULT_PARTITION__/part-0': 'X;ID\n0,5;c\n',
};
const oneTable = async (files, options) => (await Source.open(directory(files), { oneTable: true, ...options })).first;

describe('one table in parts', () => {
  test('is the table with its partition columns, and all its parts settle the formats', async () => {
    const source = await Source.open(directory(HIVE), { oneTable: true });
    const whole = await read('id,x,city\na,1250,New York\nb,2,New York\nc,0.5,\n');
    expect([source.layout, await source.digest(false)]).toEqual(['file', digestRows(whole)]);
  });

  test('of JSON lines may lack a field in a part', async () => {
    expect(valuesOf(await oneTable({ a: '{"id":"a"}', b: '{"id":"b","x":1}' }))).toEqual([NaN, 1]);
  });

  test.each([
    [{ a: 'id,x\nk,1\nl,2\n', b: 'id,x\nm,3\n\nl,4\n' }, /\/b, line 4, column "id".* also on .*\/a, line 3/],
    [{ a: 'id,x\nk,1\nl,2\n', b: 'id,x\nm,one\n' }, /\/b, line 2, column "x": "one" is not a number/],
    [{ a: 'id,x\nk,1\n', b: 'id,y\nm,3\n' }, /\/a has no column "y", which another part has/],
    [{ a: 'id,x,X\nk,1,2\n' }, /\/a has two columns named "X"/],
    [{ a: '', b: '\n' }, /Every file in .* is empty/],
    [{ a: 'id,x\nk,1\n', '_delta_log/0.json': '{}' }, /Delta table/],
  ])('%j is refused', async (files, message) => {
    await expect(oneTable(files)).rejects.toEqual(refusal(message));
  });
});

describe('blocks', () => {
  test('pass over markers and empty parts, and name the partition column that they leave out', async () => {
    const dir = directory(HIVE);
    const warnings = await warningsDuring(async (logger) => {
      const source = await Source.open(dir, { logger, decimalMark: '.' });
      const tables = await Promise.all(source.blockIds.map((id) => source.read(id)));
      expect(source.firstId).toBe('city=New%20York/part-0');
      expect(tables.map((table) => valuesOf(table))).toEqual([[], [], [], [1.25, 2], [0.5]]);
    });
    expect(warnings).toEqual([expect.stringMatching(/"city".*--one-table/)]);
    expect(await inspectTable(dir)).toMatch(/holds 5 blocks.*\n.*New%20York.*\n2 rows/);
  });

  test('have a partition column that a model was trained on', async () => {
    const { schema } = await oneTable(HIVE);
    const source = await Source.open(directory(HIVE), { schema });
    expect(valuesOf(await source.read('city=New%20York/part-0'), 'city')).toEqual(['new york', 'new york']);
  });

  test('follow the first, unless their own cells show another format', async () => {
    const block = (x, label) => `id;x;label\nk;${x};${label}\n`;
    const files = { a: block('0,5', '2,5'), b: block('1.250', '1.250'), c: block('0.25', '1'), d: block('$3', '1') };
    const source = await Source.open(directory(files), { labelColumn: 'label' });
    const tables = await Promise.all(source.blockIds.map((id) => source.read(id)));
    expect(tables.flatMap((table) => valuesOf(table))).toEqual([0.5, 1250, 0.25, 3]);
    expect(tables[1].labels.numbers).toEqual([1250]);
  });

  test('let the event loop turn, however small they are', async () => {
    const dir = directory({ a: 'id,x\nk,1\n', b: 'id,x\nl,2\n' });
    const source = await Source.open(dir, { schema: (await Source.open(dir, {})).first.schema });
    let hasTurned = false;
    setImmediate(() => (hasTurned = true));
    for (let reads = 0; reads < 20_000 && !hasTurned; reads++) await source.read('./b');
    expect(hasTurned).toBe(true);
  });

  test('are parsed once for training, and not kept for scoring', async () => {
    const dir = directory({ a: 'id,x\nk,1\n', b: 'id,x\nl,2\n' });
    const training = await Source.open(dir, {});
    expect(await training.read('./b')).toBe(await training.read('./b'));
    const scoring = await Source.open(dir, { schema: training.first.schema });
    await scoring.read('./b');
    fs.rmSync(path.join(dir, 'b'));
    await expect(scoring.read('./b')).rejects.toEqual(refusal(/The block ".\/b" is missing/));
    await expect(scoring.read('../b')).rejects.toEqual(refusal(/is missing/));
  });
});
