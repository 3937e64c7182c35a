import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { dateOrderOf, parseDate } from '../../src/data/table/values/dates.js';
import { parseNumber } from '../../src/data/table/values/numbers.js';
import { oneColumn, range, read, refusal, valuesOf, warningsOf } from './support.js';

const readCells = async (cells, options) => valuesOf(await read(oneColumn(cells), options));
const seconds = (iso) => Date.parse(iso) / 1000;
/** More rows than the guess at a column's kind looks at. */
const many = (cell) => range(300).map(() => cell);

describe('numbers', () => {
  test('are those of Number(), with either decimal mark', () => {
    const values = fc.double({ min: -1e30, max: 1e30, noNaN: true });
    const property = fc.property(values, fc.integer({ min: 1, max: 20 }), (value, digits) => {
      for (const text of [String(value), value.toPrecision(digits), (value % 1e6).toFixed(digits)]) {
        expect(parseNumber(text, '.')).toBe(Number(text));
        expect(parseNumber(text.replace('.', ','), ',')).toBe(Number(text));
      }
    });
    fc.assert(property, { seed: 1, numRuns: 1000 });
  });

  test.each([
    [
      ['+5', '.5', '5.', '1E3'],
      [5, 0.5, 5, 1000],
    ],
    [
      ['(12)', '12-', '−12', '１２'],
      [-12, -12, -12, 12],
    ],
    [
      ['1,234.5', "1'234", '12,34,567', '1,234'],
      [1234.5, 1234, 1234567, 1234],
    ],
    [
      ['1.234', '1\u00a0234,5', '0,5'],
      [1234, 1234.5, 0.5],
    ],
    [
      ['1.250', '2.500'],
      [1.25, 2.5],
    ],
    [
      ['$1,200.50', '-$3', ''],
      [1200.5, -3, NaN],
    ],
    [
      ['12,5 kg', '3 kg'],
      [12.5, 3],
    ],
    [
      ['1700000001', '-0'],
      [1700000001, 0],
    ],
  ])('%j are %j', async (cells, values) => {
    expect(await readCells(cells)).toEqual(values);
  });

  test.each(['0x10', '1.2.3', '--1', '-', 'e5', '1 2', 'Infinity', '1e39', '(-1)'])('%s is none', (text) => {
    expect(parseNumber(text, '.')).toBeNaN();
  });

  test('take their decimal mark from anywhere in the file', async () => {
    expect((await readCells([...many('1.250'), '0,5']))[0]).toBe(1250);
    expect((await readCells([...many('7'), '1,250', '0,5'])).at(-2)).toBe(1.25);
    expect(valuesOf(await read('id;x;y\na;1,250;0,5\n'))).toEqual([1.25]);
  });

  test('are refused where the mark is in doubt, unless training settled it', async () => {
    await expect(readCells([...many('7'), '1,250'])).rejects.toEqual(refusal(/line 302.*decimal comma or a thousands/));
    await expect(readCells(['1.250', '1,250'])).rejects.toEqual(refusal(/line 3.*decimal comma or a thousands/));
    await expect(readCells(['1.5', '2.5', '3,5'])).rejects.toEqual(refusal(/line 4.*"3,5" does not agree with "1.5"/));
    const { schema } = await read(oneColumn(['0,5']));
    expect(await readCells(['1,250'], { schema })).toEqual([1.25]);
    expect(await readCells(['1.5'], { schema })).toEqual([1.5]);
  });

  test('are refused if only some have a unit', async () => {
    await expect(readCells(['1', '2', '3 kg'])).rejects.toEqual(refusal(/line 4.*"3 kg" is not a number/));
  });
});

describe('--decimal-mark', () => {
  test.each([
    ['.', ['1,250', '1.250'], [1250, 1.25]],
    [',', ['1,250', '1.250'], [1.25, 1250]],
    [',', ['1.5', '7'], [1.5, 7]],
  ])('%s reads %j as %j, in later files too', async (decimalMark, cells, values) => {
    const table = await read(oneColumn(cells), { decimalMark });
    expect([valuesOf(table), await readCells(cells, { schema: table.schema })]).toEqual([values, values]);
  });

  test('is not overruled in silence', async () => {
    const cells = [...many('0,5'), '1,250'];
    await expect(readCells(cells, { decimalMark: '.' })).rejects.toEqual(refusal(/line 2.*decimal mark "."/));
    expect(await warningsOf('id;x;y\na;1,250;0,5\n', { decimalMark: '.' })).toEqual([
      expect.stringMatching(/other columns/),
    ]);
  });

  test('is asked for if a point could mark thousands', async () => {
    const doubt = [expect.stringMatching(/"1.220" .* could mark thousands.*--decimal-mark/)];
    expect(await warningsOf(oneColumn([...many('458'), '1.220']))).toEqual(doubt);
    expect(await warningsOf(oneColumn([...many('458'), '1.220']), { labelColumn: 'x' })).toEqual(doubt);
    expect(await warningsOf(oneColumn([...many('1.220'), '0.5']))).toEqual([]);
    expect(await warningsOf(oneColumn(['1.220']), { decimalMark: '.' })).toEqual([]);
  });
});

