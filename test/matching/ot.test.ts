import { randomBytes } from 'node:crypto';
import fc from 'fast-check';
import { beforeAll, describe, expect, test } from 'vitest';
import { FedbridgeError } from '../../src/core/errors.js';
import { PackedIds } from '../../src/data/ids/packed-ids.js';
import { MAX_IDS } from '../../src/matching/intersect.js';
import {
  addItems,
  distinctItems,
  emptyBuckets,
  itemsOf,
  sharedBytes,
  sharedWords,
} from '../../src/matching/ot/buckets.js';
import { binsOf, EMPTY, placeItems } from '../../src/matching/ot/cuckoo.js';
import { addPage, chooseBins, findMatches, tagPlaces } from '../../src/matching/ot/ot-worker.js';
import { parametersFor } from '../../src/matching/ot/parameters.js';
import { exchangePair } from '../support/exchange-pair.js';
import { connectPair } from '../support/pair.js';
import { faultProxy } from '../support/proxy.js';
import {
  expectIntersection,
  failureOf,
  ignoreEarlierThreads,
  fuzzPeer,
  plainIntersection,
  range,
  runParty,
  threadCount,
  WITH_OT,
} from './support.js';

beforeAll(ignoreEarlierThreads);

const SMALL = { leaderIds: range(0, 1500), followerIds: range(1000, 1600), ...WITH_OT };

test('the parameters follow from the counts, and suffice at the limit', () => {
  const capacity = { leader: 34_241, follower: 34_241 };
  expect(parametersFor(2 ** 20, 2 ** 20)).toEqual({ bucketCount: 32, capacity, binCount: 45_696 });
  expect(parametersFor(0, 2000)).toEqual({ bucketCount: 1, capacity: { leader: 0, follower: 2000 }, binCount: 5376 });
  const most = parametersFor(MAX_IDS, MAX_IDS);
  expect(most.bucketCount * most.binCount).toBeLessThan(2 ** 31);
  expect(40 + Math.log2(most.bucketCount * most.capacity.leader * most.capacity.follower)).toBeLessThan(96);
});

describe('a bucket', () => {
  const context = randomBytes(32);
  const itemsFor = (ids) => itemsOf(PackedIds.from(ids).page(0), context);

  test('places each item in one of its bins, even in a table that is 88% full', () => {
    const [bins, table] = [binsOf(randomBytes(16 * 5400), 6144), new Int32Array(6144)];
    placeItems(bins, table);
    expect([...table.filter((item) => item !== EMPTY).sort()]).toEqual([...Array(5400).keys()]);
    expect(table.every((item, bin) => item === EMPTY || bins[3 * item + Math.floor(bin / 2048)] === bin)).toBe(true);
  });

  test('fails rather than drop an id, or take one twice', () => {
    expect(() =>
      placeItems(
        Int32Array.from({ length: 12 }, (_, i) => 2 * (i % 3)),
        new Int32Array(6),
      ),
    ).toThrow(/cuckoo/);
    expect(() => addItems(emptyBuckets(2, 4), itemsFor(range(0, 9)), 0)).toThrow(/did not fit/);
    const buckets = emptyBuckets(1, 3);
    addItems(buckets, itemsFor(['a', 'b', 'a']), 0);
    expect(() => distinctItems(buckets, 0)).toThrow(/twice/);
  });

  // The threads' work, in this thread, with seeds dealt out in place of the base OTs.
  const [BINS, CAPACITY] = [384, 100];
  const [secret, seeds] = [randomBytes(60), [randomBytes(7680), randomBytes(7680)]];
  const chosen = seeds[0].map((_, at) => seeds[(secret[at >> 7] >> ((at >> 4) & 7)) & 1][at]);
  function runBucket(...lists) {
    const [leader, follower] = lists.map((ids) => {
      const buckets = emptyBuckets(1, CAPACITY);
      if (ids.length > 0) addPage({ buckets, page: PackedIds.from(ids).page(0), firstRow: 0, context });
      return buckets;
    });
    const [corrections, leaderTags, binTags] = [BINS * 60, CAPACITY * 36, BINS * 12].map(sharedBytes);
    const task = { bucket: 0, slot: { corrections, leaderTags, binTags, table: sharedWords(BINS) } };
    chooseBins({ ...task, buckets: follower, keys: { context, seeds } });
    tagPlaces({ ...task, buckets: leader, keys: { context, seeds: chosen, secret } });
    return { found: findMatches({ ...task, buckets: follower }), leaderRows: leader.rows, leaderTags };
  }

  test('agrees with a plain Set', () => {
    const unit = fc.constantFrom('a', '\0', 'ß', '\u{10000}', 'long'.repeat(8));
    const ids = fc.uniqueArray(fc.string({ unit, maxLength: 3 }), { maxLength: 60, size: 'max' });
    const property = fc.property(ids, ids, (leaderIds, followerIds) => {
      const { found, leaderRows } = runBucket(leaderIds, followerIds);
      const rows = [...found.filter((_, i) => i % 2 === 0)];
      const places = [...found.filter((_, i) => i % 2 === 1)];
      expect(places.map((place) => leaderIds[leaderRows[place]])).toEqual(rows.map((row) => followerIds[row]));
      expect(rows.map((row) => followerIds[row]).sort()).toEqual(plainIntersection(leaderIds, followerIds).sort());
    });
    fc.assert(property, { seed: 1, numRuns: 60, examples: [[[], []]] });
  });

  test('shuffles its padding in among its ids, and gives it tags that look no different', () => {
    const { leaderRows, leaderTags } = runBucket(range(0, 50), []);
    expect([...leaderRows.toSorted()]).toEqual([...Array(50).fill(-1), ...Array(50).keys()]);
    expect([leaderRows.indexOf(-1) < 50, leaderRows.lastIndexOf(-1) >= 50]).toEqual([true, true]);
    expect(new Set(Buffer.from(leaderTags).toString('hex').match(/.{24}/g)).size).toBe(300);
  });
});

