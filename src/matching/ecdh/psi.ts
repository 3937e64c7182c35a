// Private set intersection by Diffie-Hellman on ristretto255, for parties that follow the protocol.
//
//   1. The parties exchange the lengths of their lists.
//   2. Each shuffles its ids, hashes them to the curve, multiplies by a fresh secret key, and sends the points.
//   3. Each multiplies the other's points by its key too, and hashes them to tags. Equal ids now have equal tags.
//   4. Only the leader returns its tags, so the follower alone can compare, and may still refuse.
//   5. The follower marks which places in the leader's shuffled list are shared.
//
// That is one multiplication per party for each id of either list. Steps 2 to 4 run a chunk at a time.
import { randomInt } from 'node:crypto';
import { availableParallelism } from 'node:os';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { Exchange } from '../../link/bridge/exchange.js';
import { FedbridgeError, publicError } from '../../core/errors.js';
import type { Role } from '../../core/role.js';
import { flagOf, formatCount } from '../../core/text.js';
import { abortable, untilAborted } from '../../protocol/abortable.js';
import { CurvePool } from './curve-pool.js';
import { receiveBytes, receiveCount, sendBytes, sendCount } from '../../protocol/bytes.js';
import { POINT_BYTES, TAG_BYTES, TagIndex } from './tag-index.js';

export { verifySameIds } from '../same-ids.js';

/** The longest list of either party. It bounds what a peer can make this process allocate. */
export const MAX_IDS = 20_000_000;
/** Ids in one iteration. Both parties count on it, so it is part of the protocol. */
const CHUNK_IDS = 4096;
/** A thread costs memory and a moment to start, so each must have about a second of work. */
const POINTS_PER_THREAD = 8192;

export interface IntersectOptions {
  role: Role;
  /** No two may be equal. */
  ids: string[];
  /** The follower refuses an intersection smaller than this, an empty one included. */
  minOverlap?: number;
  /** The most worker threads to use. Default: one for each core. */
  threads?: number;
  onProgress?: (done: number, total: number) => void;
  signal?: AbortSignal;
}

export interface Intersection {
  /** Indices into this party's `ids`, in the UTF-8 byte order of the ids, and so in the same order on both sides. */
  rows: Int32Array;
  peerCount: number;
}

interface Session {
  exchange: Exchange;
  pool: CurvePool;
  ids: string[];
  /** The row at each place of this party's shuffled list. */
  shuffledRows: Int32Array;
  peerCount: number;
}

/** What a party does with the tags that it made of one chunk of the peer's points. */
type TagHandler = (peerTags: Uint8Array, chunk: number) => Promise<void>;

export async function intersect(link: Exchange, options: IntersectOptions): Promise<Intersection> {
  const { role, ids, minOverlap = 0, threads = availableParallelism(), onProgress, signal } = options;
  if (ids.length > MAX_IDS) throw publicError('LIMIT_EXCEEDED', tooManyIds('The data', ids.length));
  const exchange = abortable(link, signal);
  const shuffledRows = await shuffleRows(ids);
  const peerCount = await exchangeCounts(exchange, ids.length);

  const total = ids.length + peerCount;
  let done = 0;
  const threadCount = Math.max(1, Math.min(threads, Math.ceil(total / POINTS_PER_THREAD)));
  const pool = await CurvePool.start(threadCount, (pointCount) => onProgress?.((done += pointCount), total));
  try {
    const session = { exchange, pool, ids, shuffledRows, peerCount };
    const rows = await untilAborted(() => (role === 'leader' ? lead(session) : follow(session, minOverlap)), signal);
    return { rows: await untilAborted(() => sortById(session, rows), signal), peerCount };
  } finally {
    await pool.close();
  }
}

async function lead(session: Session): Promise<number[]> {
  const { exchange, shuffledRows, peerCount } = session;
  await exchangePoints(session, (peerTags) => sendBytes(exchange, 'psi_tags', peerTags));

  await exchange.start();
  const marks = await receiveBytes(exchange, 'psi_shared', Math.ceil(shuffledRows.length / 8));
  await exchange.commit();

  const rows: number[] = [];
  for (let place = 0; place < marks.length * 8; place++) {
    if ((marks[place >> 3] & (1 << (place & 7))) === 0) continue;
    if (place >= shuffledRows.length || rows.length === peerCount) {
      throw publicError('PROTOCOL_VIOLATION', 'The follower marked ids as shared that the two lists cannot hold.');
    }
    rows.push(shuffledRows[place]);
  }
  return rows;
}

