import { describe, expect, test } from 'vitest';
import { inspectTable } from '../../src/data/inspect.js';
import { describeIds } from '../../src/data/ids/id-kinds.js';
import { digestRows } from '../../src/data/table/digest-rows.js';
import { scratchFile } from '../support/scratch.js';
import { csv, range, read, refusal, valuesOf, warningsDuring, warningsOf } from './support.js';

const FILE = 'id,label,a,b,c,held\n007,yes,1,x,5,true\n7,,2,y,6,No\n';
const namesOf = (table) => table.schema.columns.map(({ name }) => name);

describe('the uses of columns', () => {
  test('are given by name, in any case', async () => {
    const table = await read(FILE, { labelColumn: 'LABEL', validColumn: 'Held', exclude: ['B'] });
    expect(namesOf(table)).toEqual(['a', 'c']);
    expect([...table.isValid]).toEqual([1, 0]);
    expect([table.hasLabel(0), table.hasLabel(1)]).toEqual([true, false]);
    expect(namesOf(await read(FILE, { columns: ['c', 'a'] }))).toEqual(['a', 'c']);
  });

  test.each([
    [{ labelColumn: 'y' }, /no column "y".*--label-column/],
    [{ exclude: ['z'] }, /no column "z".*--exclude/],
    [{ labelColumn: 'id' }, /two uses/],
    [{ validColumn: 'c' }, /line 2, column "c": "5" is neither true nor false/],
  ])('%j is refused', async (options, message) => {
    await expect(read(FILE, options)).rejects.toEqual(refusal(message));
  });

  test('follow a saved schema', async () => {
    const { schema } = await read(FILE, { columns: ['a', 'b'] });
    const options = { schema, labelColumn: 'label', labelOptional: true };
    const table = await read('B,extra,ID,A\n3,?!,k,4\n', options);
    expect([valuesOf(table, 'a'), valuesOf(table, 'b'), table.labels]).toEqual([[4], ['3'], undefined]);
    await expect(read('id,a\nk,1\n', options)).rejects.toEqual(refusal(/no column "b"/));
    await expect(read('id,a,b\nk,one,x\n', options)).rejects.toEqual(refusal(/line 2, column "a"/));
    expect((await read('', options)).rowCount).toBe(0);
  });

  test('draw a warning for another id, but not for an amount', async () => {
    const rows = range(50).map((i) => [`r${i}`, `user${i}@example.org`, 1000 + i, i * i * 37, 5 + i * 911]);
    const warnings = await warningsOf(csv([['id', 'email', 'serial', 'income', 'accountNo'], ...rows]));
    expect(warnings.map((text) => /"(\w+)" looks like another id/.exec(text)[1])).toEqual([
      'email',
      'serial',
      'accountNo',
    ]);
  });
});

describe('ids', () => {
  const REPEATS = 'id,x\na,1\n,2\na,3\nb,4\n';

  test('are text', async () => {
    const ids = ['007', '7', '7.0', 'A', 'a', '12345678901234567890123'];
    expect([...(await read(csv([['id'], ...ids.map((id) => [id])]))).ids]).toEqual(ids);
  });

  test('may repeat on request', async () => {
    const first = await read(REPEATS, { duplicates: 'first' });
    expect([[...first.ids], valuesOf(first), [...first.places]]).toEqual([
      ['a', 'b'],
      [1, 4],
      [2, 5],
    ]);
    expect(await warningsOf(REPEATS, { duplicates: 'first' })).toEqual([expect.stringMatching(/left out 2 rows/)]);
    expect([...(await read(REPEATS, { duplicates: 'keep' })).ids]).toEqual(['a', '', 'a', 'b']);
  });

  test('are described without being shown', () => {
    expect(describeIds(['0042', '1042'])).toBe('4 characters long, made of digits, 1 with leading zeros');
    expect(describeIds(['7', '42'])).toBe('1 to 2 characters long, made of digits, none with leading zeros');
    expect(describeIds(['C-1'])).toBe('3 characters long, made of digits and upper-case letters and punctuation');
    expect(describeIds(['1.23457E+17'])).toMatch(/1 in the exponent form/);
  });
});

