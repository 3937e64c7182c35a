import { beforeAll, expect, test, vi } from 'vitest';
import { Random } from '../../src/core/random.js';
import { countShared, estimate } from '../../src/matching/count.js';
import { CurvePool } from '../../src/matching/ecdh/curve-pool.js';
import { exchangePair } from '../support/exchange-pair.js';
import { failureOf, ignoreEarlierThreads, range, runParty } from './support.js';

beforeAll(ignoreEarlierThreads);

const counting = (sampleIds) => (exchange, options) => countShared(exchange, options, sampleIds);
const count = (leaderIds, followerIds, sampleIds, pair = exchangePair()) =>
  Promise.all([
    runParty(pair.leader, 'leader', leaderIds, {}, counting(sampleIds)),
    runParty(pair.follower, 'follower', followerIds, {}, counting(sampleIds)),
  ]);

test('short lists are counted exactly, and no marks are sent', async () => {
  const pair = exchangePair();
  expect(await count(range(0, 30), range(18, 60), 42, pair)).toEqual([
    { peerCount: 42, shared: 12 },
    { peerCount: 30, shared: 12 },
  ]);
  expect(pair.sent.map(({ name }) => name)).not.toContain('psi_shared');
});

test("the leader returns the follower's tags in another order than it made them", async () => {
  const tag = vi.spyOn(CurvePool.prototype, 'tag');
  const pair = exchangePair();
  await count([], range(0, 40), 100, pair);
  const split = (tags) => Buffer.concat(tags).toString('hex').match(/.{32}/g);
  const made = split(await Promise.all(tag.mock.results.map(({ value }) => value)));
  const returned = split(pair.sent.filter(({ name }) => name === 'psi_tags').map(({ tensor }) => tensor.data));
  expect(returned).not.toEqual(made);
  expect(returned.sort()).toEqual(made.sort());
});

test('long lists are sampled, in messages whose sizes do not depend on the ids', async () => {
  const sizes = [];
  for (const [first, shared] of [
    [0, 20_000],
    [20_000, 0],
  ]) {
    const pair = exchangePair();
    const [leader, follower] = await count(range(0, 20_000), range(first, first + 20_000), 100, pair);
    expect(leader).toEqual(follower);
    // Five deviations.
    expect(Math.abs(leader.shared - shared)).toBeLessThanOrEqual(shared / 2);
    expect(leader.interval[0] <= leader.shared && leader.shared <= leader.interval[1]).toBe(true);
    sizes.push(pair.sent.map(({ from, name, tensor }) => `${from} ${name} ${tensor.shape}`).sort());
  }
  expect(sizes[0]).toEqual(sizes[1]);
});

test.each([
  [3, 0.01],
  [300, 0.01],
  [2000, 0.05],
  [500, 0.9],
])('the interval holds a true count of %i, sampled at %f, 95 times in 100', (shared, rate) => {
  const random = new Random('interval');
  let held = 0;
  for (let trial = 0; trial < 1000; trial++) {
    let sampled = 0;
    for (let id = 0; id < shared; id++) sampled += Number(random.next() < rate);
    const [least, most] = estimate(sampled, rate, 1e6).interval;
    held += Number(least <= shared && shared <= most);
  }
  expect(held).toBeGreaterThanOrEqual(940);
  if (shared * rate > 50) expect(held).toBeLessThan(985);
});

test('the follower refuses too few before the leader hears the count, and the leader refuses too many', async () => {
  const pair = exchangePair();
  expect((await failureOf('follower', pair, { run: counting(100), minOverlap: 6 })).code).toBe('MISMATCH');
  expect(pair.sent.map(({ name }) => name)).not.toContain('psi_shared_count');
  const lying = exchangePair((_, name, { data }) => void (name === 'psi_shared_count' && data.fill(11)));
  expect((await failureOf('leader', lying, { run: counting(100) })).code).toBe('PROTOCOL_VIOLATION');
});
