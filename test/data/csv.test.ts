import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import iconv from 'iconv-lite';
import { describe, expect, test } from 'vitest';
import { splitRows } from '../../src/data/read/formats/csv/split.js';
import { MAX_COLUMNS, MAX_LINE_CHARS } from '../../src/data/read/limits.js';
import { readTable } from '../../src/data/table/read-table.js';
import { digestRows } from '../../src/data/table/digest-rows.js';
import { scratch } from '../support/scratch.js';
import { csv, expectReadOrRefused, featureDigest, range, read, refusal, valuesOf, warningsOf } from './support.js';

const HEADER = ['id', 'label', 'spend', 'visits', 'city', 'joined'];
// Long enough for rows and characters to straddle the chunks in which a file is read.
const ROWS = range(2500).map((i) => [
  String(i).padStart(5, '0'),
  i % 3 ? 'no' : 'yes',
  (i * 7.31 - 900).toFixed(2),
  i % 9 === 4 ? '' : String(i % 40),
  ['Löhne', 'Lühne', 'São Paulo', 'Œuilly', 'Šibenik'][i % 5],
  `2024-0${1 + (i % 9)}-${10 + (i % 18)}`,
]);
const TABLE = [HEADER, ...ROWS];
const CLEAN = csv(TABLE);
const mapCells = (change) => TABLE.map((row) => row.map(change));

const FORMS = {
  'reversed rows': csv([HEADER, ...ROWS.toReversed()]),
  'reversed columns': csv(TABLE.map((row) => row.toReversed())),
  bars: csv(TABLE, '|'),
  'decimal commas': csv(
    mapCells((cell) => cell.replace('.', ',')),
    ';',
  ),
  'thousands points': csv(
    mapCells((cell) => cell.replace('.', ',').replace(/(\d)(\d{3},)/, '$1.$2')),
    ';',
  ),
  'thousands commas': csv(mapCells((cell) => cell.replace(/^(\d+)(\d{3}\..*)/, '"$1,$2"'))),
  'a byte-order mark and CRLF': `\ufeff${CLEAN.replaceAll('\n', '\r\n')}`,
  'CR alone': CLEAN.replaceAll('\n', '\r'),
  'mixed line ends': CLEAN.replaceAll('1\n', '1\r\n'),
  'no final line end': CLEAN.trimEnd(),
  'UTF-16LE with tabs': Buffer.from(`\ufeff${csv(TABLE, '\t')}`, 'utf16le'),
  'UTF-16BE with no mark': Buffer.from(CLEAN, 'utf16le').swap16(),
  'Windows-1252': Buffer.from(CLEAN.replaceAll('Œ', '\x8c').replaceAll('Š', '\x8a'), 'latin1'),
  'decomposed accents': CLEAN.normalize('NFD'),
  'a title and blank rows': `Export, 2024; final\n,,,,,\n\n${CLEAN.replace('00007', '  \n00007')}\n,,,,,\n`,
  'a hint for Excel': `sep=;\n${csv(TABLE, ';')}`,
  capitals: csv(mapCells((cell) => cell.toUpperCase())),
  'quotes after spaces': csv(
    mapCells((cell) => `"${cell}"`),
    ', ',
  ),
  'a separator at the end of each line': CLEAN.replaceAll('\n', ',\n'),
  'a separator at the end of each row': CLEAN.replace(/(\d)\n/g, '$1,\n'),
  'the row numbers of pandas': csv(TABLE.map((row, i) => [i || '', ...row])),
  'spelled missing values': csv(
    TABLE.map((row, i) => row.map((cell) => cell || ['NA', 'null', '#N/A', '?', 'NaN'][i % 5])),
  ),
  'dates with the day first': CLEAN.replace(/2024-(\d\d)-(\d\d)/g, '$2.$1.2024'),
  'dates with the month first': CLEAN.replace(/2024-0(\d)-(\d\d)/g, '$1/$2/24'),
  gzip: gzipSync(CLEAN),
  'repeated headers': CLEAN.replace(/^(00007|02400)/gm, `\ufeff${HEADER.join().toUpperCase()}\n$1`),
};

