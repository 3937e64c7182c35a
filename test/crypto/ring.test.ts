// The ring's kernels against plain arithmetic, and the samplers' distributions. Sums come out right with no error at
// all, so only the second half of this file can notice that the encryption has become weak.
import { describe, expect, test } from 'vitest';
import { deriveSeed, Random } from '../../src/core/random.js';
import { workspace } from '../../src/crypto/lwe/kernels.js';
import { DEGREE, PACKED_POLYNOMIAL_BYTES, PRIMES } from '../../src/crypto/lwe/parameters.js';
import { freshSecrets, gaussianPairs, publicPolynomials } from '../../src/crypto/lwe/samplers.js';
import { divideByDelta, encryptChunk, makeHints, unpack } from '../../src/crypto/lwe/tasks.js';

const { kernels, polynomial, factors, values, packed, random, bins } = workspace();
const WORDS = 4 * DEGREE;
const mod = (value, word) => ((value % PRIMES[word % 4]) + PRIMES[word % 4]) % PRIMES[word % 4];
const reduced = (words) => words.slice(0, WORDS).map(mod);
const lifted = (integers) => new Uint32Array(WORDS).map((_, word) => mod(integers[word >> 2], word));
const uniform = (seed) => publicPolynomials(deriveSeed(seed), 1).slice();
const secretOf = (batch, index) =>
  Array.from({ length: DEGREE }, (_, i) => (Math.floor(batch[(index >> 2) * DEGREE + i] / 3 ** (index % 4)) % 3) - 1);

function transformed(coefficients) {
  polynomial.words.set(coefficients);
  kernels.transform(polynomial.at);
  return reduced(polynomial.words);
}

/** The product of two transformed polynomials, as coefficients. */
function product(a, b, isConjugated = false) {
  polynomial.words.set(a);
  kernels.toFactors(factors.at, polynomial.at, isConjugated);
  polynomial.words.set(b);
  values.words.fill(0);
  kernels.multiplyAdd(values.at, polynomial.at, factors.at, DEGREE);
  kernels.untransform(values.at);
  return reduced(values.words);
}

/** One residue of a product modulo X^4096 + 1. Each factor is split in two, so that every step is exact in a double. */
function schoolbook(a, b, word) {
  const [k, lane] = [word >> 2, word & 3];
  let [low, high] = [0, 0];
  for (let i = 0; i < DEGREE; i++) {
    const x = i <= k ? a[4 * i + lane] : -a[4 * i + lane];
    const y = b[4 * ((k - i) & (DEGREE - 1)) + lane];
    low += x * (y & 0x3fff);
    high += x * (y >> 14);
  }
  return mod(mod(high, word) * 0x4000 + mod(low, word), word);
}

/** a - b as small integers, which must be the same in all four residues. */
function smallDifference(a, b) {
  const centred = (word) => mod(a[word] - b[word] + 1000, word) - 1000;
  const integers = Array.from({ length: DEGREE }, (_, i) => centred(4 * i));
  expect(a.findIndex((_, word) => centred(word) !== integers[word >> 2])).toBe(-1);
  return integers;
}

/** Pearson's statistic over its degrees of freedom. A sound sampler gives about 1. */
function misfit(samples, chances) {
  const counts = new Map();
  for (const sample of samples) counts.set(sample, (counts.get(sample) ?? 0) + 1);
  const cells = [...chances].map(([value, chance]) => [counts.get(value) ?? 0, chance * samples.length]);
  const large = cells.filter(([, expected]) => expected >= 20);
  return large.reduce((sum, [count, expected]) => sum + (count - expected) ** 2 / expected, 0) / large.length;
}

const meanOf = (numbers) => numbers.reduce((sum, value) => sum + value, 0) / numbers.length;
const correlationOf = (a, b) => meanOf(a.map((x, i) => x * b[i])) / meanOf(a.map((x) => x * x));
const choose = (n, k) => (k === 0 ? 1 : (choose(n - 1, k - 1) * n) / k);
const BINOMIAL = new Map(Array.from({ length: 43 }, (_, ones) => [ones - 21, choose(42, ones) / 2 ** 42]));

