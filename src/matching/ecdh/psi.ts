// Private set intersection by Diffie-Hellman on ristretto255, for parties that follow the protocol.
//
//   1. Each party shuffles its ids, hashes them to the curve, multiplies by a fresh secret key, and sends the points.
//   2. Each multiplies the other's points by its key too, and hashes them to tags. Equal ids now have equal tags.
//   3. Only the leader returns its tags, so the follower alone can compare, and may still refuse.
//   4. The follower marks which places in the leader's shuffled list are shared.
//
// That is one multiplication per party for each id of either list. Steps 1 to 3 run a chunk at a time. To reveal only
// the count, the leader shuffles the tags before it returns them, and the follower answers with a number.
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { publicError } from '../../core/errors.js';
import { secretPermutation } from '../../crypto/random.js';
import { untilAborted } from '../../protocol/abortable.js';
import { receiveBytes, receiveCount, sendBytes, sendCount } from '../../protocol/bytes.js';
import { RecordIndex, wordsOf } from '../shared/record-index.js';
import { Matches, receiveMatches, repeatedId, type Session, type SharedFlags } from '../shared/session.js';
import { CurvePool } from './curve-pool.js';
import { POINT_BYTES, TAG_BYTES } from './sizes.js';

/** Ids in one iteration. Both parties count on it, so it is part of the protocol. */
const CHUNK_IDS = 4096;
/** A thread costs memory and a moment to start, so each must have about a second of work. */
const POINTS_PER_THREAD = 8192;

type CurveSession = Session<{ length: number; at(row: number): string | undefined }>;

/** What a party does with the tags that it made of one chunk of the peer's points. */
type TagHandler = (peerTags: Uint8Array, chunk: number) => Promise<void> | void;

export async function intersectByCurve(session: CurveSession): Promise<SharedFlags> {
  const { exchange, ids, peerCount } = session;
  const rows = secretPermutation(ids.length);
  if (session.role === 'leader') {
    await exchangePoints(session, rows, (peerTags) => sendBytes(exchange, 'psi_tags', peerTags));
    return receiveMatches(session, rows);
  }

  const leaderTags = new TagList(peerCount);
  const ownTags = new Uint8Array(ids.length * TAG_BYTES);
  await exchangePoints(session, rows, async (peerTags, chunk) => {
    leaderTags.add(peerTags);
    ownTags.set(await receiveTags(session, chunk), Math.min(ownTags.length, chunk * CHUNK_IDS * TAG_BYTES));
  });
  const matches = new Matches(session, peerCount);
  const words = wordsOf(ownTags);
  for (let ownPlace = 0; ownPlace < ids.length; ownPlace++) {
    if (ownPlace % CHUNK_IDS === 0) await yieldToEventLoop();
    const place = leaderTags.index.find(words, ownPlace);
    if (place >= 0) matches.add(rows[ownPlace], place);
  }
  return matches.send();
}

/** The number of shared ids. Neither party learns which they are. */
export async function countByCurve(session: CurveSession): Promise<number> {
  const { exchange, role, ids, peerCount } = session;
  const peerTags = new TagList(peerCount);
  await exchangePoints(session, secretPermutation(ids.length), (tags) => peerTags.add(tags));
  if (role === 'leader') await returnShuffled(session, peerTags.bytes);
  let count = role === 'follower' ? await countReturned(session, peerTags.index) : 0;
  if (role === 'follower') session.checkOverlap(count);

  await exchange.start();
  if (role === 'follower') await sendCount(exchange, 'psi_shared_count', count);
  else count = await receiveCount(exchange, 'psi_shared_count');
  await exchange.commit();
  if (count > Math.min(ids.length, peerCount)) {
    throw publicError('PROTOCOL_VIOLATION', 'More ids were counted as shared than the two lists can hold.');
  }
  if (role === 'leader') session.checkOverlap(count);
  return count;
}

/** The shuffle is over the whole list. Within a chunk, it would tell the follower how many of that chunk are shared. */
async function returnShuffled({ exchange, peerCount }: CurveSession, tags: Uint8Array): Promise<void> {
  const order = secretPermutation(peerCount);
  for (let from = 0; from < peerCount; from += CHUNK_IDS) {
    const chunk = Array.from(order.subarray(from, from + CHUNK_IDS), (i) =>
      tags.subarray(i * TAG_BYTES, (i + 1) * TAG_BYTES),
    );
    await exchange.start();
    await sendBytes(exchange, 'psi_tags', Buffer.concat(chunk));
    await exchange.commit();
  }
}

async function countReturned(session: CurveSession, leaderTags: RecordIndex): Promise<number> {
  const { exchange, ids } = session;
  let count = 0;
  for (let chunk = 0; chunk * CHUNK_IDS < ids.length; chunk++) {
    await exchange.start();
    const words = wordsOf(await receiveTags(session, chunk));
    await exchange.commit();
    for (let i = 0; i < chunkLength(ids.length, chunk); i++) count += Number(leaderTags.find(words, i) >= 0);
  }
  return count;
}

/** The tags that this party made of the peer's points, in the peer's order. */
class TagList {
  readonly bytes: Uint8Array;
  readonly index: RecordIndex;
  private length = 0;

  constructor(capacity: number) {
    this.bytes = new Uint8Array(capacity * TAG_BYTES);
    this.index = new RecordIndex(this.bytes, TAG_BYTES);
  }

  add(tags: Uint8Array): void {
    this.bytes.set(tags, this.length * TAG_BYTES);
    for (let left = tags.length / TAG_BYTES; left > 0; left--) if (!this.index.add(this.length++)) throw repeatedId();
  }
}

/** Blinding runs a chunk ahead and tagging a chunk behind, so the threads have work while the peer is awaited. */
async function exchangePoints(session: CurveSession, shuffledRows: Int32Array, handleTags: TagHandler): Promise<void> {
  const { exchange, ids, peerCount } = session;
  const total = ids.length + peerCount;
  let done = 0;
  const threadCount = Math.max(1, Math.min(session.maxThreads, Math.ceil(total / POINTS_PER_THREAD)));
  const pool = await CurvePool.start(threadCount, (pointCount) => session.onProgress((done += pointCount) / total));
  const blindChunk = (chunk: number): Promise<Uint8Array> => {
    const rows = shuffledRows.subarray(chunk * CHUNK_IDS, (chunk + 1) * CHUNK_IDS);
    return pool.blind(Array.from(rows, (row) => ids.at(row) as string));
  };

  async function exchangeChunks(): Promise<void> {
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
  await untilAborted(exchangeChunks, session.signal).finally(() => pool.close());
}

function receiveTags({ exchange, ids }: CurveSession, chunk: number): Promise<Uint8Array> {
  return receiveBytes(exchange, 'psi_tags', chunkLength(ids.length, chunk) * TAG_BYTES);
}

function chunkLength(listLength: number, chunk: number): number {
  return Math.max(0, Math.min(CHUNK_IDS, listLength - chunk * CHUNK_IDS));
}
