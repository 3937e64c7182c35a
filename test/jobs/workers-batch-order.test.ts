import fc from 'fast-check';
import { expect, test } from 'vitest';
import { BatchOrder, EPOCH_START } from '../../src/methods/network/steps/batch-order.js';

test('each row is taken once an epoch, however the number of workers changes', () => {
  const rowCounts = fc.array(fc.nat(30), { minLength: 1, maxLength: 8 });
  const teamSizes = fc.array(fc.integer({ min: 1, max: 6 }), { minLength: 1, maxLength: 5 });
  const property = fc.property(
    rowCounts,
    teamSizes,
    fc.integer({ min: 1, max: 20 }),
    fc.boolean(),
    (counts, sizes, batchSize, shuffle) => {
      const blocks = counts.map((trainCount) => ({ trainCount }));
      const taken = counts.map((count) => new Array(count).fill(0));
      for (let cursor = EPOCH_START, turn = 0; ; turn++) {
        const order = new BatchOrder(blocks, { batchSize, seed: 1, shuffle }, 1, sizes[turn % sizes.length]);
        const step = order.stepAt(JSON.parse(JSON.stringify(cursor)));
        if (!step) break;
        for (const { block, offset, rowCount } of step.shares.filter(Boolean)) {
          const rows = order.arrange(block, Int32Array.from(taken[block].keys()));
          for (const row of rows.subarray(offset, offset + rowCount)) taken[block][row]++;
        }
        cursor = step.after;
      }
      expect(taken.flat().filter((times) => times !== 1)).toEqual([]);
    },
  );
  fc.assert(property, { seed: 11, numRuns: 300 });
});
