// What the leader of trees can recover of the follower's bins: from the bits of its cuts, and from the histograms.
import { deriveSeed, Random } from '../dist/core/random.js';
import { gaussianPairs } from '../dist/crypto/lwe/samplers.js';
import { trainPair } from './support/commands.js';
import { bankData } from './support/datasets.js';
import { binnedRows, MAX_VALUE, simulate } from './support/simulated-trees.js';

const [BINS, ITERATIONS] = [32, 40];
const CASES = [4, 40, 100].flatMap((rounds) => [0.25, 0].map((noise) => ({ rounds, noise }))).slice(0, -1);

/** to[at...] += factor * from[start...], for one value of each bin. */
function addScaled(to, at, factor, from, start) {
  for (let bin = 0; bin < BINS; bin++) to[at + bin] += factor * from[start + bin];
}

/** The Cholesky factor of A Aᵀ + ridge, where each equation is a row of A. */
function factorize(equations, rowCount, ridge) {
  const [lower, dense] = [[], new Float64Array(rowCount)];
  equations.forEach(({ rows, values }, i) => {
    dense.fill(0);
    rows.forEach((row, at) => (dense[row] = values[at]));
    const own = (lower[i] = new Float64Array(i + 1));
    for (let j = 0; j <= i; j++) {
      const [other, earlier] = [equations[j], lower[j]];
      let sum = 0;
      for (let at = 0; at < other.rows.length; at++) sum += dense[other.rows[at]] * other.values[at];
      for (let k = 0; k < j; k++) sum -= own[k] * earlier[k];
      own[j] = j < i ? sum / earlier[j] : Math.sqrt(sum + ridge);
    }
  });
  return lower;
}

/** Moves the guess towards the nearest one that fits the equations. */
function fitEquations(guess, equations, lower) {
  const misses = new Float64Array(equations.length * BINS);
  const divide = (i) => addScaled(misses, i * BINS, 1 / lower[i][i] - 1, misses, i * BINS);
  equations.forEach(({ rows, values, sums }, i) => {
    misses.set(sums, i * BINS);
    for (let at = 0; at < rows.length; at++) addScaled(misses, i * BINS, -values[at], guess, rows[at] * BINS);
    for (let j = 0; j < i; j++) addScaled(misses, i * BINS, -lower[i][j], misses, j * BINS);
    divide(i);
  });
  for (let i = equations.length - 1; i >= 0; i--) {
    const { rows, values } = equations[i];
    divide(i);
    for (let j = 0; j < i; j++) addScaled(misses, j * BINS, -lower[i][j], misses, i * BINS);
    for (let at = 0; at < rows.length; at++) addScaled(guess, rows[at] * BINS, values[at], misses, i * BINS);
  }
}

/** The nearest shares that are not negative and add up to 1. */
function asShares(values) {
  let [sum, shift] = [0, -Infinity];
  for (const [at, value] of values.toSorted().reverse().entries())
    shift = Math.max(shift, ((sum += value) - 1) / (at + 1));
  return values.map((value) => Math.max(0, value - shift));
}

/** Least squares in which each row is spread over the bins (ADMM). Returns the share of rows whose likeliest bin is right. */
function recoveredShare(queries, bins, deviation) {
  const equations = queries.flatMap(({ rows, values: pair }, query) =>
    pair.map((values, part) => {
      const sums = Float64Array.from(gaussianPairs(deriveSeed('noise', query, part), BINS / 2, deviation));
      rows.forEach((row, at) => (sums[bins[row]] += values[at]));
      return { rows, values, sums };
    }),
  );
  const useful = equations.filter(({ rows }) => rows.length > 0);
  const lower = factorize(useful, bins.length, 0.1 + BINS * deviation ** 2);
  const [shares, debts] = [new Float64Array(bins.length * BINS).fill(1 / BINS), new Float64Array(bins.length * BINS)];
  for (let iteration = 0; iteration < ITERATIONS; iteration++) {
    const guess = shares.map((share, at) => share - debts[at]);
    fitEquations(guess, useful, lower);
    guess.forEach((value, at) => (debts[at] += value));
    for (let at = 0; at < shares.length; at += BINS) shares.set(asShares(debts.subarray(at, at + BINS)), at);
    shares.forEach((share, at) => (debts[at] -= share));
  }
  const isRight = (bin, row) => shares[row * BINS + bin] === Math.max(...shares.subarray(row * BINS, (row + 1) * BINS));
  return bins.filter(isRight).length / bins.length;
}

export async function run() {
  const { files } = bankData();
  const percent = (share) => `${(100 * share).toFixed(0)}%`;
  const { leader, follower } = await trainPair(files, ['--method', 'trees'], { leaderFlags: ['--align', 'ordered'] });
  const { queries, columns } = follower.summary.disclosure;
  console.log(
    `A default run: validation AUC ${leader.summary.valid.auc.toFixed(3)}, ${leader.summary.steps} rounds, ${queries} queries.`,
  );
  for (const { column, bins, cuts, share } of columns)
    console.log(`  ${column}: ${cuts} cuts of ${bins} bins, ${percent(share)}`);

  const data = await binnedRows(files, 0);
  const random = new Random('a column that no tree uses');
  const bins = Uint8Array.from(data.labels, () => random.below(BINS));
  console.log(`Rows recovered of a column of ${BINS} even bins that no tree cuts. A guess gets ${percent(1 / BINS)}.`);
  for (const { rounds, noise } of CASES) {
    const seen = await simulate(data, rounds, noise);
    console.log(
      `  ${rounds} rounds, noise ${noise}: ${percent(recoveredShare(seen.queries, bins, noise * MAX_VALUE))}`,
    );
  }
}
