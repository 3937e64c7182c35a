// Tests that each start four or more processes.
import { expect, test } from 'vitest';
import { generateKeyPair } from '../../src/jobs/keygen.js';
import { ROLES, commandPair, expectFailure, readJson, start } from '../support/cli.js';
import { scratch } from '../support/scratch.js';
import { expectLosses, joinedData, lossesOf, parties, trainAlone } from '../jobs/workers-support.js';

test('with TLS, embeddings, validation and a last batch of one row, two workers learn what one does', async () => {
  const keys = scratch();
  const pairs = Object.fromEntries(
    await Promise.all(ROLES.map(async (role) => [role, await generateKeyPair(role, keys)])),
  );
  const data = joinedData([401]);
  const tls = (role, peer) => ({
    ...data[role],
    tlsCert: pairs[role].certPath,
    tlsKey: pairs[role].keyPath,
    tlsCa: pairs[peer].certPath,
  });
  const schedule = { align: 'ordered', epochs: 3, batchSize: 32 };
  const alone = await trainAlone({ ...schedule, ...data });
  const team = await parties(2, {
    ...schedule,
    leader: tls('leader', 'follower'),
    follower: tls('follower', 'leader'),
  });
  team.beginAll();
  await team.finish();

  expect(readJson(team.out.follower, 'preprocess.json').inputs.map(({ dtype }) => dtype)).toContain('int64');
  expectLosses(team.out.leader, lossesOf(alone.leader), 1e-4);
  expect(readJson(team.out.leader, 'summary.json').valid.loss).toBeCloseTo(
    readJson(alone.leader, 'summary.json').valid.loss,
    4,
  );
});

test('under launch, a worker that is stopped has a checkpoint taken first, and comes back', async () => {
  const { leader, follower } = joinedData([400]);
  const out = scratch();
  const endless = { align: 'ordered', epochs: 1e6, checkpointEvery: 1e9, logFormat: 'json', logLevel: 'debug' };
  const { flags } = await commandPair({ ports: 2, ...endless, leader: { ...leader, out }, follower });
  const [launcher] = ROLES.map((role) => start(['launch', { workers: 2 }, '--', 'train', flags[role]]));
  await launcher.says(/Epoch 1\b/);
  process.kill(JSON.parse(/.*"Rank 1: .*/.exec(launcher.stderr)[0]).pid, 'SIGTERM');
  await launcher.says(/Resuming from step [1-9][^]*Training with 2 workers/);
  launcher.kill('SIGTERM');
  expect((await launcher.exited).code).toBe(143);
});

test('missing ranks are named on both sides', async () => {
  const team = await parties(3, { ...joinedData([40]), align: 'ordered' });
  for (const rank of [0, 1, 2]) team.begin('follower', rank);
  await team.running.follower[0].says(/Waiting for the leader/);
  team.begin('leader', 0, { startTimeout: 3 });
  for (const role of ROLES) expectFailure(await team.running[role][0].exited, 138, /the leader lacks ranks 1, 2/);
});
