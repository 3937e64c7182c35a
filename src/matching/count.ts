// Counts the shared ids, and tells neither party which they are. Only the slow protocol can do that, so long lists are
// sampled first. Both parties keep the ids whose hash under a fresh common key is low, and so keep the same shared ids.
import { randomBytes } from 'node:crypto';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { FedbridgeError } from '../core/errors.js';
import { PAGE_IDS, type PackedIds } from '../data/ids/packed-ids.js';
import type { Exchange } from '../link/bridge/exchange.js';
import { untilAborted } from '../protocol/abortable.js';
import { countByCurve } from './ecdh/psi.js';
import { MAX_CURVE_IDS } from './ecdh/sizes.js';
import { type MatchingOptions, MAX_IDS, startSession } from './intersect.js';
import { itemsOf } from './ot/buckets.js';
import { loadBound } from './ot/parameters.js';
import { agreeOnContext, type Session } from './shared/session.js';

/** The mean size of the longer list's sample. A list of up to this many is counted exactly. */
export const SAMPLE_IDS = 50_000;
const Z_95 = 1.959964;

export interface SharedCount {
  peerCount: number;
  shared: number;
  /** If `shared` is an estimate, the range that holds the true count 95 times in 100. */
  interval?: [least: number, most: number];
}

/** Both parties must give the same `sampleIds`. With Infinity, the count is always exact. */
export async function countShared(
  exchange: Exchange,
  options: MatchingOptions,
  sampleIds: number,
): Promise<SharedCount> {
  const session = await startSession(exchange, options, sampleIds === Infinity ? MAX_CURVE_IDS : MAX_IDS);
  const { ids, peerCount } = session;
  const rate = sampleIds / Math.max(ids.length, peerCount);
  if (rate >= 1) return { peerCount, shared: await countByCurve(session) };

  const estimateFrom = (count: number): Estimate => estimate(count, rate, Math.min(ids.length, peerCount));
  const count = await countByCurve({
    ...session,
    ids: await paddedSample(session, rate),
    peerCount: loadBound(peerCount, rate),
    checkOverlap: (sampled) => session.checkOverlap(estimateFrom(sampled).shared),
  });
  return { peerCount, ...estimateFrom(count) };
}

/** The sample is padded with random ids to a length that follows from the counts. Its true size would test a guess. */
async function paddedSample(session: Session<PackedIds>, rate: number): Promise<string[]> {
  const { ids } = session;
  const context = await agreeOnContext(session);
  const sample: string[] = [];
  for (let page = 0; page < ids.pages.length; page++) {
    const items = itemsOf(ids.page(page), context);
    for (let i = 0; i < items.length / 4; i++) {
      if (items[4 * i] >>> 0 < rate * 2 ** 32) sample.push(ids.at(page * PAGE_IDS + i));
    }
    await untilAborted(yieldToEventLoop, session.signal);
  }
  const length = loadBound(ids.length, rate);
  if (sample.length > length)
    throw new FedbridgeError('INTERNAL', 'The sample is too large, by a rare chance. Run it again.');
  while (sample.length < length) sample.push(randomBytes(16).toString('hex'));
  return sample;
}

type Estimate = Required<Omit<SharedCount, 'peerCount'>>;

/**
 * Each shared id is in the sample with the chance `rate`, so their `count` there is binomial. The interval holds the
 * totals that put it within 1.96 deviations of its mean, with half an id to spare since counts are whole.
 */
export function estimate(count: number, rate: number, maxShared: number): Estimate {
  const spread = Z_95 * Math.sqrt(1 - rate);
  const totalFor = (seen: number, sign: number): number =>
    (Math.sqrt(seen + spread ** 2 / 4) + (sign * spread) / 2) ** 2 / rate;
  const possible = (total: number): number => Math.min(maxShared, Math.max(count, total));
  return {
    shared: possible(Math.round(count / rate)),
    interval: [
      possible(Math.floor(totalFor(Math.max(0, count - 0.5), -1))),
      possible(Math.ceil(totalFor(count + 0.5, 1))),
    ],
  };
}
