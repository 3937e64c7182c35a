import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { flagReader } from '../../src/cli/flags/job-flags.js';
import { optionsFor, readCommand } from '../../src/server/policy/job-options.js';
import { readPolicy } from '../../src/server/policy/policy.js';
import { Budget } from '../../src/server/records/budget.js';
import { scratch } from '../support/scratch.js';

function policyOf(content, role = 'follower') {
  const dir = scratch();
  fs.writeFileSync(path.join(dir, 'server.json'), typeof content === 'string' ? content : JSON.stringify(content));
  return { dir, ...readPolicy(dir, role, flagReader) };
}

const withDataset = (dataset, flags) => ({ datasets: { shop: { flags: { data: 'shop.csv', ...flags }, ...dataset } } });
const JOB = '0123456789ab';

test.each([
  ['{\n"datasets": {},\n}', /not JSON on line 3\. .*no comma before a closing bracket/],
  ['// Ours\n{}', /not JSON.*no comment/],
  ['\n', /it is empty/],
  [{ maxMemory: 16, datasets: {} }, /maxMemory must be a size with its unit/],
  [withDataset({ memory: '4096' }), /shop\.memory must be a size with its unit/],
  ['[]', /must be an object/],
  [{}, /datasets must be an object/],
  [{ maxjobs: 2, datasets: {} }, /maxjobs is not a key\. The keys there are maxJobs, /],
  [{ maxJobs: 0, datasets: {} }, /maxJobs must be a whole number from 1 to 64/],
  [{ maxMemory: 'plenty', datasets: {} }, /maxMemory must be a size/],
  [{ datasets: { shop: { flag: {} } } }, /datasets\.shop\.flag is not a key/],
  [{ datasets: { '../up': { flags: { data: 'x' } } } }, /datasets\.\.\.\/up must have a name/],
  [{ datasets: { shop: { flags: {} } } }, /datasets\.shop\.flags: "data" must name a file/],
  [withDataset({}, { data: '-' }), /"data" must name a file/],
  [withDataset({ allow: ['train'] }), /datasets\.shop\.allow\.0 must be one of match, screen, network/],
  [withDataset({ ask: 'match' }), /datasets\.shop\.ask must be a list/],
  [withDataset({ allow: ['trees'], ask: ['trees'] }), /"trees" in both/],
  [{ maxMemory: '1GiB', ...withDataset({ memory: '2GiB' }) }, /datasets\.shop\.memory is above maxMemory, 1 GiB/],
  [withDataset({}, { minOverlap: 5 }), /flags: "minOverlap" is not a flag.*spelt like the flags/],
  [withDataset({}, { 'max-cuts': 'few' }), /flags: "max-cuts" is invalid/],
  [withDataset({}, { 'label-column': 'y' }), /--label-column is for the leader alone/],
  [withDataset({}, { peer: 'localhost:1' }), /takes no --peer/],
  [withDataset({}, { method: 'trees' }), /--method belongs in a job's command/],
])('a faulty policy is refused by key: %j', (content, message) => {
  expect(() => policyOf(content)).toThrow(message);
});

test('a policy as an editor saves it, with flags for several commands and methods', () => {
  const flags = { 'min-overlap': 10, 'max-cuts': 3, 'cut-width': 4, predict: { data: 'new.csv' } };
  const text = JSON.stringify({ maxJobs: 4, maxMemory: '8 GiB', ...withDataset({}, flags) }, undefined, 2);
  const { dir, datasets } = policyOf(`\uFEFF${text.replaceAll('\n', '\r\n')}`);
  const { options, memoryBytes } = datasets.get('shop');
  const of = (command, request) =>
    optionsFor({ id: JOB, options: {}, request }, 'follower', options[command], (id) => `/jobs/${id}`);
  const common = { data: path.join(dir, 'shop.csv'), minOverlap: 10 };
  const out = `/jobs/${JOB}`;

  expect(memoryBytes).toBe(2 ** 31);
  expect(of('train', { kind: 'trees' })).toEqual({ ...common, method: 'trees', maxCuts: 3, out });
  expect(of('train', { kind: 'network' })).toEqual({ ...common, method: 'network', cutWidth: 4, out });
  expect(of('match', { kind: 'match' })).toEqual({ ...common, out: `${out}/shared.csv` });
  expect(of('match', { kind: 'match', countOnly: true })).toEqual({ ...common, countOnly: true });
  expect(of('predict', { kind: 'predict', from: 'b' })).toEqual({
    ...common,
    data: path.join(dir, 'new.csv'),
    from: '/jobs/b',
  });
});

test("of the leader's command, the request holds only the kind and the earlier job", () => {
  const words = `train --model my.onnx --label-column secret --init-from ${JOB} --epochs=3`.split(' ');
  expect(readCommand(words, '/home', flagReader)).toEqual({
    request: { kind: 'network', from: JOB },
    options: { model: '/home/my.onnx', labelColumn: 'secret', epochs: 3 },
  });
});

test.each([
  ['serve', /match, screen, train or predict, not "serve"/],
  ['train --tres 5', /unknown option '--tres'/],
  ['train --help', /fedbridge train --help/],
  ['train --trees 5', /--trees is for --method trees/],
  ['train --method trees --max-cuts 99', /--max-cuts is for the follower alone/],
  ['train --method trees --histogram-noise 0', /--histogram-noise is for the follower alone/],
  ['train --data other.csv', /--dataset/],
  ['train --out here', /takes no --out/],
  ['train --fresh', /takes no --fresh/],
  ['train --workers 2', /takes no --workers/],
  ['match --peer localhost:1', /takes no --peer/],
  ['match --out ../job.json', /plain file name/],
  ['predict', /--from the id of a job/],
  ['predict --from ../other', /--from the id of a job/],
])('the command %j is refused', (command, message) => {
  expect(() => readCommand(command.split(' '), '/', flagReader)).toThrow(message);
});

test('a budget counts across jobs, and across a crash in the middle of a line', async () => {
  const file = path.join(scratch(), 'budget.jsonl');
  const limits = { maxCuts: 2, maxQueries: 10 };
  const first = await Budget.open(file);
  await first.admitQueries('a', 0, 4, limits);
  await first.admitQueries('a', 0, 4, limits);
  expect(await first.admitCut('age', 'is above 1', limits)).toBe('new');
  fs.appendFileSync(file, '{"formatVersion":1,"column":"age","cu');
  expect(await (await Budget.open(file)).admitCut('age', 'is above 2', limits)).toBe('new');

  const later = await Budget.open(file);
  expect(await later.admitCut('age', 'is above 3', limits)).toBe('refused');
  expect(await later.admitCut('age', 'is above 1', limits)).toBe('known');
  expect(await later.admitCut('spend', 'is above 3', limits)).toBe('new');
  await later.admitQueries('b', 0, 6, limits);
  await expect(later.admitQueries('c', 0, 1, limits)).rejects.toThrow(/spent the 10 queries/);
  await later.admitQueries('b', 0, 6, limits);
  await expect(later.admitQueries('a', 0, 1, limits)).rejects.toThrow(/spent the 10 queries/);
});

test('a budget that has grown long is written again, with the same counts', async () => {
  const file = path.join(scratch(), 'budget.jsonl');
  const bins = { kind: 'ordered', binCount: 2, hasRest: false, edges: [1], missingBin: 0 };
  const rounds = Array.from({ length: 20_000 }, (_, round) => ({ job: 'a', firstQuery: round % 5000, queries: 1 }));
  const entries = [{ bins: [['age', bins]] }, { column: 'age', cut: 'is above 1' }, ...rounds];
  fs.writeFileSync(file, entries.map((entry) => `${JSON.stringify({ formatVersion: 1, ...entry })}\n`).join(''));
  const limits = { maxCuts: 1, maxQueries: 15_001 };
  const first = await Budget.open(file);
  for (const place of [0, 1]) await first.admitQueries('b', place, 1, limits);
  expect(fs.statSync(file).size).toBeLessThan(1000);

  const later = await Budget.open(file);
  expect([later.queries, later.queriesOf('a'), later.queriesOf('b')]).toEqual([5002, 5000, 2]);
  expect(await later.admitCut('age', 'is above 2', limits)).toBe('refused');
  expect(await later.fixBins([['age', { ...bins, edges: [7] }]], limits)).toEqual([['age', bins]]);
  // 15,000 queries were repeated, which leaves one.
  await later.admitQueries('a', 0, 1, limits);
  await expect(later.admitQueries('a', 0, 1, limits)).rejects.toThrow(/spent the 15,001 queries/);
});
