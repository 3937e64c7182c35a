import fs from 'node:fs';
import path from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Curve } from '../../src/observe/report/curve.js';
import { plot } from '../../src/observe/report/plot.js';
import { writeReport } from '../../src/observe/report/write-report.js';
import { scratch } from '../support/scratch.js';
import { binary, follower, multiclass, regression, treesFollower, treesLeader, writeRun } from './made-up-runs.js';

async function reportIn(dir) {
  await writeReport(dir);
  return fs.readFileSync(path.join(dir, 'report.html'), 'utf8');
}

const reportOf = (summary) => reportIn(writeRun(scratch(), summary));
const headings = (html) => [...html.matchAll(/<h[12]>(.*?)</g)].map((match) => match[1]);
const tags = (html) => html.match(/<\/?\w+/g);

test.each([
  ['binary', binary, ['Training together improved AUC from 0.712 to 0.905', 'Loss', 'Validation AUC', 'ROC curve']],
  [
    'multiclass',
    multiclass,
    ['The joint model reached a validation accuracy of 0.810', 'Loss', 'Validation accuracy', 'Confusion matrix'],
  ],
  [
    'regression',
    regression,
    ['Training together improved RMSE from 41,900 to 18,250', 'Loss', 'Validation RMSE', 'Predicted against actual'],
  ],
  ['follower', follower, ['A joint model was trained on 3,617 rows']],
])('a %s report opens with its result, needs nothing else and repeats exactly', async (_kind, summary, opening) => {
  const html = await reportOf(summary);
  expect(headings(html).slice(0, opening.length + 1)).toEqual([...opening, 'Where the time went']);
  expect(headings(html).slice(-4)).toEqual(['Rows', 'The link', 'Settings', 'Columns']);
  expect(html).not.toMatch(/<script|<link|\b(src|href)=|url\(|@import|https?:|NaN|undefined/);
  expect(await reportOf(summary)).toBe(html);
});

test('the report says when reading takes the time, as the closing summary does', async () => {
  expect(await reportOf({ ...binary, reading: { atStart: 9000, inSteps: 0 } })).toMatch(
    /Reading the data, not the model/,
  );
});

test('a joint model that is worse is called worse', async () => {
  const html = await reportOf({ ...regression, baseline: { loss: 0.1, rmse: 9000 } });
  expect(headings(html)[0]).toBe('Training together worsened RMSE from 9,000 to 18,250');
});

test('the leak scores are always shown, and a high one is explained', async () => {
  expect(await reportOf(binary)).toContain('The follower could work out the labels');
  const html = await reportOf({ ...binary, leak: { normAuc: 0.52, directionAuc: 0.63 } });
  expect(html).toContain('0.630');
  expect(html).not.toContain('could work out');
});

test('names from files and from the peer stay text', async () => {
  const naming = (text) => ({
    ...multiclass,
    columns: [text],
    positiveLabel: text,
    settings: { [text]: text },
    link: { ...multiclass.link, protocol: text },
    chart: { kind: 'confusion', classes: [text], counts: [[1]] },
  });
  const html = await reportOf(naming('"><b x=\'&lt;'));
  expect(tags(html)).toEqual(tags(await reportOf(naming('plain'))));
  expect(html).toContain('<th title="&#34;&#62;&#60;b x=&#39;&#38;lt;">');
});

test('a curve averages neighbours as it fills', () => {
  const curve = new Curve();
  for (let x = 1; x <= 1600; x++) curve.add(x, 2 * x);
  expect(curve.points()).toEqual(Array.from({ length: 400 }, (_, index) => [4 * index + 2.5, 8 * index + 5]));
});

test('any numbers are drawn inside the picture', () => {
  const points = fc.array(fc.tuple(fc.double(), fc.double()), { maxLength: 4 });
  const property = fc.property(points, (points) => {
    const source = plot({ xLabel: 'x', yLabel: 'y', traces: [{ label: 'a', look: 'dots', points }] })?.source ?? '';
    expect(source).not.toMatch(/NaN|Infinity|∞/);
    for (const [, x, y] of source.matchAll(/M(\S+) (\S+?)h0/g)) {
      expect([x >= 57 && x <= 423, y >= 9 && y <= 229]).toEqual([true, true]);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

test('damaged lines and undefined scores are left out', async () => {
  const dir = writeRun(scratch(), { ...binary, valid: { ...binary.valid, auc: NaN } });
  const expected = await reportIn(dir);
  expect(expected).toContain('improved accuracy');
  const junk = fc.sample(fc.oneof(fc.json(), fc.string()), { seed: 1, numRuns: 300 });
  junk.push('{"kind":"step","step":9,"loss":null}', '{"kind":"epoch","valid":7}', '{"kind":"step","st');
  fs.appendFileSync(path.join(dir, 'metrics.jsonl'), junk.join('\n'));
  expect(await reportIn(dir)).toBe(expected);
});

test.each([
  [undefined, 'STORAGE_FAILED', /Cannot read .*summary\.json/],
  ['{"steps"', 'INVALID_DATA', /not a JSON object/],
  [JSON.stringify({ ...binary, rows: { own: 'many' } }), 'INVALID_DATA', /rows\.own is wrong/],
  ['{"formatVersion":99}', 'INVALID_ARGUMENT', /Upgrade fedbridge/],
])('an unusable summary is refused (%#)', async (content, code, message) => {
  const dir = scratch();
  if (content) fs.writeFileSync(path.join(dir, 'summary.json'), content);
  await expect(writeReport(dir)).rejects.toMatchObject({ code, message: expect.stringMatching(message) });
});

test("for trees, the leader's report has each column's importance, and the follower's what it disclosed", async () => {
  const [leader, other] = [await reportOf(treesLeader), await reportOf(treesFollower)];
  expect(leader).toMatch(/<h2>Importance.*columns have 70%.*<th>f2<.*60\.0%.*<th>age<.*30\.0%/);
  expect(other).toMatch(/<h2>What this party disclosed.*spend<\/th><td>f2<\/td><td>64<\/td><td>15<.*62%.*<th>plan/);
  expect(other).not.toContain('<b>spend');
});