describe('the ring', () => {
  test('multiplies as the schoolbook does, also at the largest residues', () => {
    const [a, b] = [uniform('a'), uniform('b')];
    // A fault in the transform spreads over the whole product, so every seventh residue is enough.
    const everySeventh = (words) => words.filter((_, word) => word % 7 === 0);
    const expected = everySeventh(a.map((_, word) => word)).map((word) => schoolbook(a, b, word));
    expect(everySeventh(product(transformed(a), transformed(b)))).toEqual(expected);
    const largest = lifted(Array(DEGREE).fill(-1));
    const square = lifted(Array.from({ length: DEGREE }, (_, k) => 2 * (k + 1) - DEGREE));
    expect(product(transformed(largest), transformed(largest))).toEqual(square);
  });

  test('reads a transform backwards for a(1/X)', () => {
    const [a, b] = [uniform('a'), transformed(uniform('b'))];
    const conjugate = a.map((residue, word) => (word < 4 ? residue : mod(-a[WORDS - (word & ~3) + (word & 3)], word)));
    expect(product(transformed(a), b, true)).toEqual(product(transformed(conjugate), b));
  });

  test.each([1, 2, 64])("transforms a bin's rows by its shortcut, when there are %i bins", (binCount) => {
    const [rowCount, draw] = [DEGREE - 5, new Random(binCount)];
    const ofRow = Uint8Array.from({ length: DEGREE }, () => draw.below(binCount));
    const members = lifted(Array.from(ofRow, (bin, row) => Number(bin === 0 && row < rowCount)));
    const expected = product(uniform('a'), transformed(members));
    values.words.fill(0);
    bins.bytes.set(ofRow);
    kernels.multiplyAddBin(values.at, bins.at, rowCount, 0, factors.at);
    kernels.untransform(values.at);
    expect(reduced(values.words)).toEqual(expected);
  });

  test('packs a coefficient by moving it 2 at most, as often up as down', () => {
    const coefficients = uniform('packed');
    coefficients.set([0, 0, 0, 2, ...PRIMES.map((prime) => prime - 1), PRIMES[0] - 1, 0, 0, 3]);
    polynomial.words.set(coefficients);
    kernels.pack(packed.at, polynomial.at, DEGREE);
    expect(unpack(packed.bytes.slice(0, PACKED_POLYNOMIAL_BYTES))).toBe(true);
    const moves = smallDifference(values.words.slice(0, WORDS), coefficients);
    expect(new Set(moves)).toEqual(new Set([-2, -1, 0, 1, 2]));
    expect(Math.abs(meanOf(moves))).toBeLessThan(0.06);
  });

  test.each([
    [0, 50n, 1n],
    [1, 77n, 1n],
    [2, 24n, 1n],
    [3, 0n, 4n],
  ])('unpacks residue %i up to its prime, and no further', (lane, shift, step) => {
    const bytesOf = (field) =>
      Uint8Array.from({ length: 13 }, (_, i) => Number(((field << shift) >> BigInt(8 * i)) & 255n));
    const largest = BigInt(PRIMES[lane] - 1) / step;
    expect([unpack(bytesOf(largest)), values.words[lane]]).toEqual([true, PRIMES[lane] - 1]);
    expect(unpack(bytesOf(largest + 1n))).toBe(false);
  });

  test('divides by Δ as whole numbers do', () => {
    const primes = PRIMES.map(BigInt);
    const [q, delta] = [primes.reduce((a, b) => a * b), primes[2] * primes[3]];
    const numbers = [0n, delta - 1n, delta, q - 1n, ...Array.from({ length: 200 }, (_, i) => 7n ** BigInt(40 + i) % q)];
    const residues = (all, moduli) => Uint32Array.from(all.flatMap((x) => moduli.map((p) => Number(x % p))));
    const quotients = numbers.map((x) => x / delta);
    expect(divideByDelta(residues(numbers, primes))).toEqual(residues(quotients, primes.slice(0, 2)));
  });
});

