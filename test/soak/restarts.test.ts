// Parties that are stopped and started again, as real processes.
import { expect, it } from 'vitest';
import { commandPair, metricsOf, start, until } from '../support/cli.js';
import { merged, writeTables } from '../support/tables.js';
import { endless, statusOf } from '../cli/support.js';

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
