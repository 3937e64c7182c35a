// Finds the ids that two parties share, and shows neither the other's remaining ids.
//
// The parties exchange the lengths of their lists, and then run one of two protocols with the same result. ot/ is over
// a hundred times faster for each id. ecdh/ starts sooner, is the only one that the first release has, and can reveal
// just the count (count.ts). Lists that were joined beforehand need neither: same-ids.ts checks that they are equal.
import { setMaxListeners } from 'node:events';
import { availableParallelism } from 'node:os';
import { FedbridgeError, publicError } from '../core/errors.js';
import type { Role } from '../core/role.js';
import { flagOf, formatCount } from '../core/text.js';
import type { PackedIds } from '../data/ids/packed-ids.js';
import { sortByIds } from '../data/ids/sort-ids.js';
import type { Exchange } from '../link/bridge/exchange.js';
import { abortable, untilAborted } from '../protocol/abortable.js';
import { receiveCount, sendCount } from '../protocol/bytes.js';
import { intersectByCurve } from './ecdh/psi.js';
import { MAX_CURVE_IDS } from './ecdh/sizes.js';
import { intersectByOt } from './ot/psi.js';
import type { Session, SharedFlags } from './shared/session.js';

/** The name of the faster protocol in the handshake. */
export const OT_FEATURE = 'psi-ot';
/** The longest list of either party. It bounds what a peer can make this process allocate. */
export const MAX_IDS = 100_000_000;
/** With fewer ids in the two lists together, the curve is done before the base OTs would be. Part of the protocol. */
const LEAST_OT_IDS = 2000;

export interface MatchingOptions {
  role: Role;
  /** No two may be equal. */
  ids: PackedIds;
  /** The features that both parties have. */
  features: readonly string[];
  /** Fewer shared ids than this are refused. The follower refuses before the leader learns anything of them. */
  minOverlap?: number;
  /** The most worker threads to use. Default: one for each core. */
  threads?: number;
  /** The total is the length of the two lists together. */
  onProgress?: (done: number, total: number) => void;
  signal?: AbortSignal;
}

export interface Intersection {
  /** Indices into this party's `ids`, in the UTF-8 byte order of the ids, and so in the same order on both sides. */
  rows: Int32Array;
  peerCount: number;
}

export async function intersect(exchange: Exchange, options: MatchingOptions): Promise<Intersection> {
  const hasOt = options.features.includes(OT_FEATURE);
  const session = await startSession(exchange, options, hasOt ? MAX_IDS : MAX_CURVE_IDS);
  const { ids, peerCount, signal } = session;
  const findShared = hasOt && ids.length + peerCount >= LEAST_OT_IDS ? intersectByOt : intersectByCurve;
  const rows = flaggedRows(await findShared(session));
  return { rows: await untilAborted(() => sortByIds(ids, rows, signal), signal), peerCount };
}

/** Exchanges the lengths of the lists, of which neither may pass `maxIds`. */
export async function startSession(
  link: Exchange,
  options: MatchingOptions,
  maxIds: number,
): Promise<Session<PackedIds>> {
  const { role, ids, minOverlap = 0, threads = availableParallelism(), onProgress } = options;
  // Each wait listens to the signal, and Node would warn of more than ten listeners on the caller's.
  const signal = AbortSignal.any(options.signal ? [options.signal] : []);
  setMaxListeners(0, signal);
  const tooMany = (holder: string, count: number): string =>
    `${holder} has ${formatCount(count)} ids, and this way of matching takes at most ${formatCount(maxIds)}.`;
  if (ids.length > maxIds) throw publicError('LIMIT_EXCEEDED', tooMany('The data', ids.length));
  const exchange = abortable(link, signal);
  await exchange.start();
  await sendCount(exchange, 'psi_count', ids.length);
  const peerCount = await receiveCount(exchange, 'psi_count');
  await exchange.commit();
  if (peerCount > maxIds) throw publicError('PROTOCOL_VIOLATION', tooMany('The peer', peerCount));

  const total = ids.length + peerCount;
  const [leaderCount, followerCount] = role === 'leader' ? [ids.length, peerCount] : [peerCount, ids.length];
  function checkOverlap(sharedCount: number): void {
    if (sharedCount >= minOverlap) return;
    const rest =
      `ids are shared (the leader has ${formatCount(leaderCount)}, the follower ${formatCount(followerCount)}), and ` +
      `the ${role}'s ${flagOf('minOverlap')} is ${minOverlap}. Check that both write their ids alike, or lower it.`;
    // The leader is not told how many: with a list of one id, that would say whether the follower holds it.
    throw new FedbridgeError('MISMATCH', `Only ${formatCount(sharedCount)} ${rest}`, {
      publicReason: `Too few ${rest}`,
    });
  }
  const report = (share: number): void => onProgress?.(Math.round(share * total), total);
  return { exchange, role, ids, peerCount, maxThreads: threads, signal, onProgress: report, checkOverlap };
}

function flaggedRows(flags: SharedFlags): Int32Array {
  let count = 0;
  for (let row = 0; row < flags.length; row++) count += flags[row];
  const rows = new Int32Array(count);
  for (let row = 0, at = 0; at < count; row++) if (flags[row]) rows[at++] = row;
  return rows;
}
