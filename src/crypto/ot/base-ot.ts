// Random oblivious transfers on ristretto255, after Chou and Orlandi (2015), for parties that follow the protocol.
//
// The sender sends A = aG. For each transfer the chooser sends P = bG, plus A if its secret bit is 1. The sender's two
// seeds are hashes of aP and a(P - A). The chooser can compute only the one that its bit names, as a hash of bA.
import { randomBytes } from 'node:crypto';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type Sodium from 'libsodium-wrappers-sumo';
import { publicError } from '../../core/errors.js';
import { deriveSeed } from '../../core/random.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { receiveBytes, sendBytes } from '../../protocol/bytes.js';
import { BLOCK_BYTES } from '../aes.js';

const POINT_BYTES = 32;
const TRANSFERS_PER_TURN = 32;

async function loadCurve(): Promise<typeof Sodium> {
  const { default: sodium } = await import('libsodium-wrappers-sumo');
  await sodium.ready;
  return sodium;
}

function checkPoint(sodium: typeof Sodium, point: Uint8Array): Uint8Array {
  // The identity is a valid point, and is encoded as zeros.
  if (sodium.crypto_core_ristretto255_is_valid_point(point) && !sodium.is_zero(point)) return point;
  throw publicError('PROTOCOL_VIOLATION', 'The peer sent a key that is not a valid curve point.');
}

function seedOf(context: Uint8Array, index: number, ...points: Uint8Array[]): Uint8Array {
  return deriveSeed('fedbridge base ot v1', context, index, ...points).subarray(0, BLOCK_BYTES);
}

/** Both seeds of each transfer, 16 bytes each. `context` is a value that is fresh in each run. Takes one iteration. */
export async function offerSeeds(
  exchange: Exchange,
  context: Uint8Array,
  count: number,
): Promise<[Uint8Array, Uint8Array]> {
  const sodium = await loadCurve();
  const secret = sodium.crypto_core_ristretto255_scalar_reduce(randomBytes(64));
  const offer = sodium.crypto_scalarmult_ristretto255_base(secret);
  await exchange.start();
  await sendBytes(exchange, 'ot_offer', offer);
  const choices = await receiveBytes(exchange, 'ot_choices', count * POINT_BYTES);
  await exchange.commit();

  const shift = sodium.crypto_scalarmult_ristretto255(secret, offer);
  const [zeros, ones] = [new Uint8Array(count * BLOCK_BYTES), new Uint8Array(count * BLOCK_BYTES)];
  for (let i = 0; i < count; i++) {
    if (i % TRANSFERS_PER_TURN === 0) await yieldToEventLoop();
    const choice = checkPoint(sodium, choices.subarray(i * POINT_BYTES, (i + 1) * POINT_BYTES));
    const shared = sodium.crypto_scalarmult_ristretto255(secret, choice);
    zeros.set(seedOf(context, i, offer, choice, shared), i * BLOCK_BYTES);
    ones.set(seedOf(context, i, offer, choice, sodium.crypto_core_ristretto255_sub(shared, shift)), i * BLOCK_BYTES);
  }
  return [zeros, ones];
}

/** The other side of `offerSeeds`: for each bit of `bits`, lowest first, the seed that it names. */
export async function chooseSeeds(exchange: Exchange, context: Uint8Array, bits: Uint8Array): Promise<Uint8Array> {
  const sodium = await loadCurve();
  await exchange.start();
  const offer = checkPoint(sodium, await receiveBytes(exchange, 'ot_offer', POINT_BYTES));
  const secrets: Uint8Array[] = [];
  const choices: Uint8Array[] = [];
  for (let i = 0; i < 8 * bits.length; i++) {
    if (i % TRANSFERS_PER_TURN === 0) await yieldToEventLoop();
    secrets.push(sodium.crypto_core_ristretto255_scalar_reduce(randomBytes(64)));
    const forZero = sodium.crypto_scalarmult_ristretto255_base(secrets[i]);
    const forOne = sodium.crypto_core_ristretto255_add(forZero, offer);
    // Both are computed and one is kept by a mask, so that the time taken does not show the bit.
    const mask = -((bits[i >> 3] >> (i & 7)) & 1);
    choices.push(forZero.map((byte, at) => byte ^ ((byte ^ forOne[at]) & mask)));
  }
  await sendBytes(exchange, 'ot_choices', Buffer.concat(choices));
  await exchange.commit();

  const seeds = new Uint8Array(choices.length * BLOCK_BYTES);
  for (const [i, choice] of choices.entries()) {
    if (i % TRANSFERS_PER_TURN === 0) await yieldToEventLoop();
    const shared = sodium.crypto_scalarmult_ristretto255(secrets[i], offer);
    seeds.set(seedOf(context, i, offer, choice, shared), i * BLOCK_BYTES);
  }
  return seeds;
}
