// `launch --host-discovery-script` with hosts that are all this machine. test/servers/ssh.test.ts has real ones.
import fs from 'node:fs';
import path from 'node:path';
import { expect, test } from 'vitest';
import { readStatus } from '../../src/run/control/control-client.js';
import { expectLosses, joinedData, lossesOf, trainAlone } from '../jobs/workers-support.js';
import { ROLES, commandPair, endsOf, expectDone, expectFailure, metricsOf, run, start, until } from '../support/cli.js';
import { discoveryScript, shellScript } from '../support/hosts.js';
import { faultProxy } from '../support/proxy.js';
import { scratch } from '../support/scratch.js';

const FLAGS = { role: 'leader', listen: '127.0.0.1:1', peer: '127.0.0.1:1' };

/** Like ssh, it hands the words after the host to a shell. */
const fakeSsh = () => `'${shellScript('shift; exec sh -c "$*"')}'`;

const launchOn = (script, own, command, flags) =>
  start(['launch', { hostDiscoveryScript: script.path, remoteShell: fakeSsh(), ...own }, '--', command, flags]);

test.each([
  [() => ({ hostDiscoveryScript: shellScript('exit 1') }), /script\.sh failed: it exited with 1/],
  [() => ({ hostDiscoveryScript: shellScript('') }), /lists no slot yet\. Say with --workers/],
  [() => ({ hostDiscoveryScript: shellScript(''), slotsPerHost: 0 }), /--slots-per-host must be/],
  [() => ({ hostDiscoveryScript: shellScript(''), minWorkers: 3, maxWorkers: 2 }), /counts must rise/],
  [() => ({ minWorkers: 1 }), /--min-workers only with --host-discovery-script/],
])('wrong flags are refused: %#', async (own, pattern) => {
  expectFailure(await run(['launch', own(), '--', 'train', FLAGS]), 2, pattern);
});

test('below the minimum nothing starts, and the wait ends by naming what is missing', async () => {
  const script = discoveryScript('127.0.0.2\n127.0.0.3');
  const launcher = launchOn(script, { workers: 3 }, 'train', { ...FLAGS, startTimeout: 9 });
  await launcher.says(/Waiting for hosts for 3 workers/);
  script.lists('127.0.0.2');
  await launcher.says(/no longer listed/);
  script.fails();
  const ending = await launcher.exited;
  expectFailure(ending, 138, /Waited 9 s.*lists 127.0.0.2:1\. Missing: 127.0.0.3 \(no longer listed\).*exited with 1/);
  expect(ending.stderr).not.toMatch(/started on/);
});

test("a worker's wrong input ends the launch with its code, and is not tried again", async () => {
  const ending = await launchOn(discoveryScript('localhost'), {}, 'train', { ...FLAGS, data: 'missing.csv' }).exited;
  expectFailure(ending, 2, /missing\.csv/);
});

test('trees are refused on both sides when one launches several workers', async () => {
  const pair = await commandPair({ ports: 2, method: 'trees' });
  const leader = start(['launch', { workers: 2 }, '--', 'train', pair.flags.leader]);
  const ends = await endsOf({ leader, follower: pair.start('follower') });
  expectFailure(ends.follower, 1, /The leader stopped: --method trees has one worker a party/);
  expect(ends.leader.code).toBe(2);
});

test('a crash of rank 0 cools its host and keeps a fresh run, a failing script changes nothing, and abort ends it', async () => {
  const flags = { ...joinedData([400]), align: 'ordered', epochs: 6, batchSize: 16, checkpointEvery: 5, lr: 0.0005 };
  const proxy = await faultProxy({ rttMs: 200 });
  const out = { leader: scratch(), follower: scratch() };
  const pair = await commandPair({ ...flags, proxy });
  const script = discoveryScript('127.0.0.2');
  const begin = (extra) => ({
    leader: launchOn(script, { hostCooldown: 0.5 }, 'train', { ...pair.flags.leader, out: out.leader, ...extra }),
    follower: pair.start('follower', { out: out.follower }),
  });
  const first = begin({ fresh: true });
  await until(async () => (await readStatus(out.leader).catch(() => {}))?.checkpointStep >= 5);
  script.fails();
  await first.leader.says(/Its last list of hosts stands/);
  process.kill((await readStatus(out.leader)).pid, 'SIGKILL');
  await first.leader.says(/was killed by SIGKILL\. The host cools down for 500 ms[^]*Resuming from step [1-9]/);
  await run(['abort', out.leader]);
  expect(Object.values(await endsOf(first)).map(({ code }) => code)).toEqual([1, 1]);
  expect(metricsOf(out.leader).length).toBeLessThan(150);

  script.lists('127.0.0.3');
  proxy.rttMs = 0;
  expectDone(await endsOf(begin()));
  expectLosses(out.leader, lossesOf((await trainAlone(flags)).leader), 1e-9);
});

test('blocks are scored on discovered hosts as by one worker', async () => {
  const from = await trainAlone({ ...joinedData([200]), align: 'ordered', epochs: 1 });
  const data = joinedData([20, 30, 10, 25]);
  const [expected, actual] = ['one', 'many'].map((name) => path.join(scratch(), `${name}.csv`));
  const scoring = (out) =>
    commandPair({
      command: 'predict',
      ports: 2,
      leader: { ...data.leader, from: from.leader, out },
      follower: { ...data.follower, from: from.follower },
    });
  await (await scoring(expected)).finish();
  const { flags } = await scoring(actual);
  const script = discoveryScript('127.0.0.2\nlocalhost');
  const [leader, follower] = ROLES.map((role) => launchOn(script, {}, 'predict', flags[role]));
  expectDone(await endsOf({ leader, follower }));
  expect(fs.readFileSync(actual, 'utf8')).toBe(fs.readFileSync(expected, 'utf8'));
});
