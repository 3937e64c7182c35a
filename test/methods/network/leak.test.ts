import { expect, test } from 'vitest';
import { areaUnderRoc } from '../../../src/metrics/auc.js';
import { Random } from '../../../src/core/random.js';
import { floatTensor } from '../../../src/core/tensor.js';
import { addLabelNoise } from '../../../src/methods/network/privacy/label-protection.js';
import { LeakMeter } from '../../../src/methods/network/privacy/leak.js';

const ROWS = 64;

/** Gradients shaped like those of a logistic loss: (prediction - label) times a direction that varies by row. */
function batches(count, { strength = 0, scale = 1, widths = [5, 11] } = {}) {
  const random = new Random('leak');
  return Array.from({ length: count }, (_, step) => {
    const isPositive = Float32Array.from({ length: ROWS }, () => Number(step % 9 > 0 && random.next() < 0.2));
    const errors = isPositive.map((label) => (random.next() * 0.6 - label) * scale);
    const clean = widths.map((width) => {
      const value = (_, i) => errors[Math.floor(i / width)] * (random.next() - 0.3);
      return floatTensor([ROWS, width], Float32Array.from({ length: ROWS * width }, value));
    });
    const sent = addLabelNoise(clean, { secret: new Uint8Array(32), strength, step, activations: [] });
    return [clean, sent, isPositive];
  });
}

function exactScores(epoch) {
  const rowOf = (tensors, row) =>
    tensors.flatMap(({ shape: [, w], data }) => [...data.subarray(row * w, (row + 1) * w)]);
  const norms = [[], []];
  const cosines = [[], []];
  for (const [clean, sent, isPositive] of epoch) {
    const positives = [...isPositive.keys()].filter((row) => isPositive[row]).map((row) => rowOf(clean, row));
    const direction = positives[0]?.map((_, i) => positives.reduce((sum, row) => sum + row[i], 0) / positives.length);
    isPositive.forEach((label, row) => {
      const values = rowOf(sent, row);
      norms[0].push(Math.hypot(...values));
      norms[1].push(label);
      if (!direction) return;
      const dot = values.reduce((sum, value, i) => sum + value * direction[i], 0);
      cosines[0].push(dot / Math.hypot(...values) / Math.hypot(...direction));
      cosines[1].push(label);
    });
  }
  const [normAuc, directionAuc] = [norms, cosines].map((pair) => 0.5 + Math.abs(areaUnderRoc(...pair) - 0.5));
  return { normAuc, directionAuc };
}

function measure(epoch, meter = new LeakMeter()) {
  for (const batch of epoch) meter.observe(...batch);
  return meter.finishEpoch();
}

test.each([{}, { strength: 1 }, { strength: 25 }, { strength: 1, scale: 1e-25 }, { strength: 1, scale: 1e25 }])(
  'is within 0.0005 of the exact scores with %o',
  (options) => {
    const epoch = batches(40, options);
    const { normAuc, directionAuc } = exactScores(epoch);
    expect(measure(epoch)).toEqual({
      normAuc: expect.closeTo(normAuc, 3),
      directionAuc: expect.closeTo(directionAuc, 3),
    });
  },
);

test('is within 0.005 on rows so wide that a batch is taken in parts', () => {
  const epoch = batches(4, { strength: 100, widths: [700, 1] });
  const { normAuc, directionAuc } = exactScores(epoch);
  expect(measure(epoch)).toEqual({
    normAuc: expect.closeTo(normAuc, 2),
    directionAuc: expect.closeTo(directionAuc, 2),
  });
});

test('counts a backwards ranking as a leak', () => {
  const clean = [floatTensor([2, 1], Float32Array.of(1, -5))];
  const sent = [floatTensor([2, 1], Float32Array.of(-1, 5))];
  expect(measure([[clean, sent, Float32Array.of(1, 0)]])).toEqual({ normAuc: 1, directionAuc: 1 });
});

test('finds nothing in gradients of zero, and has no score without both labels', () => {
  const zeros = [floatTensor([2, 1], new Float32Array(2))];
  expect(measure([[zeros, zeros, Float32Array.of(1, 0)]])).toEqual({ normAuc: 0.5, directionAuc: 0.5 });
  expect(measure([[zeros, zeros, Float32Array.of(0, 0)]])).toBeUndefined();
});

test('starts each epoch afresh', () => {
  const meter = new LeakMeter();
  measure(batches(5), meter);
  expect(meter.finishEpoch()).toBeUndefined();
  expect(measure(batches(5, { strength: 25 }), meter)).toEqual(measure(batches(5, { strength: 25 })));
});

test('rolls back to a state taken in mid-epoch', () => {
  const epoch = batches(20, { strength: 4 });
  const meter = new LeakMeter();
  for (const batch of epoch.slice(0, 8)) meter.observe(...batch);
  const state = meter.state();
  for (const batch of batches(3, { scale: 100 })) meter.observe(...batch);
  meter.restore(state);
  expect(measure(epoch.slice(8), meter)).toEqual(measure(epoch));
});
