import fs from 'node:fs';
import { expect, it } from 'vitest';
import { checkpointsOf } from '../jobs/support.js';
import { ROLES, commandPair, endsOf, expectDone, expectFailure, metricsOf, run, until } from '../support/cli.js';
import { merged, writeTables } from '../support/tables.js';
import { endless, statusOf } from './support.js';

it('answers status, keeps a second job out of its directory, and ends both parties on abort', async () => {
  const tables = writeTables();
  const pair = await commandPair(merged(tables, endless()));
  const parties = pair.startBoth();
  await parties.follower.says(/Epoch/);
  const status = await statusOf(tables.follower);
  expect(status).toMatchObject({ state: 'running', pid: parties.follower.pid });
  expect(status.step).toBeGreaterThan(0);
  expectFailure(await pair.start('follower', { fresh: true }).exited, 2, /in use by a running job/);

  expect((await run(['abort', tables.follower.out])).code).toBe(0);
  for (const role of ROLES) expectFailure(await parties[role].exited, 1, /aborted/i);
  expect((await run(['status', tables.leader.out])).stdout).toMatch(/aborted/);
});

it('says that the disk is full, and leaves its checkpoints whole and its peer waiting', async () => {
  const tables = writeTables();
  const pair = await commandPair(merged(tables, { align: 'ordered', epochs: 4, checkpointEvery: 2 }));
  await pair.finish({ epochs: 2 });
  const contents = () => checkpointsOf(tables.follower).map((file) => [file, fs.readFileSync(file, 'latin1')]);
  const before = contents();
  const leader = pair.start('leader');
  const follower = pair.start('follower', {}, { prefix: ['sh', '-c', 'ulimit -f 8 && exec "$@"', 'sh'] });
  expectFailure(await follower.exited, 1, /step-\d+.ckpt: the disk is full/);
  await leader.says(/its disk is full. Waiting for the follower/);
  expect(contents()).toEqual(before);
  expect(expectDone(await endsOf({ leader, follower: pair.start('follower') })).leader.stderr).toContain(
    'Resuming from step 4,',
  );
  expect(metricsOf(tables.leader.out).map(({ step }) => step)).toEqual([1, 2, 3, 4, 5, 6, 7, 8]);
});

it('says that it was paused, and later that its directory was deleted', async () => {
  const tables = writeTables();
  const pair = await commandPair(merged(tables, endless(), { heartbeatTimeout: 2, checkpointEvery: 5 }));
  const { leader, follower } = pair.startBoth();
  await until(() => metricsOf(tables.leader.out).length > 10);
  leader.kill('SIGSTOP');
  await follower.says(/Lost the leader/);
  leader.kill('SIGCONT');
  await leader.says(/Lost the follower, because this party was paused for [\d.]+ s/);

  await leader.says(/Resuming from step/);
  fs.renameSync(tables.leader.out, `${tables.leader.out}.gone`);
  expectFailure(await leader.exited, 1, /leader was deleted or moved while the job was running/);
  expectFailure(await follower.exited, 1, /its run directory was deleted or moved/);
});
