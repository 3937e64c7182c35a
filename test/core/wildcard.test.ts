import { expect, test } from 'vitest';
import { wildcardPattern } from '../../src/core/text.js';

test.each([
  ['fc?.*', false, 'fc1.weight', true],
  ['fc1.weight', false, 'fc1_weight', false],
  ['layers[0].**', false, 'layers[0].bias', true],
  ['[a-c].csv', true, 'b.csv', true],
  ['[!a-c].csv', true, 'b.csv', false],
  ['é/(1)+[', true, 'é/(1)+[', true],
])('%s (sets: %s) against %s', (wildcard, hasSets, name, isMatch) => {
  expect(wildcardPattern(wildcard, { hasSets }).test(name)).toBe(isMatch);
});
