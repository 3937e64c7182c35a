import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { FedbridgeError } from '../../src/core/errors.js';
import { deriveSeed, Random } from '../../src/core/random.js';
import { workspace } from '../../src/crypto/lwe/kernels.js';
import { CHUNK_ROWS, largestSafeValue, MAX_BINS, MAX_SUM, PRIMES } from '../../src/crypto/lwe/parameters.js';
import { gaussianPairs } from '../../src/crypto/lwe/samplers.js';
import { SumsFollower } from '../../src/crypto/lwe/sums-follower.js';
import { SumsLeader } from '../../src/crypto/lwe/sums-leader.js';
import { unpack } from '../../src/crypto/lwe/tasks.js';
import { trafficOf } from '../../src/crypto/lwe/wire.js';
import { exchangePair, mangled } from '../support/exchange-pair.js';

const NO_NOISE = { deviation: 0, key: new Uint8Array(32) };

async function connect({ rowCount = 50, binCounts = [3, 2], maxValue = 63, threads = 1, tamper } = {}) {
  const draw = new Random('sums', rowCount);
  const drawn = (Type, length, bound, least = 0) => new Type(length).map(() => least + draw.below(bound));
  const features = binCounts.map((binCount) => ({ binCount, bins: drawn(Uint8Array, rowCount, binCount) }));
  const binCount = binCounts.reduce((sum, count) => sum + count);
  const wire = exchangePair(tamper);
  const [leader, follower] = await Promise.all([
    SumsLeader.open(wire.leader, { rowCount, binCount, maxValue }, { threads }),
    SumsFollower.open(wire.follower, features, rowCount, { threads }),
  ]);
  onTestFinished(() => Promise.all([leader.close(), follower.close()]));
  const rows = {
    pairs: drawn(Int32Array, 2 * rowCount, 2 * maxValue + 1, -maxValue),
    groups: drawn(Uint8Array, rowCount, 3),
  };
  const ask = async (wanted, { pairs, groups } = rows, noise = NO_NOISE) =>
    (await Promise.all([leader.ask(pairs, groups, wanted), follower.answer(wanted.map(() => noise))]))[0];
  const plain = (group, { pairs, groups } = rows) =>
    Int32Array.from(
      features.flatMap(({ binCount, bins }) => {
        const sums = Array(2 * binCount).fill(0);
        pairs.forEach((value, i) => groups[i >> 1] === group && (sums[2 * bins[i >> 1] + (i & 1)] += value));
        return sums;
      }),
    );
  return { ask, plain, leader, sent: wire.sent };
}

test.each([
  { rowCount: 1, binCounts: [1] },
  { rowCount: 4097, binCounts: [256, 2, 17, 1, 5] },
  { rowCount: CHUNK_ROWS + 3, binCounts: [5, 14], threads: 2 },
])('the sums equal plain ones: %j', async (shape) => {
  const { ask, plain } = await connect(shape);
  // The second call runs from one batch of secrets into the next. No row is in group 9.
  for (const wanted of [[1], [...Array(5).fill([0, 1, 2]).flat(), 9, 2]])
    expect(await ask(wanted)).toEqual(wanted.map((group) => plain(group)));
});

