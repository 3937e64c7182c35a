// Ways in which a queue could stall, or the follower's records and limits could fall short.
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { jobProcessesIn, serverPair, startServers } from '../server/support.js';
import { until } from '../support/cli.js';
import { scratchFile } from '../support/scratch.js';
import { customers } from '../support/tables.js';

const ENDLESS = ['train', '--epochs', '1000000'];
const submitOn = async (pair, peerDataset, ...command) =>
  (await pair.leader.submit({ dataset: 'loans', peerDataset, command })).id;

test('a job that was refused room still starts after an earlier one has been approved and run', async () => {
  const pair = await serverPair({ leader: { policy: { maxJobs: 3 } } });
  const flags = { data: pair.tables.follower.data };
  const datasets = {
    small: { flags, allow: ['network'], ask: ['match'], memory: '1GiB' },
    large: { flags, allow: ['match'], memory: '3GiB' },
  };
  pair.writePolicy('follower', { policy: { maxJobs: 3, maxMemory: '3GiB', datasets } });
  await pair.start();
  const held = await submitOn(pair, 'small', 'match');
  const endless = await submitOn(pair, 'small', ...ENDLESS);
  const large = await submitOn(pair, 'large', 'match');
  await until(async () => /no room/.test((await pair.leader.show(large)).reason));
  await pair.follower.approve(held);
  await pair.both(held, 'done');
  await pair.leader.cancel(endless);
  await pair.leader.wait(large, { states: ['done'], timeoutMs: 30_000 });
});

test('a model from another data set counts against the cuts of the one that it scores', async () => {
  const pair = await serverPair({ rows: customers({ count: 1000 }) });
  const { data } = pair.tables.follower;
  const datasets = {
    sample: { flags: { data, 'max-cuts': 0 }, allow: ['trees'] },
    guarded: { flags: { data, 'max-cuts': 1 }, allow: ['predict'] },
    roomy: { flags: { data, 'max-cuts': 64 }, allow: ['predict'] },
  };
  pair.writePolicy('follower', { policy: { datasets } });
  await pair.start();
  const model = await submitOn(pair, 'sample', 'train', '--method', 'trees', '--trees', '5');
  const refused = await submitOn(pair, 'guarded', 'predict', '--from', model);
  const allowed = await submitOn(pair, 'roomy', 'predict', '--from', model);
  expect((await pair.both(refused, 'rejected')).leader.reason).toMatch(/--max-cuts/);
  await pair.both(allowed, 'done');
  const cutsOn = (name) =>
    pair.audit().flatMap(({ dataset, column, cut }) => (dataset === name && cut ? column + cut : []));
  expect(cutsOn('sample').length).toBeGreaterThan(2);
  expect(cutsOn('roomy').sort()).toEqual(cutsOn('sample').sort());
  expect(cutsOn('guarded')).toEqual([]);
  expect((await pair.follower.show(refused)).starts).toBe(0);
});

test('what a job disclosed before its server was killed is in the audit log', async () => {
  const pair = await startServers();
  const id = await pair.submit(...ENDLESS);
  await until(async () => (await pair.leader.show(id)).status?.step > 0);
  await pair.stop('follower');
  await pair.leader.cancel(id);
  await pair.start('follower');
  await pair.both(id, 'cancelled');
  await until(() => jobProcessesIn(pair.dirs.follower).length === 0);
  expect(pair.audit().filter(({ event }) => event === 'disclosure')).toMatchObject([
    { job: id, attempt: 1, what: expect.stringMatching(/network/) },
  ]);
});

test('the job that ended last is kept, however early it was submitted', async () => {
  const policy = { keepJobs: 1 };
  const pair = await startServers({
    leader: { policy },
    follower: { policy, dataset: { allow: ['match'], ask: ['screen'] } },
  });
  const [slow, quick] = [await pair.submit('screen'), await pair.submit('match')];
  await pair.both(quick, 'done');
  const waiting = pair.jobs('leader', 'wait', slow, '--timeout', 0.5);
  expect((await waiting).stderr).toMatch(
    new RegExp(`^${slow}: awaiting-approval. The follower has yet to approve it.\nerror: .* had not ended within`),
  );
  await pair.follower.approve(slow);
  for (const role of ['leader', 'follower']) {
    await until(async () => (await pair[role].list()).length === 1);
    expect(await pair[role].list()).toMatchObject([{ id: slow, state: 'done' }]);
  }
  expect(fs.existsSync(path.join(pair.dirs.leader, 'jobs', slow, 'out', 'screen.csv'))).toBe(true);
});

test('a limit that no job will apply is warned of', async () => {
  const config = scratchFile('{ "data": "a.csv", "method": "trees", "max-cuts": 3, "min-overlap": 9 }', 'party.json');
  const pair = await serverPair({
    follower: { server: { config }, flags: { 'min-overlap': 5, 'max-ids-per-minute': 10 } },
  });
  await pair.start('follower');
  const warnings = pair.processes.follower.stderr.match(/^warning: .*/gm);
  expect(warnings).toEqual([
    expect.stringMatching(/datasets\.purchases\.flags: no job takes "max-ids-per-minute"/),
    expect.stringMatching(/Jobs do not get --max-cuts from --config\. .* "purchases"/),
  ]);
});
