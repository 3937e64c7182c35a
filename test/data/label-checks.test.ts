import { describe, expect, test } from 'vitest';
import { LabelChecks, UnknownLabels, warnOfLabelAmongFeatures } from '../../src/data/checks/label-checks.js';
import { encodeLabels, TargetFitter } from '../../src/data/features/target.js';
import { allRows, csv, normals, range, read } from './support.js';

function warningsOf(act) {
  const warnings = [];
  act({ warn: (text) => warnings.push(text) });
  return warnings;
}

async function fitted(labels, values = normals(labels.length, 9)) {
  const rows = labels.map((label, at) => [`r${at}`, label, values[at]]);
  const table = await read(csv([['id', 'label', 'x'], ...rows]), { labelColumn: 'label' });
  const fitter = new TargetFitter({ loss: 'auto', scale: true });
  fitter.add(table);
  return { table, fitter, target: fitter.finish() };
}

function checked({ table, target }, trainRows = allRows(table), validRows = []) {
  const checks = new LabelChecks(table.schema, target);
  checks.add(table, Int32Array.from(trainRows), Int32Array.from(validRows));
  return warningsOf((logger) => checks.warn(logger));
}

const repeated = (counts) => Object.entries(counts).flatMap(([label, count]) => range(count).map(() => label));
const one = (pattern) => [expect.stringMatching(pattern)];

test.each([
  [[0, 1], [2], one(/Every shared row has the label "no"/)],
  [[0, 1], [2, 3], one(/Every training row has the label "no"/)],
  [[0, 3], [4, 5], one(/Every validation row has the label "yes"/)],
  [[0, 3], [1, 4], []],
])('one class among the rows %j and %j', async (trainRows, validRows, expected) => {
  expect(checked(await fitted(repeated({ no: 3, yes: 3 })), trainRows, validRows)).toEqual(expected);
});

test.each([
  [{ no: 150, yes: 149, yse: 1 }, one(/"yse" in only 1 row, which makes the task 3-class, where it would have two/)],
  [{ 0: 900, 1: 60, 99: 2 }, one(/"99" in only 2 rows/)],
  [{ 0: 200, 1: 100, 0.5: 3 }, one(/"0.5" in only 3 rows, which makes the task a regression/)],
  [{ cat: 90, dog: 80, bird: 70, dgo: 1 }, one(/"dgo" in only 1 row, which makes the task 4-class\./)],
  [{ low: 900, middle: 80, high: 20 }, []],
  [{ no: 999, yes: 1 }, []],
  [{ 0: 500, 1.5: 1, 2.5: 1, 3.5: 2 }, []],
])('stray labels among %j', async (counts, expected) => {
  const { fitter } = await fitted(repeated(counts));
  expect(warningsOf((logger) => fitter.warnOfStrayLabels(logger))).toEqual(expected);
});

describe('a column that gives the label away', () => {
  const amounts = normals(2000);
  const noise = normals(2000, 2);
  const binary = amounts.map((x) => Number(x > 0));
  const rare = amounts.map((x) => Number(x > 2.2));

  test.each([
    ['a copy', binary, binary],
    ['a copy in other words', binary, binary.map((label) => ['paid', 'defaulted'][label])],
    ['a copy with a few slips', binary, binary.map((label, at) => (at % 300 ? label : 1 - label))],
    ['the amount behind the label', binary, amounts],
    ['a value that only a rare class has', rare, rare.map((label, at) => (label ? noise[at] : ''))],
    ['a renumbering of several classes', range(300).map((at) => at % 5), range(300).map((at) => (at * 3) % 5)],
    ['an amount in another unit', amounts, amounts.map((x) => 7 - 100 * x)],
  ])('is found: %s', async (_name, labels, values) => {
    expect(checked(await fitted(labels, values))).toEqual(one(/"x" gives the label away.*--exclude "x"/));
  });

  test.each([
    ['a strong feature', binary, amounts.map((x, at) => x + 0.3 * noise[at])],
    ['a strong feature for amounts', amounts, amounts.map((x, at) => x + 0.2 * noise[at])],
    ['a constant in a file sorted by label', binary.toSorted(), binary.map(() => 1)],
    ['a handful of rows', [0, 0, 1, 1], [1, 2, 3, 4]],
  ])('is not seen in %s', async (_name, labels, values) => {
    expect(checked(await fitted(labels, values))).toEqual([]);
  });

  test("is known by its name in the follower's data", async () => {
    const table = await read(csv([['id', 'Target', 'y', 'churn'], ...range(9).map((at) => [at, at % 2, at, at % 2])]));
    const named = (labelColumn) => warningsOf((logger) => warnOfLabelAmongFeatures(table, logger, labelColumn));
    expect(named()).toEqual(one(/"Target" is named like a label/));
    expect(named('churn')).toEqual([...one(/"Target"/), ...one(/"churn"/)]);
  });
});

test('labels that match no class are counted, and missing ones are not', async () => {
  const { target } = await fitted(['no', 'yes']);
  const { table } = await fitted(['no', 'maybe', '', 'maybe', 'YES']);
  const unknown = new UnknownLabels(target);
  unknown.add(table, allRows(table), encodeLabels(target, table, allRows(table)));
  expect(warningsOf((logger) => unknown.warn(logger))).toEqual(one(/2 scored rows matches no class.*such as "maybe"/));
});