test('sums are right up to the limit, and one that could pass it is refused beforehand', async () => {
  const maxValue = MAX_SUM / 50;
  const { ask, leader, sent } = await connect({ binCounts: [1], maxValue });
  const rowsOf = (value) => ({
    pairs: new Int32Array(100).map((_, i) => (i % 2 ? -value : value)),
    groups: new Uint8Array(50),
  });
  expect(await ask([0], rowsOf(maxValue))).toEqual([Int32Array.of(MAX_SUM, -MAX_SUM)]);
  expect(await ask([0], rowsOf(-maxValue))).toEqual([Int32Array.of(-MAX_SUM, MAX_SUM)]);
  const sentBefore = sent.length;
  await expect(leader.ask(rowsOf(maxValue + 1).pairs, new Uint8Array(50), [0])).rejects.toThrow(/could overflow/);
  expect(sent.length).toBe(sentBefore);
  await expect(connect({ maxValue: maxValue + 1 })).rejects.toThrow(/could overflow/);
  await expect(connect({ binCounts: Array(MAX_BINS / 256 + 1).fill(256) })).rejects.toThrow(/limit is 65,536/);
  expect([1e6, 2e6, 6e7].map((rowCount) => largestSafeValue(rowCount, 63, 0.25))).toEqual([63, 33, 1]);
  expect(() => largestSafeValue(MAX_SUM, 63, 0)).toThrow(/could overflow/);
  expect(() => largestSafeValue(100, 63, 1e7)).toThrow(/could overflow/);
});

test("a reply has the follower's noise, which is the same when the query is asked again", async () => {
  const { ask, plain } = await connect();
  const noise = { deviation: 16, key: deriveSeed('noise') };
  const expected = gaussianPairs(noise.key, 5, 16).map((value, i) => value + plain(0)[i]);
  expect([await ask([0], undefined, noise), await ask([0], undefined, noise)]).toEqual([[expected], [expected]]);
});

test('no two queries share a secret, so the difference of two is as random as either', async () => {
  const { ask, sent } = await connect();
  for (const length of [1, 20, 14]) await ask(Array(length).fill(0));
  // Under one secret, two ciphertexts of one vector would differ only by their small errors.
  const starts = sent.flatMap(({ name, tensor }) =>
    name.startsWith('query.') && unpack(tensor.data) ? [[...workspace().values.words.subarray(0, 12)]] : [],
  );
  const isNear = (a, b) => a.every((residue, i) => (residue - b[i] + 100 + PRIMES[i % 4]) % PRIMES[i % 4] <= 200);
  expect(starts).toHaveLength(35);
  expect(starts.filter((start, i) => starts.slice(0, i).some((other) => isNear(start, other)))).toEqual([]);
});

test('the sizes of the messages follow from the numbers of rows and bins alone', async () => {
  const sizesFor = async (wanted, rows) => {
    const { ask, sent } = await connect();
    await ask(wanted, rows);
    return sent.filter(({ name }) => name !== 'nonce').map(({ name, tensor }) => [name, tensor.data.length]);
  };
  const sizes = await sizesFor([0, 1]);
  expect(await sizesFor([7, 8], { pairs: new Int32Array(100), groups: new Uint8Array(50) })).toEqual(sizes);
  const { setUpBytes, queryBytes } = trafficOf(50, 5);
  expect(sizes.reduce((sum, [, size]) => sum + size, 0)).toBe(setUpBytes + 2 * queryBytes);
});

test.each(['hint.0', 'query.0', 'reply.0'])('a residue out of range in %s is refused', async (target) => {
  const tamper = (_, name, tensor) => void (name === target && tensor.data.fill(255, 13, 26));
  await expect(connect({ tamper }).then(({ ask }) => ask([0]))).rejects.toThrow(`"${target}" holds a residue`);
});

test('a mangled message gives sums or a protocol error, and nothing else', async () => {
  const names = fc.constantFrom('nonce', 'hint.0', 'query.0', 'reply.0');
  const property = fc.asyncProperty(names, fc.nat(), async (target, seed) => {
    let isSameForm;
    const tamper = (_, name, tensor) => {
      if (name !== target || isSameForm !== undefined) return tensor;
      const other = mangled(tensor, seed);
      isSameForm = other.dtype === tensor.dtype && `${other.shape}` === `${tensor.shape}`;
      return other;
    };
    const end = await connect({ tamper })
      .then(({ ask }) => ask([0]))
      .catch((error) => error);
    if (Array.isArray(end)) return isSameForm && end[0].length === 10;
    return end instanceof FedbridgeError && end.code === 'PROTOCOL_VIOLATION';
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});
