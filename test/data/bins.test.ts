import fc from 'fast-check';
import { expect, test } from 'vitest';
import { binsOf, CategoryFitter, OrderedFitter } from '../../src/data/features/binning/bins.js';
import { bitsOf, cutCountOf, ruleOf } from '../../src/methods/trees/model/cuts.js';

function fitted(values, maxBins, minRows = 1, vocabularySize = undefined) {
  const limits = { maxBins, minRows };
  const fitter = vocabularySize ? new CategoryFitter(limits, vocabularySize) : new OrderedFitter(limits, values.length);
  fitter.add(Float64Array.from(values));
  const bins = fitter.finish();
  const sizes = Array(bins.binCount).fill(0);
  for (const bin of binsOf(bins, Float64Array.from(values))) sizes[bin]++;
  return { ...bins, sizes };
}

const range = (length, from = 0) => Array.from({ length }, (_, i) => from + i);

test('bins are quantiles, with short edges and one more for missing values', () => {
  expect(fitted([...range(100), NaN], 4)).toMatchObject({ edges: [24.5, 49.5, 74.5], sizes: [25, 25, 25, 25, 1] });
  expect(fitted([1, 1, 20, 20, 3000], 64).edges).toEqual([10, 2000]);
  expect(fitted([NaN, NaN], 64).sizes).toEqual([2]);
});

test('where most of a column is one value, the other bins go to the rest', () => {
  expect(fitted([...Array(920).fill(0), ...range(80, 1)], 5).sizes).toEqual([920, 20, 20, 20, 20]);
  expect(fitted([...range(40), ...Array(920).fill(40), ...range(40, 41)], 5).sizes).toEqual([20, 20, 920, 20, 20]);
});

test('a sample gives even bins, even if the values repeat with a period', () => {
  const { sizes } = fitted(range(200_000).map((row) => (row % 4) + row / 1e6), 16); // prettier-ignore
  expect(sizes.filter((size) => Math.abs(size - 12_500) > 1000)).toEqual([]);
});

test('without missing values in training, a later one goes with the median', () => {
  expect([...binsOf(fitted(range(90), 3), Float64Array.of(NaN, -1e30, 1e30))]).toEqual([1, 0, 2]);
});

test('rare categories share the last bin', () => {
  const positions = [0, 0, 0, 0, 1, 1, 1, 2, 2, 3];
  expect(fitted(positions, 64, 3, 4)).toMatchObject({ sizes: [4, 3, 3], hasRest: true });
  expect(fitted(positions, 2, 1, 4)).toMatchObject({ sizes: [4, 6], hasRest: true });
  expect(fitted(positions, 4, 1, 4)).toMatchObject({ sizes: [4, 3, 2, 1], hasRest: false });
});

test("no bin is empty, and a cut's rule gives every value the bit of its bin", () => {
  const number = fc.oneof(fc.nat(5), fc.float({ noDefaultInfinity: true }), fc.constant(NaN), fc.integer());
  const numbers = fc.array(number, { minLength: 1, maxLength: 60, size: 'max' });
  const positions = fc.array(fc.nat(6), { minLength: 1, maxLength: 60, size: 'max' });
  const cases = fc.oneof(fc.tuple(numbers, numbers), fc.tuple(positions, positions, fc.constant(6)));
  const property = fc.property(cases, fc.integer({ min: 2, max: 12 }), ([values, later, vocabularySize], maxBins) => {
    const bins = fitted(values, maxBins, 2, vocabularySize);
    expect(Math.min(...bins.sizes)).toBeGreaterThan(0);
    expect(bins.binCount).toBeLessThanOrEqual(maxBins + Number(bins.kind === 'ordered'));
    const all = Float64Array.from([...values, ...later]);
    for (const cut of range(cutCountOf(bins))) {
      const { above = -Infinity, atMost = Infinity, isInverted } = ruleOf(0, bins, cut);
      const bits = bitsOf(bins, cut, binsOf(bins, all));
      const byRule = Array.from(all, (value) => Number((value > above && value <= atMost) !== isInverted));
      expect(byRule).toEqual(byRule.map((_, row) => (bits[row >> 3] >> (row & 7)) & 1));
    }
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});
