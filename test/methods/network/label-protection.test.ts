import { describe, expect, test } from 'vitest';
import { floatTensor } from '../../../src/core/tensor.js';
import { addLabelNoise, flipLabels, flipProbability } from '../../../src/methods/network/privacy/label-protection.js';

const secret = new Uint8Array(32).fill(1);
const otherSecret = new Uint8Array(32).fill(2);
const mean = (values, of = (value) => value) => values.reduce((sum, value, i) => sum + of(value, i), 0) / values.length;

describe('flipLabels', () => {
  const ids = Array.from({ length: 30_000 }, (_, i) => `id-${i}`);

  test.each([2, 5])('reports the truth e^epsilon times as often as any other of %i classes', (classCount) => {
    const probability = flipProbability(1, classCount);
    expect((1 - probability) / (probability / (classCount - 1))).toBeCloseTo(Math.E, 12);
    const flipped = flipLabels(new Float32Array(ids.length).fill(1), ids, { secret, epsilon: 1, classCount });
    for (let label = 0; label < classCount; label++) {
      const expected = label === 1 ? 1 - probability : probability / (classCount - 1);
      expect(Math.abs(mean(flipped, (value) => value === label) - expected)).toBeLessThan(0.01);
    }
  });

  test('follows from the id and the secret, not from the order', () => {
    const some = ids.slice(0, 300);
    const labels = Float32Array.from(some, (_, i) => i % 3);
    const options = { secret, epsilon: 0.5, classCount: 3 };
    const flipped = flipLabels(labels, some, options);
    expect(flipLabels(labels.toReversed(), some.toReversed(), options).reverse()).toEqual(flipped);
    expect(flipLabels(labels, some, { ...options, secret: otherSecret })).not.toEqual(flipped);
  });

  test('draws afresh for another epsilon', () => {
    const zeros = new Float32Array(1000);
    const [strict, loose] = [1, 2].map((epsilon) => flipLabels(zeros, ids, { secret, epsilon, classCount: 2 }));
    expect(loose.some((label, row) => label === 1 && strict[row] === 0)).toBe(true);
  });

  test('leaves missing labels missing, and flips nothing at a huge epsilon', () => {
    const missing = new Float32Array(50).fill(NaN);
    expect(flipLabels(missing, ids, { secret, epsilon: 0.1, classCount: 2 })).toEqual(missing);
    expect(flipProbability(1000, 2)).toBe(0);
  });
});

describe('addLabelNoise', () => {
  const rows = 8001;
  const gradients = [3, 8].map((width) => floatTensor([rows, width], new Float32Array(rows * width)));
  gradients[0].data[3] = 3; // Row 1 has a squared norm of 25, across both tensors.
  gradients[1].data[8] = 4;
  gradients[1].data[16] = 4.5;
  const options = { secret, strength: 4, step: 7, activations: [floatTensor([1], Float32Array.of(1))] };
  const noiseOf = (changes = {}, clean = gradients) =>
    addLabelNoise(clean, { ...options, ...changes }).flatMap(({ data }, t) =>
      Array.from(data, (value, i) => value - clean[t].data[i]),
    );
  const noise = noiseOf();
  const variance = mean(noise, (value) => value ** 2);

  test("has an expected squared norm of the strength times the batch's largest", () => {
    expect((variance * 11) / (4 * 25)).toBeCloseTo(1, 1);
    expect(addLabelNoise(gradients, options).map(({ shape }) => shape)).toEqual(gradients.map(({ shape }) => shape));
    expect(gradients[0].data[0]).toBe(0);
  });

  test('is Gaussian, and independent from value to value', () => {
    expect(Math.abs(mean(noise)) / Math.sqrt(variance)).toBeLessThan(0.015);
    expect(Math.abs(mean(noise, (value) => value ** 4) / variance ** 2 - 3)).toBeLessThan(0.08);
    expect(Math.abs(mean(noise, (value, i) => value * noise.at(i - 1))) / variance).toBeLessThan(0.015);
  });

  test('repeats for an exact replay', () => expect(noiseOf()).toEqual(noise));

  test.each([
    ['secret', () => noiseOf({ secret: otherSecret })],
    ['step', () => noiseOf({ step: 8 })],
    ['activation', () => noiseOf({ activations: [floatTensor([1], Float32Array.of(2))] })],
    ['gradient', () => noiseOf({}, [{ ...gradients[0], data: gradients[0].data.with(0, 0.1) }, gradients[1]])],
  ])('is unrelated after a change of %s', (_, draw) => {
    expect(Math.abs(mean(draw(), (value, i) => value * noise[i])) / variance).toBeLessThan(0.015);
  });

  test('passes an empty batch', () => {
    const empty = [floatTensor([0, 4], new Float32Array(0))];
    expect(addLabelNoise(empty, options)).toEqual(empty);
  });
});