describe('digestRows', () => {
  const digestOf = async (content, rows) => digestRows(await read(content, { labelColumn: 'label' }), rows);
  const BASE = 'id,label,x,y,c\na,1,1,2,u\nb,0,3,4,v\n';

  test('notices any change', async () => {
    const changes = [
      ['a,', 'z,'],
      ['a,1', 'a,0'],
      ['1,2', '2,1'],
      ['3,4', '3,'],
      [',u', ',v'],
      [',y,', ',z,'],
    ];
    const swapped = 'id,label,x,y,c\na,1,3,2,u\nb,0,1,4,v\n';
    const files = [BASE, swapped, ...changes.map(([from, to]) => BASE.replace(from, to))];
    expect(new Set(await Promise.all(files.map((file) => digestOf(file)))).size).toBe(files.length);
  });

  test('follows the order of the rows that it is given', async () => {
    const reversed = 'id,label,x,y,c\nb,0.0,3,4,v\na,1.0,1,2,u\n';
    expect(await digestOf(reversed, Int32Array.of(1, 0))).toBe(await digestOf(BASE, Int32Array.of(0, 1)));
    expect(await digestOf(reversed, Int32Array.of(0, 1))).not.toBe(await digestOf(BASE, Int32Array.of(0, 1)));
  });
});

describe('inspectTable', () => {
  const inspect = async (content) => {
    const path = scratchFile(content);
    return (await inspectTable(path)).replaceAll(path, 'FILE');
  };

  test('shows how each column is read', async () => {
    expect(await inspect('id;label;x;day;c\n01;no;1,5;13.01.2024;u\n02;yes;;14.01.2024;v\n')).toBe(
      [
        'FILE: CSV in UTF-8, separated by semicolons, header on line 1',
        '2 rows, 3 feature columns',
        '',
        'Column  Read as                Missing  Values',
        'id      id                     0        2 characters long, made of digits, 2 with leading zeros',
        'label   label                  0        two classes (bce): "no", "yes"',
        'x       number, decimal comma  1        1.5 to 1.5',
        'day     date, dmy              0        2024-01-13 to 2024-01-14',
        'c       category               0        "u", "v"',
      ].join('\n'),
    );
  });

  test('gives its warnings when it fails, since they may show why', async () => {
    const path = scratchFile(Buffer.from('n\xe9,x\na,1\n', 'latin1'));
    const failing = (logger) => expect(inspectTable(path, { idColumn: 'key', logger })).rejects.toThrow(/no column/);
    expect(await warningsDuring(failing)).toEqual([expect.stringMatching(/Windows-1252/)]);
  });

  test('needs no id, and goes on past a column that training would refuse', async () => {
    const text = await inspect('a,b\n1,2\nten,3\n4,5\n');
    expect(text).toMatch(/a +REFUSED.*\nb +number +0 +2 to 5/);
    expect(text).toMatch(/Refused: FILE, line 3, column "a".*\nIt has no id column/);
  });
});

test('each column that has a use is read from a format that skips the others', async () => {
  const row = (id, mark) => JSON.stringify({ id, label: 1, x: 2, held: !mark, latest: mark, weight: 3, note: id });
  const uses = { labelColumn: 'label', validColumn: 'held', testColumn: 'latest', weightColumn: 'weight' };
  const table = await read(`${row('a', true)}\n${row('b', false)}\n`, { ...uses, columns: ['x'], keep: ['note'] });
  expect([table.isValid, table.isTest, table.weights, table.kept[0].texts].map((values) => [...values])).toEqual([
    [0, 1],
    [1, 0],
    [3, 3],
    ['a', 'b'],
  ]);
});
