// Workbooks, JSON, and where bytes come from: pipes, and files that change.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { gzipSync } from 'node:zlib';
import { zipSync } from 'fflate';
import { describe, expect, test } from 'vitest';
import { digestRows } from '../../src/data/table/digest-rows.js';
import { buildTable, openRows, readTable, tableFromRows } from '../../src/data/table/read-table.js';
import { fixture, scratch, scratchFile } from '../support/scratch.js';
import { csv, range, read, refusal, valuesOf, warningsOf } from './support.js';

const LABELLED = { labelColumn: 'label' };
const CUSTOMERS =
  'id,label,spend,joined,opens,member\n007,yes,1.25,2024-01-31,09:30:00,TRUE\n' +
  '8,no,,2024-02-01 10:30,17:05:01,FALSE\n9,no,1250,2023-07-09 08:20:07,,TRUE\n';
const OBJECTS = [
  { id: '007', label: 'yes', spend: 1.25, joined: '2024-01-31', opens: '09:30:00', member: true },
  { member: false, ID: 8, label: 'no', spend: null, joined: '2024-02-01T10:30:00Z', opens: '17:05:01' },
  { id: 9, label: 'no', spend: '1,250.0', joined: '2023-07-09 08:20:07', opens: null, member: true },
];
const digestOf = async (content, options = LABELLED) => digestRows(await read(content, options));

describe('a workbook', () => {
  // Made-up rows, written by openpyxl: a blank sheet, the customers below a title, and a third sheet.
  const workbook = fs.readFileSync(fixture('data', 'customers.xlsx'));

  test('reads as its CSV does', async () => {
    expect(await digestOf(workbook)).toBe(await digestOf(CUSTOMERS));
    expect([...(await read(workbook)).places]).toEqual([4, 5, 8]);
  });

  test('names its other sheets, which --sheet reads', async () => {
    expect((await warningsOf(workbook))[0]).toMatch(/only the sheet "Customers".*"Leads".*--sheet/);
    expect([...(await read(workbook, { sheet: 'leads' })).ids]).toEqual(['a']);
    await expect(read(workbook, { sheet: 'Q1' })).rejects.toEqual(refusal(/no sheet "Q1". Its sheets are "Blank"/));
  });

  test('is refused if it is another archive, is cut short, or unpacks beyond the limit', async () => {
    await expect(read(zipSync({ 'a.csv': Buffer.from('id') }))).rejects.toEqual(refusal(/no .xlsx workbook/));
    await expect(read(workbook.subarray(0, 3000))).rejects.toEqual(refusal(/cannot be read as a workbook/));
    const huge = Buffer.from(zipSync({ 'xl/workbook.xml': new Uint8Array(600_000) }, { level: 0 }));
    const unpackedSizeAt = huge.indexOf('PK\x01\x02') + 24;
    huge.writeUInt32LE(501 * 2 ** 20, unpackedSizeAt);
    await expect(read(huge)).rejects.toEqual(refusal(/more than the limit of 500 MiB/));
  });
});

describe('JSON lines', () => {
  const lines = OBJECTS.map((object) => JSON.stringify(object)).join('\n');

  test.each([
    ['as they are', lines],
    ['with absent fields', lines.replace('"spend":null,', '')],
    ["with Python's NaN", lines.replace('"spend":null', '"spend": NaN')],
    ['with blank lines, CRLF and a mark', `\ufeff\n${lines.replaceAll('\n', '\r\n\r\n')}\r\n`],
    ['in gzip', gzipSync(lines)],
  ])('%s read as the CSV does', async (_, content) => {
    expect(await digestOf(content)).toBe(await digestOf(CUSTOMERS));
  });

  test('keep every digit of an id, and find a field that first comes late', async () => {
    const early = range(9000).map((i) => `{"id":${i}}\n`);
    const table = await read(`${early.join('')}{"id":12345678901234567891,"x":[1,2],"y":"a:12345678901234567891,"}`);
    expect(table.ids.at(9000)).toBe('12345678901234567891');
    expect([valuesOf(table).slice(-3), valuesOf(table, 'y').at(-1)]).toEqual([[NaN, 1, 2], 'a:12345678901234567891,']);
  });

  test.each([
    ['{"id":1}\n{"id":2', /line 2 is not valid JSON/],
    ['// export\n{"id":1}', /line 1 is not valid JSON/],
    ['{"id":1}\n[2]', /line 2 is not a JSON object/],
    ['{"id":1,"x":{"y":2}}', /line 1, column "x": the value is an object.*--exclude/],
    ['{"id":1,"x":2,"X":3}', /line 1, column "X": the field is there twice/],
    ['[\n {"id":1}\n]', /one JSON array/],
  ])('%j is refused', async (content, message) => {
    await expect(read(content)).rejects.toEqual(refusal(message));
  });
});

