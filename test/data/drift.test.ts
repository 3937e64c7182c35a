import { expect, test } from 'vitest';
import { Random } from '../../src/core/random.js';
import { DriftMonitor } from '../../src/data/checks/drift.js';
import { parseProfile, Profiler } from '../../src/data/checks/profile.js';
import { allRows, normals, oneColumn, range, read, refusal } from './support.js';

async function trainedOn(values) {
  const table = await read(oneColumn(values));
  const profiler = new Profiler(table.schema);
  profiler.add(table, allRows(table));
  const profile = parseProfile(JSON.parse(JSON.stringify(profiler.finish())), 'p.json');
  const clock = { ms: 0, nowMs: () => clock.ms };
  const monitor = new DriftMonitor(profile, clock);
  async function warningsFor(newValues) {
    const scored = await read(oneColumn(newValues), { schema: table.schema });
    const warnings = [];
    monitor.add(scored, allRows(scored));
    monitor.warn({ warn: (text) => warnings.push(text) });
    return warnings;
  }
  return { profile, clock, warningsFor };
}

function words(count, kinds, seed, prefix = 'k') {
  const random = new Random(seed);
  return range(count).map(() => `${prefix}${random.below(kinds)}`);
}

const [before, after] = [normals(1000, 1), normals(500, 2)];
const days = (year) => range(200).map((at) => `${year}-03-${10 + (at % 20)}`);

test.each([
  ['missing values', before, after.map((x, at) => (at % 5 ? x : '')), /"x" is missing in 20% of the rows, against 0%/],
  ['a larger unit', before, after.map((x) => x / 100), /"x" has shifted/],
  [
    'a smaller unit',
    before,
    after.map((x) => x * 100),
    /"x" has 9\d% of its values outside the range of training, -\d/,
  ],
  ['a new code', before, after.map((x, at) => (at % 10 ? x : 999)), /10% of its values outside/],
  ['a shift', before, after.map((x) => x + 1), /has shifted: \d+% of its values are at most/],
  ['later dates', days(2023), days(2025), /outside the range of training, 2023-03-10 to 2023-03-29/],
  ['other spellings', words(500, 5, 1), words(100, 5, 2, 'c'), /did not see in 100% of its values, such as "c\d"/],
  ['some new categories', words(500, 8, 1), words(500, 10, 2), /did not see in [12]\d%/],
  ['respelt codes, among thousands', words(9000, 2000, 1), words(500, 2000, 2, 'c'), /rarely or never in 100%/],
  ['values where there were none', before.map(() => ''), after, /was empty in training/],
])('%s draw a warning', async (_name, trained, scored, warning) => {
  expect(await (await trainedOn(trained)).warningsFor(scored)).toEqual([expect.stringMatching(warning)]);
});

test('rows of the same kind draw none, however few or many', async () => {
  const kinds = [
    (count, seed) => normals(count, seed).map((x) => (x > 1 ? '' : Math.exp(3 * x))),
    (count, seed) => normals(count, seed).map((x) => Math.max(0, Math.round(x))),
    (count, seed) => words(count, 6, seed),
    (count, seed) => words(count, 5000, seed),
  ];
  for (const draw of kinds) {
    for (const trainedCount of [30, 3000]) {
      const { warningsFor } = await trainedOn(draw(trainedCount, 0));
      for (const count of [1, 3, 20, 2000]) expect(await warningsFor(draw(count, count))).toEqual([]);
    }
  }
});

test('one odd row draws none', async () => {
  expect(await (await trainedOn(before)).warningsFor([1e9])).toEqual([]);
});

test('a column is named once in ten minutes, and a long healthy past hides nothing', async () => {
  const { clock, warningsFor } = await trainedOn(before);
  const empty = range(100).map(() => '');
  expect(await warningsFor(normals(5000, 3))).toEqual([]);
  expect(await warningsFor(empty)).toHaveLength(1);
  expect(await warningsFor(empty)).toEqual([]);
  clock.ms += 600_000;
  expect(await warningsFor(empty)).toHaveLength(1);
});

test('a profile has the bins and shares of the training rows', async () => {
  const { profile } = await trainedOn([...range(50).map(() => 0), ...range(50).map((at) => at + 1), '']);
  const edges = range(11).map((bin) => 5 * bin);
  const shares = [0.5, ...range(10).map(() => 0.05)];
  expect(profile).toEqual([{ name: 'x', kind: 'number', count: 100, missingCount: 1, min: 0, edges, shares }]);
  expect((await trainedOn(['u', 'v', 'v', 'v'])).profile).toMatchObject([
    { categories: ['v', 'u'], shares: [0.75, 0.25], unlisted: 0.25 },
  ]);
  expect(() => parseProfile([{ ...profile[0], edges: [] }], 'p.json')).toThrow(refusal(/p.json is damaged/));
});
