import fc from 'fast-check';
import { beforeAll, describe, expect, test } from 'vitest';
import { FedbridgeError } from '../../src/core/errors.js';
import { MAX_CURVE_IDS } from '../../src/matching/ecdh/sizes.js';
import { exchangePair } from '../support/exchange-pair.js';
import { expectIntersection, failureOf, ignoreEarlierThreads, range, runParty, threadCount } from './support.js';

beforeAll(ignoreEarlierThreads);

describe('intersect by the curve', () => {
  test('spans chunks and threads with lists of unequal length, and reports progress', async () => {
    const progress = [];
    const onProgress = (done, total) => progress.push([done, total]);
    await expectIntersection(range(0, 8300), range(8100, 8500), { threads: 2, onProgress });
    expect(progress.at(-1)).toEqual([8700, 8700]);
    expect(progress.every(([done], i) => i === 0 || done > progress[i - 1][0])).toBe(true);
    expect(threadCount()).toBe(0);
  });

  test('takes a longer list from the follower too', () => expectIntersection(range(4000, 4200), range(0, 4097)));

  test('orders by UTF-8 bytes, and keeps look-alike ids apart', async () => {
    const ids = ['\u{1F600}', '\uFF5E', 'é', 'z', 'Z', '007', '10', '9', 'a\0', 'a'];
    await expectIntersection([...ids, '7'], ['07', ...ids.toReversed()]);
  });

  test('returns an empty result for disjoint and empty lists', async () => {
    await expectIntersection(range(0, 5), range(5, 9));
    await expectIntersection([], range(0, 3));
    await expectIntersection([], []);
  });

  test('agrees with a plain intersection', async () => {
    const ids = fc.uniqueArray(fc.string({ unit: fc.constantFrom('a', 'ß', '\uFFFD', '\u{10000}'), maxLength: 3 }));
    const property = fc.asyncProperty(ids, ids, async (a, b) => void (await expectIntersection(a, b)));
    await fc.assert(property, { seed: 1, numRuns: 4 });
  });

  test('sends no id, and blinds and shuffles afresh in every run', async () => {
    const run = async () => (await expectIntersection(range(0, 200), range(0, 100))).sent;
    const runs = [await run(), await run()];
    const bytes = (sent, name) => Buffer.concat(sent.filter((m) => m.name === name).map((m) => m.tensor.data));
    const points = runs.flatMap((sent) => bytes(sent, 'psi_points').toString('hex').match(/.{64}/g));
    expect(new Set(points).size).toBe(600);
    expect(bytes(runs[0], 'psi_shared')).not.toEqual(bytes(runs[1], 'psi_shared'));
    expect(runs[0].some(({ tensor }) => Buffer.from(tensor.data).includes('customer'))).toBe(false);
  });

  test('ends with the reason of an abort, and stops its threads', async () => {
    const pair = exchangePair();
    const stop = new AbortController();
    const reason = new FedbridgeError('INTERRUPTED', 'Stopped.');
    const options = { signal: stop.signal, onProgress: () => stop.abort(reason) };
    const results = await Promise.allSettled(
      ['leader', 'follower'].map((role) => runParty(pair[role], role, range(0, 20_000), options)),
    );
    expect(results.map((result) => result.reason)).toEqual([reason, reason]);
    expect(threadCount()).toBe(0);
  });
});

describe('minOverlap', () => {
  test('passes an intersection of just that size', () =>
    expectIntersection(range(0, 9), range(4, 12), { minOverlap: 5 }));

  test('stops the leader too, once it has the result', async () => {
    const error = await failureOf('leader', exchangePair(), { minOverlap: 6 });
    expect(error).toMatchObject({
      code: 'MISMATCH',
      message: expect.stringMatching(/Only 5 ids.*leader's --min-overlap/),
    });
  });

  test('refuses before the leader learns which ids are shared, or how many', async () => {
    const errors = [];
    for (const leaderIds of [range(0, 10), range(20, 30)]) {
      const pair = exchangePair();
      errors.push(await failureOf('follower', pair, { leaderIds, minOverlap: 6 }));
      expect(pair.sent.filter(({ from }) => from === 'follower').map(({ name }) => name)).toEqual([
        'psi_count',
        'psi_points',
      ]);
    }
    expect(errors[0]).toMatchObject({
      code: 'MISMATCH',
      message: expect.stringMatching(/Only 5 ids.*--min-overlap is 6/),
    });
    expect(errors[0].publicReason).toMatch(/leader has 10, the follower 10.*--min-overlap is 6/);
    expect(errors[1].publicReason).toBe(errors[0].publicReason);
  });
});

describe('a peer that breaks the protocol', () => {
  const count = (value) => (tensor) => ({ ...tensor, data: Int32Array.of(value) });
  const edit = (change) => (tensor) => void change(tensor.data);
  const shorten = ({ data }) => ({ dtype: 'uint8', shape: [data.length - 1], data: data.subarray(1) });
  const repeatFirst = (size) => edit((data) => data.copyWithin(size, 0, size));

  test.each([
    ['a negative count', 'leader', 'psi_count', count(-1), /count of -1/],
    ['a count past the limit', 'leader', 'psi_count', count(MAX_CURVE_IDS + 1), /at most 20,000,000/],
    ['a count of another dtype', 'follower', 'psi_count', (t) => ({ ...t, dtype: 'float32' }), /float32 \[1\].*int32/],
    ['too few points', 'follower', 'psi_points', shorten, /\[319\].*\[320\]/],
    ['a point off the curve', 'follower', 'psi_points', edit((data) => data.fill(255, 32, 64)), /curve point/],
    ['the identity', 'leader', 'psi_points', edit((data) => data.fill(0, 0, 32)), /curve point/],
    ['a point twice', 'leader', 'psi_points', repeatFirst(32), /twice/],
    ['too few tags', 'leader', 'psi_tags', shorten, /psi_tags/],
    ['a tag twice', 'leader', 'psi_tags', repeatFirst(16), /twice/],
    ['a mark past the list', 'follower', 'psi_shared', edit((data) => data.set([0, 0x80])), /cannot hold/],
  ])('%s', async (_, culprit, name, change, message) => {
    const pair = exchangePair((from, sent, tensor) => (from === culprit && sent === name ? change(tensor) : tensor));
    const error = await failureOf(culprit === 'leader' ? 'follower' : 'leader', pair, { followerIds: range(0, 10) });
    expect(error).toMatchObject({ code: 'PROTOCOL_VIOLATION', message: expect.stringMatching(message) });
  });

  test('more marks than the follower has ids', async () => {
    const pair = exchangePair((_, name, tensor) => void (name === 'psi_shared' && tensor.data.set([0b111, 0])));
    expect(await failureOf('leader', pair, { followerIds: range(0, 2) })).toMatchObject({ code: 'PROTOCOL_VIOLATION' });
  });
});
