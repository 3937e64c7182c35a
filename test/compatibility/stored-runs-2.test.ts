// Run directories as the second release wrote them. They are never regenerated.
import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, test } from 'vitest';
import { train } from '../../src/index.js';
import { readStoredHalf } from '../../src/methods/trees/model/export.js';
import { Ledger } from '../../src/methods/trees/wire/ledger.js';
import { attempt, expectError, predictBoth, trainBoth } from '../jobs/support.js';
import { ROLES, metricsOf, readJson } from '../support/cli.js';
import { pairOptions } from '../support/pair.js';
import { scratch, scratchFile } from '../support/scratch.js';
import { merged } from '../support/tables.js';
import { RUNS, alone, copyOf, readScores, roughly, runIn, stored } from './format-2.js';

const FINISHED = ['trees', 'scorecard', 'network'];

async function expectRecordedScores(name, dir, leader) {
  const options = RUNS[name].predict();
  const { text } = await predictBoth(runIn(dir), options, options, { leader });
  expect(readScores(scratchFile(text))).toEqual(roughly(readScores(stored(name, 'scores.csv'))));
}

/** What a summary says of the model and the rows, without the times, the bytes and the digests of rounded weights. */
function findingsIn(dir) {
  const { runId, steps, rows, settings, valid, validation, test, stability, disclosure } = readJson(
    dir,
    'summary.json',
  );
  return JSON.parse(JSON.stringify({ runId, steps, rows, settings, valid, validation, test, stability, disclosure }));
}

describe.each(FINISHED)('a finished run of %s', (name) => {
  test('gives the scores, the reasons and the drift that it gave then', async () => {
    const metrics = path.join(scratch(), 'metrics.json');
    await expectRecordedScores(name, copyOf(name, 'finished'), { metrics });
    expect(readJson(metrics)).toMatchObject(roughly(readJson(stored(name, 'metrics.json'))));
  });

  test('is known as finished, and its checkpoints give the same files again', async () => {
    const dir = copyOf(name, 'finished');
    const written = (role) =>
      fs.readdirSync(stored(name, 'finished', role)).filter((file) => /\.(csv|onnx)$/.test(file));
    for (const role of ROLES)
      for (const file of [...written(role), 'preprocess.json']) fs.rmSync(path.join(dir, role, file));
    const options = await pairOptions(merged(RUNS[name].train(), runIn(dir), { startTimeoutMs: 300 }));
    for (const role of ROLES) {
      // The party is alone, so it can neither train nor score again.
      await train(options[role]);
      const [now, then] = [path.join(dir, role), stored(name, 'finished', role)];
      expect(findingsIn(now)).toMatchObject(roughly(findingsIn(then)));
      expect(readJson(now, 'preprocess.json')).toMatchObject(roughly(readJson(then, 'preprocess.json')));
      for (const file of written(role).filter((file) => file.endsWith('.csv')))
        expect(readScores(path.join(now, file))).toEqual(roughly(readScores(path.join(then, file))));
    }
  });
});

test.each(Object.keys(RUNS))('an interrupted run of %s resumes, and ends as it did then', async (name) => {
  const dir = copyOf(name, 'interrupted');
  const { leader } = await trainBoth(RUNS[name].train(), runIn(dir));
  expect(leader.link.resumes).toBe(1);
  await expectRecordedScores(name, dir);
  for (const role of FINISHED.includes(name) ? ROLES : [])
    expect(findingsIn(path.join(dir, role))).toMatchObject(roughly(findingsIn(stored(name, 'finished', role))));
});

test("an interrupted run in Fedlearner's protocol goes on from its place in the blocks", async () => {
  const dir = copyOf('fedlearner', 'interrupted');
  await trainBoth(alone(), runIn(dir));
  const [now, then] = [path.join(dir, 'leader'), stored('fedlearner')].map((own) => metricsOf(own));
  expect(now).toMatchObject(roughly(then));
});

test('a new run adds rounds to stored trees', async () => {
  const dir = scratch();
  const earlier = runIn(copyOf('trees', 'finished'), 'initFrom');
  await trainBoth(RUNS.trees.train(), earlier, runIn(dir), { leader: { trees: 1 } });
  const halfIn = (...parts) => readStoredHalf(fs.readFileSync(path.join(...parts, 'model.onnx')), 'model.onnx');
  const { trees } = halfIn(dir, 'leader').forest;
  expect(trees).toEqual([...halfIn(earlier.leader.initFrom).forest.trees, expect.anything()]);
});

test('what a stored ledger holds still counts against the limits of a new run', async () => {
  const dir = scratch();
  fs.cpSync(
    stored('trees', 'finished', 'follower', 'disclosures.jsonl'),
    path.join(dir, 'follower', 'disclosures.jsonl'),
  );
  const { follower } = await attempt(train, RUNS.trees.train(), runIn(dir), { leader: { bins: 3 } });
  expectError(follower, 'LIMIT_EXCEEDED', /--max-cuts/);
});

describe('a later version is refused by name', () => {
  const later = (file) =>
    Buffer.from(
      fs
        .readFileSync(stored('trees', 'finished', 'follower', file), 'latin1')
        .replace('"formatVersion":1', '"formatVersion":9'),
      'latin1',
    );

  test('in the ledger', () =>
    expect(Ledger.open(scratchFile(later('disclosures.jsonl')), '', {})).rejects.toThrow(/has formatVersion 9/));

  test("in a tree model's metadata", () =>
    expect(() => readStoredHalf(later('model.onnx'), 'model.onnx')).toThrow(/^model.onnx has formatVersion 9/));
});
