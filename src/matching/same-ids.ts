// A private test of whether two lists of ids are equal, after the SPEKE key exchange. Each party hashes its list to a
// generator, and sends that to a fresh secret power. The Diffie-Hellman keys agree only if the lists do. A peer can
// test one guess at the list in each exchange, and none offline.
//
// It runs once for every block, so it uses Node's own 3072-bit group (RFC 3526): two powers cost a few milliseconds,
// far less than starting a thread for the curve library.
import { createHash, getDiffieHellman, timingSafeEqual } from 'node:crypto';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { Exchange } from '../link/bridge/exchange.js';
import { publicError } from '../core/errors.js';
import { deriveSeed } from '../core/random.js';
import type { PackedIds } from '../data/ids/packed-ids.js';
import { receiveBytes, receiveCount, sendBytes, sendCount } from '../protocol/bytes.js';

const GROUP = 'modp15';
const ELEMENT_BYTES = 384;
const IDS_PER_TURN = 16_384;

type IdList = Pick<PackedIds, 'length' | 'slice'>;

const toNumber = (bytes: Uint8Array): bigint => BigInt(`0x${Buffer.from(bytes).toString('hex')}`);
const toElement = (value: bigint): Buffer => Buffer.from(value.toString(16).padStart(2 * ELEMENT_BYTES, '0'), 'hex');

async function generatorOf(ids: IdList, prime: bigint): Promise<Buffer> {
  // The spare 256 bits make the remainder uniform.
  const hash = createHash('shake256', { outputLength: ELEMENT_BYTES + 32 }).update('fedbridge same ids v1 list\0');
  for (let from = 0; from < ids.length; from += IDS_PER_TURN) {
    if (from > 0) await yieldToEventLoop();
    hash.update(JSON.stringify(ids.slice(from, from + IDS_PER_TURN)));
  }
  // Squaring lands in the subgroup of prime order. Otherwise, whether the power is a square would give a bit away.
  return toElement(toNumber(hash.digest()) ** 2n % prime);
}

/** Whether the peer holds the same ids in the same order. Takes one iteration; both parties learn the answer. */
export async function verifySameIds(exchange: Exchange, ids: IdList): Promise<{ same: boolean; peerCount: number }> {
  const group = getDiffieHellman(GROUP);
  group.generateKeys();
  const prime = toNumber(group.getPrime());
  const own = group.computeSecret(await generatorOf(ids, prime));

  await exchange.start();
  await sendCount(exchange, 'ids_count', ids.length);
  await sendBytes(exchange, 'ids_blinded', own);
  const peerCount = await receiveCount(exchange, 'ids_count');
  const peer = await receiveBytes(exchange, 'ids_blinded', ELEMENT_BYTES);
  const peerValue = toNumber(peer);
  if (peerValue < 2n || peerValue > prime - 2n || own.equals(peer)) {
    throw publicError('PROTOCOL_VIOLATION', 'The peer sent a blinded list of ids that is not a valid group element.');
  }
  const key = group.computeSecret(peer);
  // Each proof names its sender first, so echoing ours proves nothing.
  const proof = (sender: Uint8Array, receiver: Uint8Array): Buffer =>
    deriveSeed('fedbridge same ids v1 proof', key, sender, receiver);
  await sendBytes(exchange, 'ids_proof', proof(own, peer));
  const expected = proof(peer, own);
  const same = timingSafeEqual(await receiveBytes(exchange, 'ids_proof', expected.length), expected);
  await exchange.commit();
  return { same: same && peerCount === ids.length, peerCount };
}
