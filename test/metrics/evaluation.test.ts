import fs from 'node:fs';
import { describe, expect, it } from 'vitest';
import { Random } from '../../src/core/random.js';
import { evaluate } from '../../src/metrics/evaluation/evaluate.js';
import { scoreReferenceOf, scoreStabilityOf } from '../../src/metrics/evaluation/stability.js';

const expected = JSON.parse(fs.readFileSync(new URL('../fixtures/evaluation/expected.json', import.meta.url), 'utf8'));
const TARGETS = {
  bce: { loss: 'bce', classes: ['good', 'bad'] },
  mse: { loss: 'mse', mean: 500, scale: 100 },
  ce: { loss: 'ce', classes: ['a', 'b', 'c'] },
};
const floats = (values) => values && Float32Array.from(values);
const figuresOf = (task, { logits, labels, weights, alone }) =>
  evaluate(TARGETS[task], {
    logits: floats(logits),
    labels: floats(labels),
    weights: floats(weights),
    alone: floats(alone),
  });

function near(value) {
  if (typeof value === 'number') return expect.closeTo(value, 6);
  if (Array.isArray(value)) return value.map(near);
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, near(inner)]));
}

it.each(Object.keys(TARGETS))("%s gives scikit-learn's figures, with and without weights", (task) => {
  const rows = expected[task];
  expect(figuresOf(task, rows)).toMatchObject(near(rows.plain));
  expect(figuresOf(task, { ...rows, weights: expected.weights })).toMatchObject(near(rows.weighted));
});

it('gives two logits for two classes the figures of their difference', () => {
  const { logits, labels, plain } = expected.bce;
  const rows = { logits: floats(logits.flatMap((logit) => [1, 1 + logit])), labels: floats(labels) };
  const { auc, ks, prAuc, brier } = plain;
  expect(evaluate({ ...TARGETS.bce, loss: 'ce' }, rows)).toMatchObject(near({ auc, ks, prAuc, brier }));
});

it('shares equal scores among their deciles', () => {
  // A fifth of the rows are all positive, and the rest, which tie, are positive one time in four.
  const logits = Array.from({ length: 20 }, (_, row) => (row < 4 ? 2 : -1));
  const { deciles } = figuresOf('bce', { logits, labels: logits.map((_, row) => Number(row < 8)) });
  expect(deciles.map(({ lift }) => lift)).toEqual(near([2.5, 2.5, ...Array(8).fill(0.625)]));
  expect([0, 1, 5, 9].map((at) => deciles[at].gain)).toEqual(near([0.25, 0.5, 0.75, 1]));
  expect(deciles[9].meanScore).toBeCloseTo(1 / (1 + Math.E), 6);
});

it('says why a figure is absent', () => {
  expect(figuresOf('bce', { logits: [1, 2], labels: [NaN, 1], weights: [1, 0] })).toBeUndefined();
  const oneClass = figuresOf('bce', { logits: [1, 2], labels: [1, 1] });
  expect([oneClass.auc, oneClass.accuracy, oneClass.notes]).toEqual([
    undefined,
    1,
    [expect.stringMatching(/one class/)],
  ]);
  const oneRow = figuresOf('bce', { logits: [1, 2, 3], labels: [0, 0, 1] });
  expect([oneRow.auc, oneRow.aucInterval, oneRow.notes]).toEqual([
    1,
    undefined,
    [expect.stringMatching(/no interval/)],
  ]);
  expect(figuresOf('mse', { logits: [1, 2], labels: [1, 1] })).toMatchObject({ r2: undefined, notes: [/no R²/] });
});

it.each(['bce', 'mse'])(
  "the interval of the partner's gain in %s covers the truth 95 times in 100, with weights",
  (task) => {
    const random = new Random('coverage', task);
    const draw = (length) => {
      const [own, partner, noise] = [0, 1, 2].map(() => Array.from({ length }, () => 2 * random.next() - 1));
      const logits = own.map((value, row) => value + partner[row]);
      const labels = logits.map((logit, row) => (task === 'mse' ? logit + noise[row] : Number(logit > 2 * noise[row])));
      return figuresOf(task, { logits, labels, alone: own, weights: own.map(() => 1 + 9 * random.below(2)) }).partner;
    };
    const truth = draw(60_000).difference;
    const covered = Array.from({ length: 300 }, () => draw(250).interval).filter(
      ([low, high]) => low < truth && truth < high,
    );
    expect(covered.length / 300).toBeGreaterThan(0.91);
    expect(covered.length / 300).toBeLessThan(0.985);
  },
);

describe("the score's stability", () => {
  const ramp = (length, from = 0) => floats(Array.from({ length }, (_, row) => from + (row % 100)));
  const reference = scoreReferenceOf(TARGETS.mse, {
    logits: ramp(1000),
    weights: ramp(1000).map((x) => (x < 50 ? 3 : 1)),
  });

  it('is the index over the deciles of training', () => {
    expect(scoreStabilityOf(reference, TARGETS.mse, { logits: ramp(300) }).psi).toBeCloseTo(0, 12);
    const moved = scoreStabilityOf(reference, TARGETS.mse, { logits: ramp(100, 5) });
    expect(moved.psi).toBeCloseTo(-0.05 * Math.log(0.5) + 0.05 * Math.log(1.5), 12);
    // The 95% point of a chi-square with nine degrees of freedom is 16.919.
    expect(moved.chance).toBeCloseTo(16.919 * (1 / 1000 + 1 / 100), 3);
  });

  it('compares weighted rows with weighted training rows', () => {
    const psiWith = (weightOf) =>
      scoreStabilityOf(reference, TARGETS.mse, { logits: ramp(100), weights: ramp(100).map(weightOf) }).psi;
    expect(psiWith((x) => (x < 50 ? 6 : 2))).toBeCloseTo(0, 12);
    expect(psiWith(() => 1)).toBeGreaterThan(0.25);
  });
});
