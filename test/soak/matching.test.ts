import { beforeAll, test } from 'vitest';
import { countShared } from '../../src/matching/count.js';
import { expectIntersection, fuzzPeer, ignoreEarlierThreads, range, WITH_OT } from '../matching/support.js';

beforeAll(ignoreEarlierThreads);

test('matching by OT extension refuses or survives any damaged message', () => fuzzPeer(80));

test('so does a sampled count', () => fuzzPeer(40, (exchange, options) => countShared(exchange, options, 50)));

test.each([
  ['leader', range(0, 1_100_000), range(1_090_000, 1_130_000)],
  ['follower', range(1_090_000, 1_130_000), range(0, 1_100_000)],
])('a list from the %s that takes two iterations', async (_, leaderIds, followerIds) => {
  await expectIntersection(leaderIds, followerIds, WITH_OT);
});

test('both protocols find the same rows, in several threads', async () => {
  const lists = [range(0, 9000), range(3000, 12_000).toReversed()];
  for (const options of [WITH_OT, {}]) await expectIntersection(...lists, { ...options, threads: 2 });
});