async function follow(session: Session, minOverlap: number): Promise<number[]> {
  const { exchange, shuffledRows, peerCount } = session;
  const leaderTags = new TagIndex(peerCount);
  const ownTags = Buffer.alloc(shuffledRows.length * TAG_BYTES);
  await exchangePoints(session, async (peerTags, chunk) => {
    if (!leaderTags.addAll(peerTags)) throw repeatedId();
    const returned = await receiveBytes(exchange, 'psi_tags', chunkLength(shuffledRows.length, chunk) * TAG_BYTES);
    ownTags.set(returned, Math.min(ownTags.length, chunk * CHUNK_IDS * TAG_BYTES));
  });

  const rows: number[] = [];
  const marks = new Uint8Array(Math.ceil(peerCount / 8));
  for (let ownPlace = 0; ownPlace < shuffledRows.length; ownPlace++) {
    if (ownPlace % CHUNK_IDS === 0) await yieldToEventLoop();
    const place = leaderTags.positionOf(ownTags, ownPlace);
    if (place < 0) continue;
    if (marks[place >> 3] & (1 << (place & 7))) throw repeatedId();
    marks[place >> 3] |= 1 << (place & 7);
    rows.push(shuffledRows[ownPlace]);
  }
  if (rows.length < minOverlap) throw tooFewShared(session, rows.length, minOverlap);

  await exchange.start();
  await sendBytes(exchange, 'psi_shared', marks);
  await exchange.commit();
  return rows;
}

/** Blinding runs a chunk ahead and tagging a chunk behind, so the threads have work while the peer is awaited. */
async function exchangePoints(session: Session, handleTags: TagHandler): Promise<void> {
  const { exchange, pool, ids, shuffledRows, peerCount } = session;
  const blindChunk = (chunk: number): Promise<Uint8Array> =>
    pool.blind(Array.from(shuffledRows.subarray(chunk * CHUNK_IDS, (chunk + 1) * CHUNK_IDS), (row) => ids[row]));

  const chunkCount = Math.ceil(Math.max(ids.length, peerCount) / CHUNK_IDS);
  let blinding = blindChunk(0);
  let tagging: Promise<Uint8Array> | undefined;
  for (let chunk = 0; chunk <= chunkCount; chunk++) {
    const [blinded, tagged] = [blinding, tagging];
    await exchange.start();
    if (chunk < chunkCount) {
      blinding = blindChunk(chunk + 1);
      await sendBytes(exchange, 'psi_points', await blinded);
      tagging = pool.tag(await receiveBytes(exchange, 'psi_points', chunkLength(peerCount, chunk) * POINT_BYTES));
    }
    if (tagged) await handleTags(await tagged, chunk - 1);
    await exchange.commit();
  }
}

function chunkLength(listLength: number, chunk: number): number {
  return Math.max(0, Math.min(CHUNK_IDS, listLength - chunk * CHUNK_IDS));
}

async function exchangeCounts(exchange: Exchange, ownCount: number): Promise<number> {
  await exchange.start();
  await sendCount(exchange, 'psi_count', ownCount);
  const peerCount = await receiveCount(exchange, 'psi_count');
  await exchange.commit();
  if (peerCount > MAX_IDS) throw publicError('PROTOCOL_VIOLATION', tooManyIds('The peer', peerCount));
  return peerCount;
}

/** A shuffle that the peer cannot undo, so a shared id's place tells it nothing of the file. */
async function shuffleRows(ids: string[]): Promise<Int32Array> {
  const rows = new Int32Array(ids.length);
  for (let row = 0; row < ids.length; row++) {
    if (row % CHUNK_IDS === 0) await yieldToEventLoop();
    const place = randomInt(row + 1);
    rows[row] = rows[place];
    rows[place] = row;
  }
  return rows;
}

async function sortById({ pool, ids }: Session, rows: number[]): Promise<Int32Array> {
  const order = await pool.sort(rows.map((row) => ids[row]));
  return order.map((index) => rows[index]);
}

function tooManyIds(holder: string, count: number): string {
  return (
    `${holder} has ${formatCount(count)} ids, and set intersection takes at most ${formatCount(MAX_IDS)}. ` +
    `Join the files beforehand and give ${flagOf('align')} ordered.`
  );
}

function repeatedId(): FedbridgeError {
  return publicError('PROTOCOL_VIOLATION', 'The same blinded id came twice. Neither list may repeat an id.');
}

function tooFewShared({ ids, peerCount }: Session, sharedCount: number, minOverlap: number): FedbridgeError {
  const rest =
    `ids are shared (the leader has ${formatCount(peerCount)}, the follower ${formatCount(ids.length)}), and the ` +
    `follower's ${flagOf('minOverlap')} is ${minOverlap}. Check that both write their ids alike, or lower it.`;
  // The leader is not told how many: with a list of one id, that would say whether the follower holds it.
  return new FedbridgeError('MISMATCH', `Only ${formatCount(sharedCount)} ${rest}`, {
    publicReason: `Too few ${rest}`,
  });
}