describe('intersect by OT extension', () => {
  const odd = range(0, 1100).map((id, i) => ['é', '\u{1F600}', '\uFF5E', 'long'.repeat(i % 50)][i % 4] + id);

  test.each([
    ['an empty list from the leader', [], range(0, 2000)],
    ['an empty list from the follower', range(0, 2000), []],
    ['long and non-ASCII ids', odd, odd.slice(200).toReversed()],
  ])('takes %s', async (_, leaderIds, followerIds) => {
    const { sent } = await expectIntersection(leaderIds, followerIds, WITH_OT);
    expect(sent.map(({ name }) => name)).toContain('ot_offer');
  });

  test('sends the same sizes for equal and for disjoint lists, and nothing twice', async () => {
    const run = async (followerIds) => {
      const sent = [];
      const pair = exchangePair((from, name, { data }) => void sent.push({ from, name, bytes: Buffer.from(data) }));
      await expectIntersection(odd, followerIds, WITH_OT, pair);
      return sent;
    };
    const runs = [await run(odd), await run(range(0, 1100))];
    const sizes = runs.map((sent) => sent.map(({ from, name, bytes }) => `${from} ${name} ${bytes.length}`).sort());
    expect(sizes[0]).toEqual(sizes[1]);
    const secrets = runs.flat().filter(({ name }) => /^ot_|nonce/.test(name));
    const pieces = secrets.flatMap(({ bytes }) => bytes.toString('hex').match(/.{24}/g));
    expect(new Set(pieces).size).toBe(pieces.length);
  });

  test('loses nothing when the connection is cut, with more buckets than are under way at once', async () => {
    const proxy = faultProxy();
    const pair = await connectPair({ proxy, maxBufferedBytes: 2 ** 20 });
    const progress = [];
    const onProgress = (done, total) => {
      if (progress.push(done / total) % 4 === 1) proxy.cutAfter(100_000);
    };
    await expectIntersection(range(0, 270_000), range(269_000, 272_000), { ...WITH_OT, onProgress }, pair);
    expect(pair.leader.state().reconnects).toBeGreaterThan(0);
    expect([progress.length, progress.at(-1)]).toEqual([9, 1]);
  });

  test('leaves short lists to the curve', async () => {
    const { sent } = await expectIntersection(range(0, 9), range(4, 12), WITH_OT);
    expect(sent.map(({ name }) => name)).toContain('psi_points');
  });

  test('ends with the reason of an abort, and stops its threads', async () => {
    const [stop, reason] = [new AbortController(), new FedbridgeError('INTERRUPTED', 'Stopped.')];
    const pair = exchangePair((_, name) => void (name === 'ot_offer' && stop.abort(reason)));
    const options = { ...WITH_OT, signal: stop.signal };
    const runs = ['leader', 'follower'].map((role) => runParty(pair[role], role, odd, options));
    expect((await Promise.allSettled(runs)).map((result) => result.reason)).toEqual([reason, reason]);
    expect(threadCount()).toBe(0);
  });

  test('keeps the marks from the leader if the follower finds too few shared', async () => {
    const pair = exchangePair();
    const error = await failureOf('follower', pair, { ...SMALL, minOverlap: 501 });
    expect([error.message, error.publicReason]).toEqual([
      expect.stringMatching(/^Only 500 ids/),
      expect.stringMatching(/^Too few ids/),
    ]);
    expect(pair.sent.map(({ name }) => name)).not.toContain('psi_shared');
  });

  test('refuses a count past the limit before it starts anything', async () => {
    const pair = exchangePair((from, _, tensor) => void (from === 'follower' && tensor.data.fill(MAX_IDS + 1)));
    expect((await failureOf('leader', pair, SMALL)).message).toMatch(/at most 100,000,000/);
    expect(pair.sent.filter(({ from }) => from === 'leader')).toHaveLength(1);
  });

  test('refuses a mark on padding', async () => {
    // Two buckets of 10 places each hold the leader's 10 ids.
    const pair = exchangePair((_, name, { data }) => void (name === 'psi_shared' && data.set([255, 0b111, 0])));
    const error = await failureOf('leader', pair, { ...WITH_OT, followerIds: range(0, 33_000) });
    expect(error).toMatchObject({ code: 'PROTOCOL_VIOLATION', message: expect.stringMatching(/cannot hold/) });
  });

  test('refuses or survives a damaged message', () => fuzzPeer(6));
});