describe('a file as people save it', () => {
  test('is read cell for cell', async () => {
    const table = await read(CLEAN, { labelColumn: 'label' });
    expect(table.schema.columns.map(({ kind }) => kind)).toEqual(['number', 'number', 'category', 'date']);
    expect([...table.ids]).toEqual(ROWS.map(([id]) => id));
    expect(valuesOf(table, 'spend')).toEqual(ROWS.map((row) => Math.fround(row[2])));
    expect(valuesOf(table, 'visits')).toEqual(ROWS.map((row) => parseInt(row[3])));
    expect(valuesOf(table, 'city')).toEqual(ROWS.map((row) => row[4].toLowerCase()));
    expect(valuesOf(table, 'joined')).toEqual(ROWS.map((row) => Date.parse(row[5]) / 1000));
  });

  test.each(Object.keys(FORMS))('gives the same features with %s', async (form) => {
    const [clean, messy] = await Promise.all([CLEAN, FORMS[form]].map((text) => read(text, { labelColumn: 'label' })));
    expect(digestRows(messy)).toBe(digestRows(clean));
    expect(featureDigest(messy)).toBe(featureDigest(clean));
  });

  test('may have a title that mentions the id column', async () => {
    expect([...(await read('ID,export 7\nid,x,y\na,1,2\nb,3,4\n')).ids]).toEqual(['a', 'b']);
  });

  test.each([65_533, 65_534, 65_535, 65_536])('may have its first accent at byte %i', async (at) => {
    const start = 'id,x\na,'.padEnd(at - 3, 'y') + '\nb,';
    for (const [bytes, text] of [
      [Buffer.from('€\ufffd'), '€\ufffd'],
      [Buffer.from([0xe9]), 'é'],
      [Buffer.from([0xe9, 0x81, 0x61]), 'é\x81a'],
    ]) {
      expect(valuesOf(await read(Buffer.concat([Buffer.from(start), bytes])))[1]).toBe(text);
    }
  });

  test('may have a single column', async () => {
    expect([...(await read('id\na\nb\n')).ids]).toEqual(['a', 'b']);
  });
});

describe('the header', () => {
  const options = { idOptional: true };

  test('is not a row of data that has a cell more, or that holds the word "ID"', async () => {
    await expect(read('shop,x,\na,1,\nb,2,\nc,3,new\nd,4,\n', options)).rejects.toEqual(refusal(/line 4: a cell/));
    expect(valuesOf(await read('state,x\nOR,1\nID,2\nWA,3\n', options))).toEqual([1, 2, 3]);
  });

  test.each([
    ['state,x\nID,red\nWA,blue\n', /line 2 is taken for the header.*1 full row above/],
    ['1.5,2\n3,4\n', /line 1 is taken for the header.*looks like data/],
    ['id,x\na,u\nid,x\nb,v\n', /line 3 repeats the header/],
  ])('of %j draws a warning', async (content, warning) => {
    expect(await warningsOf(content, options)).toEqual([expect.stringMatching(warning)]);
  });

  test('may be numbers, which a row may equal', async () => {
    expect((await read('0,1\n0,1\n1,0\n', options)).rowCount).toBe(2);
  });
});

describe('the encoding', () => {
  const text = csv([['id', 'x'], ...range(9000).map((i) => [i, ['表示', 'ソ能'][i % 2]])]);

  test.each(['gbk', 'shift_jis', 'utf-16be', 'UTF8'])('may be given as %s', async (encoding) => {
    expect(digestRows(await read(iconv.encode(text, encoding), { encoding }))).toBe(digestRows(await read(text)));
  });

  test('of training is used for a later file, unless that is UTF-8', async () => {
    const trained = await read(iconv.encode(text, 'gbk'), { encoding: 'gbk' });
    for (const later of [text, iconv.encode(text, 'gbk')]) {
      expect(digestRows(await read(later, { schema: trained.schema }))).toBe(digestRows(trained));
    }
  });

  test('is named when it was assumed, is wrong or is unknown', async () => {
    const latin = Buffer.from('id,x\na,b\nc,é\n', 'latin1');
    expect(await warningsOf(latin)).toEqual([expect.stringMatching(/read as Windows-1252.*--encoding/)]);
    expect(await warningsOf(latin, { encoding: 'Windows-1252' })).toEqual([]);
    for (const encoding of ['utf-8', 'gbk']) {
      await expect(read(latin, { encoding })).rejects.toEqual(refusal(/line 3: the text is not valid/));
    }
    await expect(read(latin, { encoding: 'hex' })).rejects.toEqual(refusal(/--encoding "hex"/, 'INVALID_ARGUMENT'));
  });
});

describe('reading only the ids', () => {
  test.each([
    'a title and blank rows',
    'repeated headers',
    'mixed line ends',
    'quotes after spaces',
    'no final line end',
  ])('gives the same ids and lines with %s', async (form) => {
    const [all, idsOnly] = await Promise.all([read(FORMS[form]), read(FORMS[form], { columns: [] })]);
    expect([[...idsOnly.ids].join(), idsOnly.places.join(), idsOnly.columns]).toEqual([
      [...all.ids].join(),
      all.places.join(),
      [],
    ]);
  });

  test('still refuses a row of the wrong width', async () => {
    const content = csv(TABLE.with(2400, [...TABLE[2400], 'more']));
    await expect(read(content, { columns: [] })).rejects.toEqual(refusal(/line 2401: the row has 7 cells/));
  });
});

