/* FarmHash's Fingerprint64 (its `na` variant), which TensorFlow uses to hash strings into buckets. */

const K0 = 0xc3a5c85c97cb3127n;
const K1 = 0xb492b66fbe98f273n;
const K2 = 0x9ae16a3b2f90404fn;
const BUCKETS = 2147483647n;

type Pair = [bigint, bigint];

/** Sums and products may run past 64 bits; they are cut before any shift to the right. */
const low64 = (value: bigint): bigint => BigInt.asUintN(64, value);

function rotate(value: bigint, bits: bigint): bigint {
  const word = low64(value);
  return low64((word >> bits) | (word << (64n - bits)));
}

function shiftMix(value: bigint): bigint {
  const word = low64(value);
  return word ^ (word >> 47n);
}

function mixPair(u: bigint, v: bigint, multiplier: bigint): bigint {
  const a = shiftMix((u ^ v) * multiplier);
  return low64(shiftMix((v ^ a) * multiplier) * multiplier);
}

function hashUpTo16(bytes: Buffer): bigint {
  const { length } = bytes;
  const multiplier = K2 + BigInt(length * 2);
  if (length >= 8) {
    const a = bytes.readBigUInt64LE(0) + K2;
    const b = bytes.readBigUInt64LE(length - 8);
    return mixPair(rotate(b, 37n) * multiplier + a, (rotate(a, 25n) + b) * multiplier, multiplier);
  }
  if (length >= 4) {
    const a = BigInt(bytes.readUInt32LE(0));
    return mixPair(BigInt(length) + (a << 3n), BigInt(bytes.readUInt32LE(length - 4)), multiplier);
  }
  if (length === 0) return K2;
  const y = BigInt(bytes[0] + (bytes[length >> 1] << 8));
  const z = BigInt(length + (bytes[length - 1] << 2));
  return low64(shiftMix((y * K2) ^ (z * K0)) * K2);
}

function hashUpTo64(bytes: Buffer): bigint {
  const { length } = bytes;
  const word = (at: number): bigint => bytes.readBigUInt64LE(at);
  const multiplier = K2 + BigInt(length * 2);
  const a = word(0) * (length <= 32 ? K1 : K2);
  const b = word(8);
  const c = word(length - 8) * multiplier;
  const y = rotate(a + b, 43n) + rotate(c, 30n) + word(length - 16) * K2;
  const z = mixPair(y, a + rotate(b + K2, 18n) + c, multiplier);
  if (length <= 32) return z;
  const e = word(16) * multiplier;
  const f = word(24);
  const g = (y + word(length - 32)) * multiplier;
  const h = (z + word(length - 24)) * multiplier;
  return mixPair(rotate(e + f, 43n) + rotate(g, 30n) + h, e + rotate(f + a, 18n) + g, multiplier);
}

function hashLong(bytes: Buffer): bigint {
  const word = (at: number): bigint => bytes.readBigUInt64LE(at);
  const weakHash32 = (at: number, seedA: bigint, seedB: bigint): Pair => {
    const first = seedA + word(at);
    const sum = first + word(at + 8) + word(at + 16);
    const last = word(at + 24);
    return [low64(sum + last), low64(rotate(seedB + first + last, 21n) + rotate(sum, 44n) + first)];
  };
  const seed = 81n;
  let x = seed * K2 + word(0);
  let y = seed * K1 + 113n;
  let z = shiftMix(y * K2 + 113n) * K2;
  let v: Pair = [0n, 0n];
  let w: Pair = [0n, 0n];
  const absorb64 = (at: number, multiplier: bigint, weight: bigint): void => {
    x = low64((rotate(x + y + v[0] + word(at + 8), 37n) * multiplier) ^ (w[1] * weight));
    y = low64(rotate(y + v[1] + word(at + 48), 42n) * multiplier + v[0] * weight + word(at + 40));
    z = low64(rotate(z + w[0], 33n) * multiplier);
    v = weakHash32(at, v[1] * multiplier, x + w[0]);
    w = weakHash32(at + 32, z + w[1], y + word(at + 16));
    [x, z] = [z, x];
  };

  for (let at = 0; at + 64 < bytes.length; at += 64) absorb64(at, K1, 1n);
  const multiplier = K1 + ((z & 0xffn) << 1n);
  w[0] += BigInt((bytes.length - 1) & 63);
  v[0] += w[0];
  w[0] += v[0];
  absorb64(bytes.length - 64, multiplier, 9n);
  return mixPair(
    mixPair(v[0], w[0], multiplier) + shiftMix(y) * K0 + z,
    mixPair(v[1], w[1], multiplier) + x,
    multiplier,
  );
}

/** What Fedlearner sends for an id in `_verify_example_ids`. */
export function exampleIdBucket(id: string): bigint {
  const bytes = Buffer.from(id);
  if (bytes.length <= 16) return hashUpTo16(bytes) % BUCKETS;
  return (bytes.length <= 64 ? hashUpTo64(bytes) : hashLong(bytes)) % BUCKETS;
}
