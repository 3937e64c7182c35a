export const isQuick = process.argv.includes('--quick');

export function quantile(values, fraction) {
  const sorted = values.toSorted((a, b) => a - b);
  return sorted[Math.min(sorted.length - 1, Math.floor(sorted.length * fraction))];
}

export const median = (values) => quantile(values, 0.5);

/**
 * Calls `measure(variant, round)` for every variant in each round, and resolves to the lists of results by variant.
 * The order rotates, so that a machine whose speed drifts favours none of them.
 */
export async function interleave(variants, { rounds, warmUpRounds = 0 }, measure) {
  const results = Object.fromEntries(variants.map((variant) => [variant, []]));
  for (let round = 0; round < warmUpRounds + rounds; round++) {
    for (let turn = 0; turn < variants.length; turn++) {
      const variant = variants[(round + turn) % variants.length];
      const result = await measure(variant, round);
      if (round >= warmUpRounds) results[variant].push(result);
    }
  }
  return results;
}