describe('--missing', () => {
  const missing = ['inf', 'Not known', '-9999', '1900-01-01'];

  test.each([
    [
      ['0.5', 'INF', 'Infinity', '-9999.0', '-9,999', 'not known'],
      [0.5, NaN, NaN, NaN, NaN, NaN],
    ],
    [
      ['a', 'b', '-9999', 'Not Known'],
      ['a', 'b', '', ''],
    ],
    [
      ['1970-01-02', '1900-01-01 00:00:00'],
      [86_400, NaN],
    ],
  ])('empties cells of %j, in later files too', async (cells, values) => {
    const table = await read(oneColumn(cells), { missing });
    expect([valuesOf(table), await readCells(cells, { schema: table.schema })]).toEqual([values, values]);
  });

  test('applies to labels, and never to ids', async () => {
    const table = await read('id,label\ninf,-9999.0\n-9999,1\n', { missing, labelColumn: 'label' });
    expect([[...table.ids], table.hasLabel(0), table.hasLabel(1)]).toEqual([['inf', '-9999'], false, true]);
  });

  test('is advised for numbers that a word outnumbers, and so is one unit', async () => {
    const amounts = range(8).map((i) => i + 0.5);
    const mixed = oneColumn([...many('unknown'), ...amounts]);
    expect(await warningsOf(mixed)).toEqual([expect.stringMatching(/"x" is read as categories.*"unknown".*--missing/)]);
    expect(await warningsOf(mixed, { categorical: ['x'] })).toEqual([]);
    const units = amounts.map((amount, i) => amount + (i % 2 ? ' kg' : ' lb'));
    expect(await warningsOf(oneColumn(units))).toEqual([expect.stringMatching(/one unit/)]);
  });
});

describe('dates', () => {
  test.each([
    ['2024/1/31', '2024-01-31'],
    ['31 Jan 2024', '2024-01-31'],
    ['31-JAN-24', '2024-01-31'],
    ['January 31st, 2024', '2024-01-31'],
    ['Wed, 31 Jan 2024 10:00:00 GMT', '2024-01-31T10:00Z'],
    ['2024-01-31 10:30', '2024-01-31T10:30Z'],
    ['2024-01-31T10:30:15.250+05:30', '2024-01-31T05:00:15.250Z'],
    ['2024-01-31 12:05 AM', '2024-01-31T00:05Z'],
    ['2024-01-31T23:00:00-0400', '2024-02-01T03:00Z'],
  ])('%s is %s', (text, iso) => {
    expect(parseDate(text, undefined)).toBe(seconds(iso));
  });

  test('survive any spelling of any time', () => {
    const dates = fc.date({ min: new Date('1000-01-01'), max: new Date('9999-01-01'), noInvalidDate: true });
    const property = fc.property(dates, (date) => {
      const iso = date.toISOString();
      expect(parseDate(iso, undefined)).toBe(date / 1000);
      expect(parseDate(iso.replace(/^(\d+)-(\d+)-(\d+)T/, '$3/$2/$1 '), 'dmy')).toBe(date / 1000);
      expect(parseDate(iso.replace(/^(\d+)-(\d+)-(\d+)T/, '$2-$3-$1 '), 'mdy')).toBe(date / 1000);
    });
    fc.assert(property, { seed: 1 });
  });

  test('need --date-format only if no row shows the order', async () => {
    await expect(readCells(['01/02/2024'])).rejects.toEqual(refusal(/line 2, column "x".*--date-format/));
    expect(await readCells(['01/02/2024'], { dateFormat: '%m/%d/%Y' })).toEqual([seconds('2024-01-02')]);
    expect((await readCells([...many('01/02/2024'), '13/02/2024']))[0]).toBe(seconds('2024-02-01'));
  });

  test('keep the order of training in later files', async () => {
    const { schema } = await read(oneColumn(['02/13/2024']));
    expect(await readCells(['01/02/2024'], { schema })).toEqual([seconds('2024-01-02')]);
  });

  test('are refused in two orders, or in another than was given', async () => {
    await expect(readCells(['13/02/2024', '02/13/2024'])).rejects.toEqual(refusal(/line 3.*does not agree/));
    await expect(readCells(['13/02/2024'], { dateFormat: 'mdy' })).rejects.toEqual(refusal(/line 2.*order mdy/));
    expect(() => dateOrderOf('soon')).toThrow(refusal(/--date-format/, 'INVALID_ARGUMENT'));
  });
});

describe('categories', () => {
  test('ignore case, spacing and a full stop', async () => {
    expect(await readCells(['New York', ' NEW\u00a0 YORK.', 'n/a'])).toEqual(['new york', 'new york', '']);
  });

  test('may be numbers, on request', async () => {
    expect(await readCells(['7', '7.0', '007', 'x'], { categorical: ['X'] })).toEqual(['7', '7', '007', 'x']);
  });

  test('follow from the whole column, in whatever order', async () => {
    const mostlyWords = [...many('1'), ...many('a'), 'b'];
    const mostlyNumbers = [...many('a'), ...many('1'), '2'];
    for (const order of [(cells) => cells, (cells) => cells.toReversed()]) {
      expect(await readCells(order(mostlyWords))).toEqual(order(mostlyWords));
      await expect(readCells(order(mostlyNumbers))).rejects.toEqual(refusal(/"a" is not a number/));
    }
    expect((await readCells([...many(''), 'late'])).at(-1)).toBe('late');
  });
});
