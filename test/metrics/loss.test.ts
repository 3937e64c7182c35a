import { expect, test } from 'vitest';
import { computeLoss, probabilities } from '../../src/metrics/loss.js';
import { floats, largestGap, noise } from '../onnx/support.js';

const { log, LN2 } = Math;

test.each([
  ['bce', floats([2], [0, log(3)]), [1, 0], {}, (LN2 + log(4)) / 2],
  ['bce', floats([2, 1], [0, log(3)]), [1, 0], { positiveWeight: 3 }, (3 * LN2 + log(4)) / 2],
  ['bce', floats([1], [log(3)]), [1], { flipProbability: 0.2 }, -log(0.75 * 0.8 + 0.25 * 0.2)],
  ['bce', floats([2], [1000, -1000]), [0, 0], {}, 500],
  ['ce', floats([1, 3], [0, LN2, log(5)]), [1], {}, log(4)],
  ['ce', floats([1, 3], [0, LN2, log(5)]), [1], { flipProbability: 0.2 }, -log(0.25 * 0.8 + 0.75 * 0.1)],
  ['ce', floats([1, 2], [1000, -1000]), [1], {}, 2000],
  ['mse', floats([2, 1], [1, 5]), [2, 2], {}, 5],
])('%s has its defined value (%#)', (name, logits, targets, options, expected) => {
  const { loss, gradient } = computeLoss(name, logits, Float32Array.from(targets), options);
  expect(loss).toBeCloseTo(expected, 6);
  expect([gradient.shape, gradient.data.every(Number.isFinite)]).toEqual([logits.shape, true]);
});

test.each([
  ['bce', 1, { positiveWeight: 2.5 }],
  ['bce', 1, { positiveWeight: 2.5, flipProbability: 0.27 }],
  ['ce', 3, {}],
  ['ce', 3, { flipProbability: 0.4 }],
  ['mse', 1, {}],
])('the gradient of %s over %i logits, with %j, agrees with finite differences', (name, width, options) => {
  const logits = noise([4, width], 0, 3);
  const targets = Float32Array.of(0, 1, 1, width - 1);
  const lossAt = (at, by) =>
    computeLoss(name, { ...logits, data: logits.data.with(at, logits.data[at] + by) }, targets, options).loss;
  const slopes = logits.data.map((_, at) => (lossAt(at, 0.01) - lossAt(at, -0.01)) / 0.02);
  expect(largestGap(computeLoss(name, logits, targets, options).gradient.data, slopes)).toBeLessThan(1e-4);
});

test.each(['bce', 'ce', 'mse'])('a NaN logit shows in the %s loss', (name) => {
  const logits = name === 'ce' ? floats([1, 2], [0, NaN]) : floats([1], [NaN]);
  expect(computeLoss(name, logits, Float32Array.of(0)).loss).toBeNaN();
});

test('probabilities', () => {
  expect(largestGap(probabilities('bce', floats([3, 1], [0, log(3), -1000])), [0.5, 0.75, 0])).toBeLessThan(1e-7);
  expect(largestGap(probabilities('ce', floats([2, 2], [0, log(3), 1000, 0])), [0.25, 0.75, 1, 0])).toBeLessThan(1e-7);
});

test('logits and labels that do not fit are refused', () => {
  expect(() => computeLoss('bce', noise([2, 2]), new Float32Array(2))).toThrow('[2] or [2, 1], not [2, 2]');
  expect(() => computeLoss('ce', noise([2, 1]), new Float32Array(2))).toThrow('[2, classes]');
  expect(() => computeLoss('mse', noise([3]), new Float32Array(2))).toThrow('not [3]');
  expect(() => computeLoss('ce', noise([1, 3]), Float32Array.of(3))).toThrow("not one of the model's 3 classes");
});
