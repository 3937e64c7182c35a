import { expect, test } from 'vitest';
import { Source } from '../../../src/data/table/source.js';
import { digestLabels } from '../../../src/methods/network/privacy/labels-digest.js';
import { customers, writeTables } from '../../support/tables.js';

const rows = customers({ count: 30 });
const digestOf = async (own, layout) =>
  digestLabels(await Source.open(writeTables(own, layout).leader.data, { labelColumn: 'label' }));

test.each([
  ['the order of the rows', rows.toReversed()],
  ['the blocks', rows, { blockRows: 7 }],
  ['the features', rows.map((row) => ({ ...row, tenure: 1 }))],
  ['the spelling of a label', rows.map((row) => ({ ...row, label: row.label.toUpperCase() }))],
  ['a row without a label', [...rows, { ...rows[0], id: 'new', label: '' }]],
])('the digest does not depend on %s', async (_name, own, layout) => {
  expect(await digestOf(own, layout)).toBe(await digestOf(rows));
});

test('the digest changes with one label, with a row, and when two rows swap their labels', async () => {
  const other = rows.findIndex(({ label }) => label !== rows[0].label);
  const one = rows.with(0, { ...rows[0], label: rows[other].label });
  const swapped = one.with(other, { ...rows[other], label: rows[0].label });
  const digests = await Promise.all([rows, one, swapped, rows.slice(1)].map((own) => digestOf(own)));
  expect(new Set(digests).size).toBe(4);
});

test('an id that a later block repeats is refused', async () => {
  await expect(digestOf([...rows, rows[12]], { blockRows: 10 })).rejects.toThrow(/repeats an id/);
});
