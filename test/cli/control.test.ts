import fs from 'node:fs';
import { expect, it } from 'vitest';
import { checkpointsOf } from '../jobs/support.js';
import { ROLES, commandPair, endsOf, expectDone, expectFailure, metricsOf, run, start, until } from '../support/cli.js';
import { faultProxy } from '../support/proxy.js';
import { merged, writeTables } from '../support/tables.js';

/** A run that does not end. Its link is slow, so that it leaves the CPU to the commands that control it. */
const endless = () => ({ align: 'ordered', epochs: 1_000_000, proxy: faultProxy({ rttMs: 20 }) });
const statusOf = async ({ out }) => JSON.parse((await run(['status', out, '--json'])).stdout);

function isAlive(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

it('stops at a checkpoint on a signal while the other waits, and at once on a second', async () => {
  const tables = writeTables();
  const pair = await commandPair(merged(tables, endless(), { checkpointEvery: 1e9 }));
  const parties = pair.startBoth();
  await parties.leader.says(/Epoch/);
  for (const [role, survivor, signal, code] of [
    ['leader', 'follower', 'SIGINT', 130],
    ['follower', 'leader', 'SIGTERM', 143],
  ]) {
    parties[role].kill(signal);
    expect(await parties[role].exited).toMatchObject({ code, stderr: expect.stringContaining(`Stopped by ${signal}`) });
    await parties[survivor].says(`Waiting for the ${role} to come back`);
    const step = metricsOf(tables.leader.out).length;
    expect(await statusOf(tables[role])).toMatchObject({ state: 'interrupted' });
    parties[role] = pair.start(role);
    await parties[role].says(`Resuming from step ${step.toLocaleString('en')},`);
    await until(() => metricsOf(tables.leader.out).length > step);
  }
  parties.follower.kill('SIGSTOP');
  parties.leader.kill('SIGINT');
  parties.leader.kill('SIGTERM');
  const { code, stderr } = await parties.leader.exited;
  expect([130, 143]).toContain(code);
  expect(stderr).not.toContain('Stopped by');
});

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

it('is restarted by launch without --fresh, and gets its signals', async () => {
  const tables = writeTables();
  const pair = await commandPair(merged(tables, endless(), { checkpointEvery: 20 }));
  const launcher = start(['launch', '--', 'train', pair.flags.leader, '--fresh']);
  pair.start('follower');
  await until(() => metricsOf(tables.leader.out).length > 60);
  process.kill((await statusOf(tables.leader)).pid, 'SIGKILL');
  await launcher.says(/Resuming from step/);
  const { pid } = await statusOf(tables.leader);
  launcher.kill('SIGTERM');
  expect((await launcher.exited).code).toBe(143);
  expect(isAlive(pid)).toBe(false);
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
