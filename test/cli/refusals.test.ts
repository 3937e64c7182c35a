import { once } from 'node:events';
import net from 'node:net';
import { expect, it, onTestFinished } from 'vitest';
import { ROLES, commandPair, expectFailure, run } from '../support/cli.js';
import { customers, merged, writeTables } from '../support/tables.js';

it.each([
  ['no role', { role: undefined }, 2, /Give --role/],
  ['an unknown flag', { epocs: 1 }, 2, /unknown option '--epocs'/],
  ['a value that is no number', { lr: 'fast' }, 2, /--lr.*must be a number/],
  ['an empty token', { token: '' }, 2, /token/],
  ['a missing file', { data: 'nothing.csv' }, 2, /nothing.csv/],
  ['an unknown column', { labelColumn: 'outcome' }, 2, /no column "outcome".*--label-column/],
  ['a peer that never comes', { startTimeout: 0.2 }, 138, /did not come.*--start-timeout/],
])('ends with one message for %s', async (_, flags, code, pattern) => {
  const pair = await commandPair(writeTables());
  const end = await pair.start('leader', flags).exited;
  expectFailure(end, code, pattern);
  expect(end.stdout).toBe('');
});

it('refuses an unknown command', async () => {
  expectFailure(await run(['trian']), 2, /unknown command 'trian'/);
});

it('refuses a busy port', async () => {
  const pair = await commandPair(writeTables());
  const [host, port] = pair.flags.leader.listen.split(':');
  const squatter = net.createServer().listen(port, host);
  onTestFinished(() => void squatter.close());
  await once(squatter, 'listening');
  expectFailure(await pair.start('leader').exited, 2, /in use.*--listen/);
});

it.each([
  ['a wrong token', () => ({ leader: { token: 'one' }, follower: { token: 'two' } }), /token/],
  ['two leaders', () => ({ follower: { ...writeTables().leader, role: 'leader' } }), /leader/],
  ['no ids in common', () => ({ follower: writeTables(customers({ seed: 1 })).follower }), /No ids are shared/],
  ['another schedule', () => ({ follower: { seed: 3 } }), /--seed: the leader has 0, and the follower has 3/],
  ['divergence', () => ({ align: 'ordered', leader: { optimizer: 'sgd', lr: 1e30 } }), /diverged.*--lr/],
])('ends both with 1 for %s', async (_, flags, pattern) => {
  const ends = await (await commandPair(merged(writeTables(), flags()))).run();
  for (const role of ROLES) expectFailure(ends[role], 1, pattern);
});