// These draw on the system's generator, so their bounds are set for a false alarm less than once in a billion runs.
describe('the samplers', () => {
  test('secrets are uniform on -1, 0 and 1, independent of each other, and the same in every residue', () => {
    const batch = freshSecrets(8);
    expect(Math.max(...new Set(batch))).toBe(80);
    expect(misfit(batch, new Map(Array.from({ length: 81 }, (_, byte) => [byte, 1 / 81])))).toBeLessThan(2.3);
    expect(Math.abs(correlationOf(secretOf(batch, 0), secretOf(batch, 4)))).toBeLessThan(0.11);
    expect(freshSecrets(1)).not.toEqual(freshSecrets(1));
    bins.bytes.set(batch.subarray(0, DEGREE));
    kernels.loadSecret(polynomial.at, bins.at, 9);
    expect(reduced(polynomial.words)).toEqual(lifted(secretOf(batch, 2)));
  });

  test('errors are centred binomial, of 21 bits less 21 bits', () => {
    const draw = new Random('errors');
    const errors = Array.from({ length: 20 }, () => {
      random.bytes.set(random.bytes.map(() => draw.below(256)));
      polynomial.words.fill(0);
      kernels.addErrors(polynomial.at, random.at);
      return smallDifference(reduced(polynomial.words), new Uint32Array(WORDS));
    }).flat();
    expect(misfit(errors, BINOMIAL)).toBeLessThan(2);
    expect(Math.abs(correlationOf(errors.slice(1), errors))).toBeLessThan(0.015);
  });

  test('public polynomials are uniform, and follow from their seed', () => {
    const residues = publicPolynomials(deriveSeed('uniform'), 4);
    const slices = Array.from(residues, (residue, word) => Math.floor((64 * residue) / PRIMES[word % 4]));
    expect(Math.max(...new Set(slices))).toBe(63);
    expect(misfit(slices, new Map(Array.from({ length: 64 }, (_, slice) => [slice, 1 / 64])))).toBeLessThan(1.6);
    expect(uniform('one')).toEqual(uniform('one'));
    expect(uniform('one')).not.toEqual(uniform('other'));
  });

  test("the follower's noise is rounded Gaussian, and follows from its key", () => {
    const noise = [...gaussianPairs(deriveSeed('noise'), 40_000, 15.75)];
    const density = (x) => Math.exp(-((x / 15.75) ** 2) / 2) / (15.75 * Math.sqrt(2 * Math.PI));
    expect(misfit(noise, new Map(Array.from({ length: 201 }, (_, i) => [i - 100, density(i - 100)])))).toBeLessThan(
      1.5,
    );
    expect(Math.abs(correlationOf(noise.slice(1), noise))).toBeLessThan(0.015);
    expect([...gaussianPairs(deriveSeed('noise'), 5, 15.75)]).toEqual(noise.slice(0, 10));
  });

  /** Packing adds a variance of 1.5 to the binomial's 10.5. */
  function expectFreshErrors(all) {
    for (const errors of all) expect(Math.abs(meanOf(errors.map((error) => error ** 2)) - 12)).toBeLessThan(1.8);
    for (const [i, errors] of all.entries())
      for (const other of all.slice(0, i)) expect(Math.abs(correlationOf(errors, other))).toBeLessThan(0.11);
  }

  test('every polynomial of a query is a s plus a fresh error', () => {
    const [publics, batch] = [publicPolynomials(deriveSeed('query'), 3), freshSecrets(1)];
    const rows = { pairs: new Int32Array(4 * DEGREE), groups: new Uint8Array(2 * DEGREE), group: 0, firstRow: 0 };
    const errors = [0, 1].flatMap(() => {
      unpack(encryptChunk({ publics, batch, secret: 13, ...rows }));
      const ciphertext = values.words.slice(0, 3 * WORDS);
      const part = (words, k) => words.subarray(k * WORDS, (k + 1) * WORDS);
      const secret = transformed(lifted(secretOf(batch, 13)));
      return [0, 1, 2].map((k) => smallDifference(part(ciphertext, k), product(part(publics, k), secret)));
    });
    expectFreshErrors(errors);
  });

  test("every hint hides its bin's rows behind a secret and an error of its own", () => {
    const [publics, secrets] = [publicPolynomials(deriveSeed('hint'), 2), freshSecrets(2)];
    const matrix = { rowCount: DEGREE, binCounts: [3], bins: new Uint8Array(DEGREE).map((_, row) => row % 3) };
    const columns = [0, 1, 2].map((bin) => ({ feature: 0, bin }));
    unpack(makeHints({ matrix, publics, secrets, firstColumn: 16, columns }));
    const hints = values.words.slice(0, 3 * WORDS);
    const errors = columns.map(({ bin }) => {
      const mask = product(publics.subarray(0, WORDS), transformed(lifted(secretOf(secrets, 16 + bin))), true);
      const members = lifted(Array.from(matrix.bins, (own) => Number(own === bin)));
      const rows = product(publics.subarray(WORDS), transformed(members), true);
      const hint = hints.subarray(bin * WORDS, (bin + 1) * WORDS);
      return smallDifference(
        hint,
        mask.map((residue, word) => residue + rows[word]),
      );
    });
    expectFreshErrors(errors);
  });
});
