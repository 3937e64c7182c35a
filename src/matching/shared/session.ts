// What the two protocols have in common: their inputs, and the bitmap in which the follower reports the shared ids.
import { randomBytes } from 'node:crypto';
import { publicError } from '../../core/errors.js';
import type { FedbridgeError } from '../../core/errors.js';
import { deriveSeed } from '../../core/random.js';
import type { Role } from '../../core/role.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { receiveBytes, sendBytes } from '../../protocol/bytes.js';

export interface Session<Ids> {
  /** Its calls fail once the signal is raised. */
  exchange: Exchange;
  role: Role;
  /** No two are equal. */
  ids: Ids;
  /** It has been checked against the protocol's limit. */
  peerCount: number;
  maxThreads: number;
  signal: AbortSignal;
  /** Takes the share of the work that is done, from 0 to 1. */
  onProgress(share: number): void;
  /** Throws if too few ids are shared. The follower calls it before it tells the leader anything. */
  checkOverlap(sharedCount: number): void;
}

/** For each of this party's rows, 1 if its id is shared. */
export type SharedFlags = Uint8Array;

/** A place in the leader's shuffled list that holds no id. */
export const PADDING = -1;

/** 32 bytes that both parties know, and that are fresh if either party's random bytes are. Takes one iteration. */
export async function agreeOnContext({ exchange, role }: Session<unknown>): Promise<Uint8Array> {
  const own = randomBytes(32);
  await exchange.start();
  await sendBytes(exchange, 'psi_nonce', own);
  const peer = await receiveBytes(exchange, 'psi_nonce', own.length);
  await exchange.commit();
  return deriveSeed('fedbridge psi v2 context', ...(role === 'leader' ? [own, peer] : [peer, own]));
}

export function repeatedId(): FedbridgeError {
  return publicError('PROTOCOL_VIOLATION', 'The same blinded id came twice. Neither list may repeat an id.');
}

/** The follower's result: which of its rows are shared, and which places in the leader's shuffled list. */
export class Matches {
  private readonly isShared: SharedFlags;
  private readonly marks: Uint8Array;
  private count = 0;

  constructor(
    private readonly session: Session<{ length: number }>,
    placeCount: number,
  ) {
    this.isShared = new Uint8Array(session.ids.length);
    this.marks = new Uint8Array(Math.ceil(placeCount / 8));
  }

  add(row: number, place: number): void {
    if (this.isShared[row] || this.marks[place >> 3] & (1 << (place & 7))) throw repeatedId();
    this.isShared[row] = 1;
    this.marks[place >> 3] |= 1 << (place & 7);
    this.count++;
  }

  /** Tells the leader, unless too few ids are shared. */
  async send(): Promise<SharedFlags> {
    const { exchange } = this.session;
    this.session.checkOverlap(this.count);
    await exchange.start();
    await sendBytes(exchange, 'psi_shared', this.marks);
    await exchange.commit();
    return this.isShared;
  }
}

/** The leader's side of `Matches.send`. `rows` has the row at each place of its shuffled list. */
export async function receiveMatches(session: Session<{ length: number }>, rows: Int32Array): Promise<SharedFlags> {
  const { exchange, ids, peerCount } = session;
  await exchange.start();
  const marks = await receiveBytes(exchange, 'psi_shared', Math.ceil(rows.length / 8));
  await exchange.commit();

  const isShared = new Uint8Array(ids.length);
  let count = 0;
  for (let at = 0; at < marks.length; at++) {
    for (let bits = marks[at]; bits !== 0; bits &= bits - 1) {
      const place = 8 * at + 31 - Math.clz32(bits & -bits);
      if (place >= rows.length || rows[place] === PADDING || ++count > peerCount) {
        throw publicError('PROTOCOL_VIOLATION', 'The follower marked ids as shared that the two lists cannot hold.');
      }
      isShared[rows[place]] = 1;
    }
  }
  session.checkOverlap(count);
  return isShared;
}
