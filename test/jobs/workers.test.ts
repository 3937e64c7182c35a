import { expect, test } from 'vitest';
import { commandPair, expectFailure, run, until } from '../support/cli.js';
import { faultProxy } from '../support/proxy.js';
import { scratchFile } from '../support/scratch.js';
import { expectLaunchToFollowPyTorch, joinedData, parties } from './workers-support.js';

test('2 launched workers a party follow PyTorch', () => expectLaunchToFollowPyTorch(2));

test('a worker with other data ends the job, and is named', async () => {
  const team = await parties(2, { ...joinedData([40]), align: 'ordered' });
  // The leader's rank 1 hears of the failure only if it has registered by then, which the proxy lets us see.
  let hasRegistered = false;
  const proxy = faultProxy({ onData: (bytes) => (hasRegistered ||= bytes.includes('HTTP/1.1 200')) });
  const clusterTokenFile = scratchFile('t'.repeat(32), 'token');
  team.begin('leader', 0, { clusterTokenFile });
  team.begin('leader', 1, { clusterTokenFile, masterAddr: `127.0.0.1:${await proxy.via(team.masterPorts.leader)}` });
  await until(() => hasRegistered);
  team.begin('follower', 0);
  team.begin('follower', 1, joinedData([41]).follower);
  expectFailure(await team.running.follower[0].exited, 2, /Rank 1 differs from rank 0 in --data/);
  for (const worker of team.running.leader) expect((await worker.exited).code).toBe(1);
});

test.each([
  [{ workerRank: 2 }, /--worker-rank 2/],
  [{ minWorkers: 3 }, /--min-workers/],
  [{ masterAddr: 'elsewhere.invalid:9000' }, /--cluster-token-file/],
])('several workers refuse %j', async (flags, message) => {
  const { flags: pair } = await commandPair({ ports: 2, workers: 2 });
  expectFailure(await run([{ ...pair.leader, ...flags }]), 2, message);
});
