// Run directories as the first release wrote them, on the bundled example. They are never regenerated.
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { packagePath } from '../../src/core/package-path.js';
import { ROLES, commandPair, metricsOf, readJson } from '../support/cli.js';
import { fixture, scratch } from '../support/scratch.js';

const SCHEDULE = { batchSize: 128, pipelineDepth: 2, checkpointEvery: 5, labelEpsilon: 3 };
const example = (role) => packagePath(`models/${role}.csv`);

function copyOf(name) {
  const dir = scratch();
  fs.cpSync(fixture('format-1', name), dir, { recursive: true });
  return (role) => path.join(dir, role);
}

const train = async (dirOf) => {
  const own = (role) => ({ data: example(role), out: dirOf(role) });
  await (await commandPair({ leader: { ...own('leader'), ...SCHEDULE }, follower: own('follower') })).finish();
};

const largestGap = (values, expected) => Math.max(...expected.map((value, at) => Math.abs(values[at] - value)));

test('a finished run gives the predictions that it gave then', async () => {
  const dirOf = copyOf('finished');
  const out = path.join(scratch(), 'scores.csv');
  const [leader, follower] = ROLES.map((role) => ({ from: dirOf(role), data: example(role) }));
  await (await commandPair({ command: 'predict', leader: { ...leader, out }, follower })).finish();

  const read = (file) =>
    fs
      .readFileSync(file, 'utf8')
      .trim()
      .split('\n')
      .slice(1)
      .map((line) => line.split(','));
  const [actual, expected] = [read(out), read(fixture('format-1', 'scores.csv'))];
  expect(actual.map((row) => row.slice(0, 2))).toEqual(expected.map((row) => row.slice(0, 2)));
  expect(largestGap(...[actual, expected].map((rows) => rows.map((row) => Number(row[2]))))).toBeLessThan(1e-5);
});

test('a finished run is known as finished', async () => {
  const dirOf = copyOf('finished');
  await train(dirOf);
  expect(readJson(dirOf('leader'), 'summary.json')).toMatchObject(
    readJson(fixture('format-1', 'finished', 'leader', 'summary.json')),
  );
});

test('an interrupted run, with a batch in flight, resumes and ends as the finished one did', async () => {
  const dirOf = copyOf('interrupted');
  await train(dirOf);
  const [losses, expected] = [dirOf('leader'), fixture('format-1', 'finished', 'leader')].map((dir) =>
    metricsOf(dir).map(({ loss }) => loss),
  );
  expect(readJson(dirOf('leader'), 'summary.json').link.resumes).toBe(1);
  expect(losses).toHaveLength(expected.length);
  expect(largestGap(losses, expected)).toBeLessThan(1e-4);
});