describe('splitting', () => {
  test('gives back any cells, wherever a chunk ends', () => {
    const cell = fc.string({ unit: fc.constantFrom('a', ' ', ',', '"', '\n', '\r\n', 'é') });
    const tables = fc.array(fc.array(cell, { minLength: 1, maxLength: 4 }), { minLength: 1, maxLength: 6 });
    const property = fc.property(tables, fc.nat(), fc.constantFrom(',', ', '), (rows, cut, separator) => {
      const text = csv(
        rows.map((row) => row.map((value) => `"${value.replaceAll('"', '""')}"`)),
        separator,
      );
      const dialect = { delimiter: ',', newline: '\n' };
      const first = splitRows(text.slice(0, cut % text.length), dialect, 1, false);
      const second = splitRows(first.rest + text.slice(cut % text.length), dialect, first.lines.at(-1), true);
      expect([...first.rows, ...second.rows]).toEqual(rows);
      expect([first.badQuoteRow, second.badQuoteRow]).toEqual([undefined, undefined]);
      expect(second.lines.at(-1)).toBe(text.split('\n').length);
    });
    fc.assert(property, { seed: 1, numRuns: 2000 });
  });

  test('reads or refuses any text', async () => {
    const unit = fc.constantFrom(...'a1.,;\t"\n\r -/é\0', 'id', '2024-01-02', 'NA');
    const property = fc.asyncProperty(fc.string({ unit, maxLength: 40 }), fc.boolean(), (text, hasHeader) =>
      expectReadOrRefused(read((hasHeader ? 'id,x\n' : '') + text, { idOptional: true })),
    );
    await fc.assert(property, { seed: 1, numRuns: 300 });
  });
});

describe('a faulty file', () => {
  const withRow = (row) => csv(TABLE.with(2400, row));
  const spoilt = (column, cell) => withRow(TABLE[2400].with(column, cell));
  const FAULTS = {
    'a short row': [withRow(['x', 'no']), /line 2401: the row has 2 cells, but the header has 6.*"spend"/],
    'a long row': [spoilt(4, 'a,b'), /line 2401: the row has 7 cells/],
    'a word among numbers': [spoilt(2, 'twelve'), /line 2401, column "spend": "twelve" is not a number/],
    'an infinity': [spoilt(2, '1e999'), /line 2401, column "spend"/],
    'a day that does not exist': [spoilt(5, '2023-02-29'), /line 2401, column "joined": "2023-02-29" is not a date/],
    'a repeated id': [spoilt(0, '00003'), /line 2401, column "id": the id "00003" is also on line 5/],
    'an empty id': [spoilt(0, ' '), /line 2401, column "id": the id is empty/],
    'an open quote': [spoilt(4, '"Oslo'), /line 2401: a quoted value is not closed/],
    'text after a quote': [spoilt(4, '"Os"lo"'), /line 2401: a quoted value/],
    'a fault below a cell of two lines': ['id,x,y\na,"1\n2",3\n\nb,4\nc,5,6\n', /line 5: the row has 2 cells/],
    'a repeated name': ['Title\nid,age,Age\na,1,2\n', /line 2: columns 2 and 3 are both named "Age"/],
    'no id column': ['key,x\na,1\n', /no column "id". Its columns are "key", "x".*--id-column/],
    'a row of totals': ['id,x\na,1\nTotal,1\n', /line 3.*row of totals/],
    'no rows': ['id,x\n', /no rows/],
    nothing: ['', /is empty/],
    'Latin-1 after UTF-8': [
      Buffer.concat([Buffer.from(CLEAN), Buffer.from('z,no,1,1,é,\n', 'latin1')]),
      /line 2502.*UTF-8/,
    ],
    'a cut gzip stream': [gzipSync(CLEAN).subarray(0, 9000), /damaged gzip/],
    'a damaged workbook': ['PK\x03\x04....', /workbook.*CSV/],
    'a cell beyond the header': ['shop,x,\na,1,\nb,2,\nc,3,new\nd,4,\n', /no column "id". Its columns are "shop", "x"/],
    'a cell beyond a header with ids': ['id,x,\na,1,\nb,2,\nc,3,new\nd,4,\n', /line 4: a cell stands beyond/],
    'a header repeated in another order': ['id,x,y\na,1,2\nid,y,x\nb,3,4\n', /line 3: the header is repeated/],
    'millions of blank lines': [gzipSync(`id,x\na,1\n${'\n'.repeat(3e6)}`), /more blank lines than the limit/],
    'binary content': [Buffer.from(range(512)), /not a CSV, JSON lines, .xlsx, Parquet or TFRecord/],
    'an endless line': [`id,x\na,1\nb,"${'y'.repeat(MAX_LINE_CHARS * 1.1)}`, /line 3: the row is longer than/],
    'too many columns': [csv([['id', ...range(MAX_COLUMNS)]]), /50,001 columns, and the limit is 50,000/],
  };

  test.each(Object.keys(FAULTS))('is refused for %s', async (fault) => {
    const [content, message] = FAULTS[fault];
    await expect(read(content)).rejects.toEqual(refusal(message));
  });

  test('is named when it is absent or a directory', async () => {
    await expect(readTable('absent.csv')).rejects.toEqual(refusal(/absent\.csv does not exist/));
    await expect(readTable(scratch())).rejects.toEqual(refusal(/is a directory/));
  });
});

test.each([
  ['of many kinds', 'x', '\x01\x02\x03\x04\x05\x1b'],
  ['in the header too', '\x1b[1mx', '\x1b[31mred\x07'],
])('control bytes in cells, %s, do not make a file binary', async (_name, column, cell) => {
  const table = await read(csv([['id', column], ...range(50).map((at) => [at, cell])]));
  expect(table.rowCount).toBe(50);
});
