import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { IdFormat, joinColumns, splitColumns } from '../../src/data/ids/id-format.js';
import { IdIndex } from '../../src/data/ids/id-index.js';
import { unmatchedKinds } from '../../src/data/ids/id-kinds.js';
import { PAGE_IDS, PackedIds } from '../../src/data/ids/packed-ids.js';
import { sortByIds } from '../../src/data/ids/sort-ids.js';
import { csv, range, read, refusal } from './support.js';

const byBytes = (a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b));
const awkward = fc.string({ unit: fc.constantFrom('a', 'b', '\0', '\x01', 'é', '\uFF5E', '\u{10000}'), maxLength: 8 });
const idFile = (ids) => csv([['id'], ...ids.map((id) => [id])]);

async function warningsOf(content, options) {
  const warnings = [];
  await read(content, { ...options, logger: { warn: (message) => warnings.push(message) } });
  return warnings;
}

describe('packed ids', () => {
  async function expectPackedAndSorted(ids) {
    const packed = PackedIds.from(ids);
    expect([...packed].join('|')).toBe(ids.join('|'));
    const rows = await sortByIds(packed, Int32Array.from(ids.keys()));
    expect(Array.from(rows, (row) => ids[row]).join('|')).toBe(ids.toSorted(byBytes).join('|'));
    const [index, lastRows] = [IdIndex.of(packed), new Map(ids.map((id, row) => [id, row]))];
    expect(ids.every((id) => index.get(id) === lastRows.get(id) && !index.has(`${id}!`))).toBe(true);
  }

  test('come back whole, sort by their bytes, and are found', () =>
    fc.assert(fc.asyncProperty(fc.array(awkward, { size: 'large' }), expectPackedAndSorted), { seed: 1, numRuns: 40 }));

  test('span pages, with long common prefixes', () =>
    expectPackedAndSorted(range(PAGE_IDS + 9).map((i) => `${'kundé-'.repeat(i % 3 ? 1 : 20)}${(i * 7919) % 20_011}`)));
});

describe('a format', () => {
  test.each([
    ['caseless', 'strasse', ['STRASSE', 'Straße', 'STRAẞE']],
    ['caseless', 'οδος', ['ΟΔΟΣ', 'οδοσ']],
    ['number', '42', ['42', '0042', '42.0', '+42', '42.', '4.2e1', '420E-1']],
    ['number', '0', ['0', '000', '-0.0', '.0']],
    ['number', '-0.05', ['-.050', '-5e-2']],
    ['number', '100000', ['1e+05']],
    ['number', '123456789012345678901234567891', ['0123456789012345678901234567891.00']],
    ['email', 'a.b+c@example.com', ['A.B+c@Example.COM']],
    ['email', 'a@xn--bcher-kva.example', ['a@Bücher.example', 'A@XN--bcher-kva.example']],
    ['phone:GB', '+447700900123', ['07700 900123', '+44 (0)7700-900123', '00447700900123', '7700900123.0']],
    ['phone:us', '+447700900123', ['011 44 7700 900123', '+447700900123']],
    ['phone:US', '+12025550123;ext=7', ['(202) 555-0123 x7']],
  ])('%s gives the key %s', (format, key, spellings) => {
    expect(spellings.map((text) => new IdFormat(format).keyOf([text]))).toEqual(spellings.map(() => key));
  });

  test.each([
    ['number', '1', '12a', /is not a number/],
    ['number', '1', '"1,250"', /is not a number/],
    ['number', '1', '-', /is not a number/],
    ['number', '1', '6.20102E+17', /lost digits. A spreadsheet/],
    ['email', 'a@b', 'Ann <a@b.c>', /is not an email address/],
    ['email', 'a@b', 'n/a', /is not an email address/],
    ['phone:GB', '07700900123', '0770', /is not a phone number of GB/],
    ['phone:GB', '07700900123', 'call 07700900124', /is not a phone number/],
  ])('%s takes %s, and names the line of %s', async (idFormat, good, bad, reason) => {
    for (const duplicates of ['refuse', 'first']) {
      const message = new RegExp(`line 3, column "id": .*${reason.source}`);
      await expect(read(idFile([good, bad]), { idFormat, duplicates })).rejects.toEqual(refusal(message));
    }
  });

  test.each([
    ['emails', /must be exact, caseless/],
    ['phone', /phone:COUNTRY/],
    ['phone:UK', /phone:GB/],
    ['email,number', /lists 2 formats/],
  ])('%s is refused', (idFormat, message) =>
    expect(read('id\na\n', { idFormat })).rejects.toEqual(refusal(message, 'INVALID_ARGUMENT')),
  );

  test('has a kind that leaves out the country', () => {
    const kinds = ['phone:GB', 'phone:GB,number', 'email,email'].map((name) => new IdFormat(name).kind);
    expect(kinds).toEqual(['phone', 'phone,number', 'email']);
  });

  test('makes duplicates of ids that become equal, and keeps the spelling', async () => {
    const file = idFile(['7', '008', '9', '8.0']);
    await expect(read(file, { idFormat: 'number' })).rejects.toEqual(refusal(/"8.0" is also on line 3, as "008"/));
    const { ids } = await read(file, { idFormat: 'number', duplicates: 'first' });
    expect([[...ids], range(3).flatMap((row) => ids.spelling(row))]).toEqual([
      ['7', '8', '9'],
      ['7', '008', '9'],
    ]);
  });
});

