// Sums of the leader's numbers over the follower's bins, under encryption.
//
// A query carries two small integers for each row. Numbers that are not whole multiples of one unit, such as weights,
// take several queries: each carries what the rounding of the one before left over.
import { randomBytes } from 'node:crypto';
import * as z from 'zod';
import { largestSafeValue } from '../../crypto/lwe/parameters.js';
import { SumsFollower } from '../../crypto/lwe/sums-follower.js';
import { SumsLeader } from '../../crypto/lwe/sums-leader.js';
import type { SumsOptions } from '../../crypto/lwe/wire.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { defineMessage, hear, tell } from '../../protocol/messages.js';
import type { SharedBudget } from '../../run/hosting.js';
import type { BinnedColumn } from './bins.js';
import { MAX_SCREENED_CLASSES } from './labels.js';

const MAX_VALUE = 2 ** 20;
const DIGITS = 3;
const QUERIES = defineMessage('queries', {
  count: z
    .int()
    .min(1)
    .max((DIGITS * MAX_SCREENED_CLASSES) / 2),
});

export interface SumsSettings extends SumsOptions {
  rowCount: number;
  /** The deviation of the follower's noise, as a share of the largest value. */
  noise: number;
}

/** Resolves to `sums[series][bin]`, over the bins of all the follower's columns end to end. */
export async function askForSums(
  exchange: Exchange,
  series: readonly Float64Array[],
  binCount: number,
  settings: SumsSettings,
): Promise<number[][]> {
  const { rowCount, noise } = settings;
  const maxValue = largestSafeValue(rowCount, MAX_VALUE, noise);
  const largest = series.map((values) => values.reduce((most, value) => Math.max(most, Math.abs(value)), 0) || 1);
  const isWhole = series.every((values) => values.every((value) => value === 0 || value === 1));
  const digits = isWhole ? 1 : DIGITS;
  await tell(exchange, QUERIES, { count: digits * Math.ceil(series.length / 2) });
  const encrypted = await SumsLeader.open(exchange, { rowCount, binCount, maxValue }, settings);
  try {
    const sums = series.map(() => new Array<number>(binCount).fill(0));
    const [pairs, groups] = [new Int32Array(2 * rowCount), new Uint8Array(rowCount)];
    for (let first = 0; first < series.length; first += 2) {
      const left = series.slice(first, first + 2).map((values) => values.slice());
      for (let digit = 0; digit < digits; digit++) {
        const units = left.map((_, side) => largest[first + side] / maxValue / (2 * maxValue) ** digit);
        pairs.fill(0);
        left.forEach((values, side) => {
          for (let row = 0; row < rowCount; row++) {
            pairs[2 * row + side] = Math.max(-maxValue, Math.min(maxValue, Math.round(values[row] / units[side])));
            values[row] -= pairs[2 * row + side] * units[side];
          }
        });
        const [reply] = await encrypted.ask(pairs, groups, [0]);
        units.forEach((unit, side) => {
          for (let bin = 0; bin < binCount; bin++) sums[first + side][bin] += unit * reply[2 * bin + side];
        });
      }
    }
    return sums;
  } finally {
    await encrypted.close();
  }
}

/** The noise is fresh each time. Noise that repeated could be learnt from one screening and taken off the next. */
export async function answerWithSums(
  exchange: Exchange,
  columns: readonly BinnedColumn[],
  settings: SumsSettings,
  budget?: SharedBudget,
): Promise<number> {
  const { rowCount, noise } = settings;
  const deviation = noise * largestSafeValue(rowCount, MAX_VALUE, noise);
  const { count } = await hear(exchange, QUERIES);
  await budget?.admitQueries(count);
  const encrypted = await SumsFollower.open(exchange, columns, rowCount, settings);
  try {
    for (let query = 0; query < count; query++) await encrypted.answer([{ deviation, key: randomBytes(32) }]);
    return count;
  } finally {
    await encrypted.close();
  }
}

/** The same sums over one of the leader's own columns. */
export function plainSums(series: readonly Float64Array[], { bins, binCount }: BinnedColumn): number[][] {
  return series.map((values) => {
    const sums = new Float64Array(binCount);
    for (let row = 0; row < values.length; row++) sums[bins[row]] += values[row];
    return [...sums];
  });
}
