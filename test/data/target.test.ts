import { describe, expect, test } from 'vitest';
import { csvLine } from '../../src/core/csv.js';
import { encodeLabels, parseTarget, TargetFitter } from '../../src/data/features/target.js';
import { allRows, oneColumn, range, read, refusal } from './support.js';

const labelled = (labels) => read(oneColumn(labels, 'label'), { labelColumn: 'label' });

async function fitted(labels, options = {}, trainRows = undefined) {
  const table = await labelled(labels);
  const fitter = new TargetFitter({ loss: 'auto', scale: false, ...options });
  fitter.add(table);
  fitter.fitScale(table, trainRows ?? allRows(table));
  const target = parseTarget(JSON.parse(JSON.stringify(fitter.finish())), 'target.json');
  return { ...target, encoded: [...encodeLabels(target, table, allRows(table))] };
}

describe('labels', () => {
  test.each([
    [['Yes', 'no', 'YES', 'Yes', 'NA', 'None'], 'bce', ['no', 'Yes'], [1, 0, 1, 1, NaN, NaN]],
    [['1.0', '0', '1', '1'], 'bce', ['0', '1'], [1, 0, 1, 1]],
    [['+', '-'], 'bce', ['+', '-'], [0, 1]],
    [['10', '9', '-1'], 'ce', ['-1', '9', '10'], [2, 1, 0]],
    [['none', 'mild', 'severe'], 'ce', ['mild', 'none', 'severe'], [1, 0, 2]],
    [['0,5', '1', '2'], 'mse', undefined, [0.5, 1, 2]],
    [['$1,200.50', '$3', '$4'], 'mse', undefined, [1200.5, 3, 4]],
  ])('%j call for %s', async (labels, loss, classes, encoded) => {
    const target = await fitted(labels);
    expect([target.loss, target.classes, target.encoded]).toEqual([loss, classes, encoded]);
  });

  test('are classes up to 20 integers', async () => {
    expect([(await fitted(range(20))).loss, (await fitted(range(21))).loss]).toEqual(['ce', 'mse']);
  });

  test('may have a decimal comma that only a late row shows', async () => {
    expect((await fitted([...range(300), '1,250', '0,5'])).encoded.slice(-2)).toEqual([1.25, 0.5]);
  });

  test('put the positive class last', async () => {
    expect(await fitted(['bad', 'good'], { positiveLabel: 'BAD' })).toMatchObject({
      classes: ['good', 'bad'],
      encoded: [1, 0],
    });
    expect((await fitted(['0.0', '1.0'], { positiveLabel: '0' })).classes).toEqual(['1.0', '0.0']);
  });

  test('are scaled by the training rows alone', async () => {
    const target = await fitted([10, 30, 100], { loss: 'mse', scale: true }, Int32Array.of(0, 1));
    expect(target).toEqual({ loss: 'mse', mean: 20, scale: 10, encoded: [-1, 1, 8] });
  });

  test('that training never saw are NaN', async () => {
    const table = await labelled(['YES', 'maybe']);
    expect([...encodeLabels(await fitted(['no', 'yes']), table, allRows(table))]).toEqual([1, NaN]);
  });

  test.each([
    [['', ''], {}, /is empty/],
    [['1', '1.0'], {}, /holds only "1"/],
    [['1.5', '2', 'three'], {}, /line 4, column "label": the label "three" is not a number/],
    [['a', 'b'], { loss: 'mse' }, /line 2.*--loss mse/],
    [['a', 'b', 'c'], { loss: 'bce' }, /3 classes/],
    [['a', 'b'], { positiveLabel: 'c' }, /no label "c".*"a", "b"/],
    [['a', 'b', 'c'], { positiveLabel: 'c' }, /Leave out --positive-label/],
  ])('%j with %j are refused', async (labels, options, message) => {
    await expect(fitted(labels, options)).rejects.toEqual(refusal(message));
  });

  test('are refused past the limit of classes', async () => {
    await expect(fitted(range(10_001), { loss: 'ce' })).rejects.toEqual(refusal(/more than 10,000 classes/));
  });

  test('are refused when their stored form is damaged', () => {
    expect(() => parseTarget({ loss: 'bce' }, 'target.json')).toThrow(refusal(/target\.json is damaged/));
  });
});

test('predictions stay text in a spreadsheet, and numbers stay numbers', () => {
  const rows = [
    { id: '007', prediction: 'yes', score: 0.9 },
    { id: '=1+1', prediction: '@home', score: 1e-7 },
    { id: '-5', prediction: '-1', score: 0 },
    { id: 'a,"b"', prediction: -2.5, score: null },
    { id: '-a;=b', prediction: null, score: null },
  ];
  expect(rows.map(({ id, prediction, score }) => csvLine([id, prediction, score])).join('')).toBe(
    `007,yes,0.9\n'=1+1,'@home,1e-7\n-5,-1,0\n"a,""b""",-2.5,\n"'-a;=b",,\n`,
  );
});