describe('several id columns', () => {
  test('never run together, and sort column by column', () => {
    const pair = fc.tuple(awkward, awkward);
    const property = fc.property(pair, pair, (a, b) => {
      expect(splitColumns(joinColumns(a), 2)).toEqual(a);
      expect(byBytes(joinColumns(a), joinColumns(b))).toBe(byBytes(a[0], b[0]) || byBytes(a[1], b[1]));
    });
    fc.assert(property, { seed: 1, numRuns: 300 });
  });

  test('are taken in the order given, each in its format, and are no features', async () => {
    const table = await read('Month,x,mail\n01,5,A@b.c\n02,6,A@b.c\n', {
      idColumn: 'mail, month',
      idFormat: 'email,number',
    });
    expect([table.idColumn, table.schema.columns.length]).toEqual(['mail,Month', 1]);
    expect([table.ids.at(1), table.ids.spelling(1)]).toEqual(['a@b.c\x002', ['A@b.c', '02']]);
  });

  test('give way to a column of that very name', async () => {
    expect([...(await read('a;b;a,b\n1;2;k\n', { idColumn: 'a,b' })).ids]).toEqual(['k']);
  });

  test('must all be filled', () =>
    expect(read('a,b\n1,\n', { idColumn: 'a,b' })).rejects.toEqual(refusal(/line 2, column "b": the id is empty/)));
});

describe('the advice for a repeated id', () => {
  const adviceFor = (content, options) => read(content, options).catch(({ message }) => message);

  test('is to keep the first row only if every repeated row is a copy', async () => {
    expect(await adviceFor('id,x\na,1\na,1\nb,2\nb,2\n')).toMatch(/line 3.*also on line 2.*--duplicates first/);
    expect(await adviceFor('id,x\n,1\nb,2\n')).toMatch(/is empty.*--duplicates first/);
    expect(await adviceFor('id,x\na,1\na,2\n', { columns: [] })).toMatch(/--duplicates first/);
    expect(await adviceFor('id,x\na,1\na,2\n')).toMatch(/--id-column customer,month/);
    for (const rows of ['a,1\na,2', 'a,1\na,1\nb,2\nb,3', ',1\nb,2\nb,3', 'a,1\na,1\n1.2E+17,1\n1.2E+17,1'])
      expect(await adviceFor(`id,x\n${rows}\n`)).not.toMatch(/--duplicates/);
  });

  test.each(['6.20102E+17', '620102199001011000'])('names the spreadsheet that made %s', async (id) => {
    const message = await adviceFor(idFile([id, id]));
    expect([/spreadsheet/.test(message), /--duplicates/.test(message)]).toEqual([true, false]);
  });
});

test('rounded ids draw a warning, even if they differ', async () => {
  const long = (ending) => range(30).map((i) => `6201021990010${10 + i}${ending(i)}`);
  expect(await warningsOf(idFile(['17', '6.20102E+17']))).toEqual([expect.stringMatching(/line 3.*spreadsheet/)]);
  expect(await warningsOf(idFile(long(() => '000')))).toEqual([expect.stringMatching(/30 ids.*spreadsheet/)]);
  expect(await warningsOf(idFile([...long((i) => 100 + i), '1e+05']))).toEqual([]);
});

test('an id of more than 65,536 characters is refused', () =>
  expect(read(idFile(['a', 'b'.repeat(70_000)]))).rejects.toEqual(refusal(/line 3.*the limit is 65,536/)));

describe('a kind of id of which none is shared', () => {
  const plain = range(200).map((i) => String(1000 + i));
  const kindsOf = (odd, sharedCount = 150) =>
    unmatchedKinds(PackedIds.from([...plain, ...odd]), Int32Array.from(range(sharedCount)));

  test.each([
    [(i) => `00${i}`, /20 ids with leading zeros.*75% of the others.*--id-format number/],
    [(i) => `${i + 1}.0`, /end in \.0/],
    [(i) => `É${i}`, /capital letters.*--id-format caseless/],
  ])('draws one warning', (idOf, warning) =>
    expect(kindsOf(range(20).map(idOf))).toEqual([expect.stringMatching(warning)]),
  );

  test('draws none if one is shared, or if chance explains it', () => {
    const zeros = range(20).map((i) => `00${i}`);
    expect([kindsOf(zeros, 201), kindsOf(zeros, 10), kindsOf(zeros.slice(0, 2), 200)]).toEqual([[], [], []]);
  });
});
