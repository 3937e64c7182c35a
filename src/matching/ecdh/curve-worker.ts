// The curve arithmetic, which runs in the threads of a CurvePool.
import { hash } from 'node:crypto';
import { workerData } from 'node:worker_threads';
import sodium from 'libsodium-wrappers-sumo';
import { POINT_BYTES, TAG_BYTES } from './sizes.js';

const ID_DOMAIN = 'fedbridge psi v1 id to ristretto255\0';
const TAG_DOMAIN = Buffer.from('fedbridge psi v1 tag\0');

await sodium.ready;
/** Every thread of a pool reduces the same 64 random bytes to the same secret scalar. */
const key = sodium.crypto_core_ristretto255_scalar_reduce(workerData as Uint8Array);

export function blind(ids: string[]): Uint8Array {
  const points = new Uint8Array(ids.length * POINT_BYTES);
  ids.forEach((id, i) => {
    const point = sodium.crypto_core_ristretto255_from_hash(hash('sha512', ID_DOMAIN + id, 'buffer'));
    points.set(sodium.crypto_scalarmult_ristretto255(key, point), i * POINT_BYTES);
  });
  return points;
}

function multiplyUntrusted(point: Uint8Array): Uint8Array | undefined {
  try {
    return sodium.crypto_scalarmult_ristretto255(key, point);
  } catch {
    return undefined; // The multiplication itself refuses a bad encoding and the identity.
  }
}

/** Returns nothing if a point is not in the group, or is its identity. */
export function tag(points: Uint8Array): Uint8Array | undefined {
  const count = points.length / POINT_BYTES;
  const tags = new Uint8Array(count * TAG_BYTES);
  for (let i = 0; i < count; i++) {
    const product = multiplyUntrusted(points.subarray(i * POINT_BYTES, (i + 1) * POINT_BYTES));
    if (!product) return undefined;
    tags.set(hash('sha256', Buffer.concat([TAG_DOMAIN, product]), 'buffer').subarray(0, TAG_BYTES), i * TAG_BYTES);
  }
  return tags;
}