describe('rows in memory', () => {
  const fromRows = async (rows) => tableFromRows('the request', rows, await read(CUSTOMERS, LABELLED));

  test('are parsed as a file is', async () => {
    const { ids } = await read(CUSTOMERS, LABELLED);
    expect(digestRows({ ...(await fromRows(OBJECTS)), ids })).toBe(await digestOf(CUSTOMERS, { exclude: ['label'] }));
  });

  test.each([
    [{ ...OBJECTS[2], spend: 'much' }, /^the request, row 2, column "spend": "much" is not a number/],
    [{ ...OBJECTS[2], spend: [1, 2] }, /row 2, column "spend": it has 2 values/],
    [{ id: 'a', spnd: 1 }, /row 2, column "spend": the field is absent/],
    [null, /row 2 is not a JSON object/],
  ])('%j is refused', async (row, message) => {
    await expect(fromRows([OBJECTS[0], row])).rejects.toEqual(refusal(message));
  });
});

test('kept columns have their original text', async () => {
  const options = { keep: ['X', 'note'], columns: ['x'], duplicates: 'first' };
  const table = await read('id,x,note\r\na,01.50," Hi, NA"\r\na,2,b\r\nc,NA,Two \r\n', options);
  expect(table.kept).toMatchObject([
    { name: 'x', texts: ['01.50', 'NA'] },
    { name: 'note', texts: [' Hi, NA', 'Two '] },
  ]);
  expect(valuesOf(table)).toEqual([1.5, NaN]);
});

describe('a pipe', () => {
  function namedPipe() {
    const fifo = path.join(scratch(), 'pipe');
    execFileSync('mkfifo', [fifo]);
    return fifo;
  }

  // Its last row makes the reader go over the CSV three times.
  const long = csv([['id', 'label', 'x'], ...range(9000).map((i) => [i, i % 2, '1.250']), ['z', 0, '0,5']], ';');

  test.each([
    ['CSV', long],
    ['gzip', gzipSync(long)],
    ['Parquet', fs.readFileSync(fixture('data', 'people-snappy.parquet'))],
    ['a workbook', fs.readFileSync(fixture('data', 'customers.xlsx'))],
  ])('of %s reads as a file does', async (_, content) => {
    const fifo = namedPipe();
    const [table] = await Promise.all([readTable(fifo, LABELLED), fs.promises.writeFile(fifo, content)]);
    expect(digestRows(table)).toBe(await digestOf(content));
  });

  test('that nobody writes to is left when the job is stopped', async () => {
    const reading = readTable(namedPipe(), { signal: AbortSignal.timeout(20) });
    await expect(reading).rejects.toMatchObject({ name: 'TimeoutError' });
  });
});

describe('a file that changes while it is read', () => {
  const row = (i) => `${String(i).padStart(6, '0')},${'y'.repeat(992)}\n`;
  const content = `id,x\n${range(1100).map(row).join('')}`;

  test.each([
    ['cut short at the end of a row', (file) => fs.truncateSync(file, 5 + 500 * 1000)],
    ['cut short within a row', (file) => fs.truncateSync(file, 5 + 500 * 1000 + 3)],
    ['added to', (file) => fs.appendFileSync(file, row(2000))],
    ['replaced', (file) => fs.renameSync(scratchFile(content), file)],
  ])('is refused when it is %s', async (_, change) => {
    const file = scratchFile(content);
    const rows = await openRows(file, {});
    change(file);
    await expect(buildTable(rows, {})).rejects.toEqual(refusal(/changed while it was being read/));
  });
});
