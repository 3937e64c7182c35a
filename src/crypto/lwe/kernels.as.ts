// The ring's arithmetic, in AssemblyScript with WebAssembly SIMD.
//
// A coefficient is one 128-bit value whose four lanes are its residues modulo the four primes. Every prime is below
// 2^27, so a lane has room for 32p, and most steps leave their results only partly reduced. Each says how far.
// Transformed polynomials are in bit-reversed order. Arguments of type usize are addresses.

const DEGREE: usize = 4096;
const LOG_DEGREE = 12;
const COEFFICIENT: usize = 16;
const POLYNOMIAL: usize = DEGREE * COEFFICIENT;
/** A factor is a coefficient w followed by floor(w * 2^32 / p), which turns a division into a product (Shoup). */
const FACTOR: usize = 32;
const PACKED: usize = 13;
/** Six stages of the transform split the ring into this many parts of as many coefficients. */
const PART: usize = 64;
/** From one histogram to the next. It is a little over 256 bins, so that they fall into different cache sets. */
export const HISTOGRAM_BYTES: usize = 320 * COEFFICIENT;
export const HISTOGRAMS = memory.data(<i32>(4 * HISTOGRAM_BYTES), 16);
const SECOND = HISTOGRAMS + HISTOGRAM_BYTES;
const THIRD = SECOND + HISTOGRAM_BYTES;
const FOURTH = THIRD + HISTOGRAM_BYTES;
/** A chunk's rows. */
const RUN_BYTES: usize = 8 * DEGREE;

const P0: u64 = 134176769;
const P1: u64 = 134111233;
const P2: u64 = 67084289;
const P3: u64 = 67043329;
const PRIMES = memory.data<u32>([<u32>P0, <u32>P1, <u32>P2, <u32>P3], 16);

export function allocate(bytes: usize): usize {
  return heap.alloc(bytes);
}

const ROOTS = allocate(DEGREE * FACTOR);
const INVERSE_ROOTS = allocate(DEGREE * FACTOR);
/** Row m holds what X^0, X^64, X^128 and so on come to in part m. */
const PART_POWERS = allocate(POLYNOMIAL);
const PART_VALUES = allocate(PART * COEFFICIENT);
const MEMBERS = allocate(DEGREE * 4);
const INVERSE_DEGREE = allocate(FACTOR);
const DELTA = allocate(FACTOR);
const TWO_TO_32 = allocate(FACTOR);
/** 1/p modulo 2^32. */
const INVERSE_PRIMES = allocate(COEFFICIENT);

function power(base: u64, exponent: u64, modulus: u64): u64 {
  let result: u64 = 1;
  for (base %= modulus; exponent > 0; exponent >>= 1) {
    if (exponent & 1) result = (result * base) % modulus;
    base = (base * base) % modulus;
  }
  return result;
}

const INVERSE_P3 = power(P3, P2 - 2, P2);
const INVERSE_DELTA_0 = power(P2 * P3, P0 - 2, P0);
const INVERSE_DELTA_1 = power(P2 * P3, P1 - 2, P1);

function storeFactorLane(lane: usize, value: u64, p: u64): void {
  store<u32>(lane, <u32>value);
  store<u32>(lane, <u32>((value << 32) / p), COEFFICIENT);
}

function storeRootsLane(lane: usize, root: u64, p: u64): void {
  let value: u64 = 1;
  for (let exponent: usize = 0; exponent < DEGREE; exponent++) {
    let reversed: usize = 0;
    for (let bit = 0; bit < LOG_DEGREE; bit++) reversed = (reversed << 1) | ((exponent >> bit) & 1);
    storeFactorLane(lane + reversed * FACTOR, value, p);
    value = (value * root) % p;
  }
}

function fillTables(): void {
  for (let lane: usize = 0; lane < COEFFICIENT; lane += 4) {
    const p = <u64>load<u32>(PRIMES + lane);
    // A power of the least non-residue is a root of X^4096 + 1.
    let base: u64 = 2;
    while (power(base, (p - 1) / 2, p) == 1) base++;
    const root = power(base, (p - 1) / (2 * DEGREE), p);
    storeRootsLane(ROOTS + lane, root, p);
    storeRootsLane(INVERSE_ROOTS + lane, power(root, p - 2, p), p);
    storeFactorLane(INVERSE_DEGREE + lane, power(DEGREE, p - 2, p), p);
    storeFactorLane(DELTA + lane, (P2 * P3) % p, p);
    storeFactorLane(TWO_TO_32 + lane, ((<u64>1) << 32) % p, p);
    store<u32>(INVERSE_PRIMES + lane, <u32>power(p, ((<u64>1) << 31) - 1, (<u64>1) << 32));
    for (let part: usize = 0; part < PART; part++) {
      // A part is the ring modulo X^64 - w^2, where w is the root that splits it next.
      const step = power(load<u32>(ROOTS + (PART + part) * FACTOR + lane), 2, p);
      for (let i: usize = 0; i < PART; i++)
        store<u32>(PART_POWERS + (part * PART + i) * COEFFICIENT + lane, <u32>power(step, i, p));
    }
  }
}
fillTables();

/** Arithmetic on all four residues. These are methods only because TypeScript's tools allow `@inline` nowhere else. */
class Mod {
  /** Takes x below 2 * bound to below bound. */
  @inline
  static reduce(x: v128, bound: v128): v128 {
    return i32x4.min_u(x, i32x4.sub(x, bound));
  }

  @inline
  static add(a: v128, b: v128, p: v128): v128 {
    return Mod.reduce(i32x4.add(a, b), p);
  }

  /** a - b, kept above zero by a multiple of p that b does not exceed. */
  @inline
  static difference(a: v128, b: v128, multiple: v128): v128 {
    return i32x4.sub(i32x4.add(a, multiple), b);
  }

  /** Any x times a factor. The result is below 2p. */
  @inline
  static times(x: v128, factor: usize, p: v128): v128 {
    const scaled = v128.load(factor, COEFFICIENT);
    const quotient = i32x4.shuffle(
      i64x2.extmul_low_i32x4_u(x, scaled),
      i64x2.extmul_high_i32x4_u(x, scaled),
      1,
      3,
      5,
      7,
    );
    return i32x4.sub(i32x4.mul(x, v128.load(factor)), i32x4.mul(quotient, p));
  }
}

/** The stages of the transform, two at a time, that lie below the root at `firstRoot`. Each stage adds 2p at most. */
function transformPart(start: usize, count: usize, firstRoot: usize): void {
  const p = v128.load(PRIMES);
  const p2 = i32x4.shl(p, 1);
  const end = start + count * COEFFICIENT;
  for (let step = (count * COEFFICIENT) >> 2; step >= COEFFICIENT; step >>= 2, firstRoot <<= 2) {
    for (let at = start, root = firstRoot; at < end; at += 3 * step, root++) {
      const outer = ROOTS + root * FACTOR;
      const inner = ROOTS + 2 * root * FACTOR;
      for (const stop = at + step; at < stop; at += COEFFICIENT) {
        const x0 = v128.load(at);
        const x1 = v128.load(at + step);
        const x2 = Mod.times(v128.load(at + 2 * step), outer, p);
        const x3 = Mod.times(v128.load(at + 3 * step), outer, p);
        const y0 = i32x4.add(x0, x2);
        const y2 = Mod.difference(x0, x2, p2);
        const y1 = Mod.times(i32x4.add(x1, x3), inner, p);
        const y3 = Mod.times(Mod.difference(x1, x3, p2), inner + FACTOR, p);
        v128.store(at, i32x4.add(y0, y1));
        v128.store(at + step, Mod.difference(y0, y1, p2));
        v128.store(at + 2 * step, i32x4.add(y2, y3));
        v128.store(at + 3 * step, Mod.difference(y2, y3, p2));
      }
    }
  }
}

/** The number-theoretic transform, in place. Takes residues below 2p, and leaves them below 26p. */
export function transform(polynomial: usize): void {
  transformPart(polynomial, DEGREE, 1);
}

/** Undoes the transform, except for a factor of 4096. Takes and leaves residues below 2p. */
export function untransform(polynomial: usize): void {
  const p = v128.load(PRIMES);
  const p2 = i32x4.shl(p, 1);
  const p4 = i32x4.shl(p, 2);
  const end = polynomial + POLYNOMIAL;
  for (let step = COEFFICIENT, firstRoot = DEGREE >> 2; firstRoot > 0; step <<= 2, firstRoot >>= 2) {
    for (let at = polynomial, root = firstRoot; at < end; at += 3 * step, root++) {
      const outer = INVERSE_ROOTS + root * FACTOR;
      const inner = INVERSE_ROOTS + 2 * root * FACTOR;
      for (const stop = at + step; at < stop; at += COEFFICIENT) {
        const x0 = v128.load(at);
        const x1 = v128.load(at + step);
        const x2 = v128.load(at + 2 * step);
        const x3 = v128.load(at + 3 * step);
        const y0 = i32x4.add(x0, x1);
        const y2 = i32x4.add(x2, x3);
        const y1 = Mod.times(Mod.difference(x0, x1, p2), inner, p);
        const y3 = Mod.times(Mod.difference(x2, x3, p2), inner + FACTOR, p);
        v128.store(at, Mod.reduce(Mod.add(y0, y2, p4), p2));
        v128.store(at + step, Mod.add(y1, y3, p2));
        v128.store(at + 2 * step, Mod.times(Mod.difference(y0, y2, p4), outer, p));
        v128.store(at + 3 * step, Mod.times(Mod.difference(y1, y3, p2), outer, p));
      }
    }
  }
}

/**
 * Turns a transformed polynomial a into factors for `multiplyAdd`, divided by 4096 so that `untransform` gives the
 * true product. With `isConjugated` they are those of a(1/X), which is a read backwards.
 */
export function toFactors(factors: usize, polynomial: usize, isConjugated: bool): void {
  const p = v128.load(PRIMES);
  for (let i: usize = 0; i < DEGREE; i++, factors += FACTOR) {
    const from = polynomial + (isConjugated ? DEGREE - 1 - i : i) * COEFFICIENT;
    const w = Mod.reduce(Mod.times(v128.load(from), INVERSE_DEGREE, p), p);
    // w * 2^32 less its remainder is a multiple of p, so it can be divided by p modulo 2^32.
    const remainder = Mod.reduce(Mod.times(w, TWO_TO_32, p), p);
    v128.store(factors, w);
    v128.store(factors, i32x4.mul(i32x4.neg(remainder), v128.load(INVERSE_PRIMES)), COEFFICIENT);
  }
}

/** Adds `count` products to `sums`, which are below 2p before and after. */
export function multiplyAdd(sums: usize, values: usize, factors: usize, count: usize): void {
  const p = v128.load(PRIMES);
  const p2 = i32x4.shl(p, 1);
  for (let at: usize = 0; at < count * COEFFICIENT; at += COEFFICIENT)
    v128.store(sums + at, Mod.add(v128.load(sums + at), Mod.times(v128.load(values + at), factors + 2 * at, p), p2));
}

/**
 * `multiplyAdd` for the polynomial that is 1 wherever a block's row is in the bin, and 0 elsewhere. Few rows are, so
 * the first six stages of its transform are looked up row by row.
 */
export function multiplyAddBin(sums: usize, bins: usize, rowCount: usize, bin: u8, factors: usize): void {
  let membersEnd = MEMBERS;
  for (let first: usize = 0; first < rowCount; first += 16) {
    let found = i8x16.bitmask(i8x16.eq(v128.load(bins + first), i8x16.splat(bin)));
    for (; found != 0; found &= found - 1) {
      const row = first + ctz(found);
      if (row >= rowCount) break;
      store<u16>(membersEnd, (row % PART) * COEFFICIENT);
      store<u16>(membersEnd, (row / PART) * COEFFICIENT, 2);
      membersEnd += 4;
    }
  }
  if (membersEnd == MEMBERS) return;
  const p = v128.load(PRIMES);
  const values = PART_VALUES;
  for (let part: usize = 0; part < PART; part++) {
    const powers = PART_POWERS + part * PART * COEFFICIENT;
    for (let at = values; at < values + PART * COEFFICIENT; at += COEFFICIENT) v128.store(at, i32x4.splat(0));
    for (let member = MEMBERS; member < membersEnd; member += 4) {
      const at = values + load<u16>(member);
      v128.store(at, Mod.add(v128.load(at), v128.load(powers + load<u16>(member, 2)), p));
    }
    transformPart(values, PART, PART + part);
    multiplyAdd(sums + part * PART * COEFFICIENT, values, factors + part * PART * FACTOR, PART);
  }
}

/** Writes the secret whose coefficients, plus 1, are the base-3 digit worth `place` in 4096 bytes. */
export function loadSecret(polynomial: usize, bytes: usize, place: u32): void {
  const below = i32x4.sub(v128.load(PRIMES), i32x4.splat(1));
  for (let i: usize = 0; i < DEGREE; i++)
    v128.store(polynomial + i * COEFFICIENT, i32x4.add(below, i32x4.splat((load<u8>(bytes + i) / place) % 3)));
}

/** Adds to each coefficient a centred binomial error, the ones in 21 bits less those in 21 more, from 6 random bytes. */
export function addErrors(polynomial: usize, random: usize): void {
  const p = v128.load(PRIMES);
  for (let at = polynomial; at < polynomial + POLYNOMIAL; at += COEFFICIENT, random += 6) {
    const error = popcnt(load<u32>(random) & 0x1fffff) - popcnt(load<u32>(random, 3) & 0x1fffff);
    v128.store(at, Mod.add(Mod.reduce(v128.load(at), p), i32x4.add(p, i32x4.splat(error)), i32x4.shl(p, 1)));
  }
}

/** Adds Δ times each row's pair of 32-bit integers, or zero if the row is not in the group. All stays below 2p. */
export function addMessage(polynomial: usize, pairs: usize, groups: usize, group: u8, rowCount: usize): void {
  const p = v128.load(PRIMES);
  for (let row: usize = 0; row < rowCount; row++, polynomial += COEFFICIENT) {
    const isMember = i8x16.eq(v128.load8_splat(groups + row), i8x16.splat(group));
    const pair = i32x4.add(v128.and(v128.load64_zero(pairs + row * 8), isMember), p);
    v128.store(polynomial, Mod.add(v128.load(polynomial), Mod.times(pair, DELTA, p), i32x4.shl(p, 1)));
  }
}

/**
 * Writes coefficients below 2p in 13 bytes each, and may overrun by 3 bytes. Each is first moved by 2 at most, so
 * that its last residue is a multiple of 4. Ties go to the multiple of 8, so that the moves cancel out in a sum.
 */
export function pack(packed: usize, polynomial: usize, count: usize): void {
  const p = v128.load(PRIMES);
  for (const end = packed + count * PACKED; packed < end; packed += PACKED, polynomial += COEFFICIENT) {
    let x = Mod.reduce(v128.load(polynomial), p);
    const last = i32x4.extract_lane(x, 3);
    x = i32x4.add(x, i32x4.splat(((last + 1 + ((last >> 2) & 1)) & ~3) - last));
    x = Mod.reduce(i32x4.min_u(x, i32x4.add(x, p)), p);
    const first = <u64>(<u32>i32x4.extract_lane(x, 0));
    const scale = (<u64>((<u32>i32x4.extract_lane(x, 3)) >> 2)) | ((<u64>(<u32>i32x4.extract_lane(x, 2))) << 24);
    store<u64>(packed, scale | (first << 50));
    store<u64>(packed, (first >> 14) | ((<u64>(<u32>i32x4.extract_lane(x, 1))) << 13), 8);
  }
}

/** Undoes `pack`. Returns whether every residue is below its prime. */
export function unpack(polynomial: usize, packed: usize, count: usize): bool {
  // Each lane takes the four bytes that hold its residue, and a product moves the residue to bit 5.
  const shifts = i32x4(1 << 3, 1, 1 << 5, 1 << 7);
  const masks = i32x4((1 << 27) - 1, (1 << 27) - 1, (1 << 26) - 1, (1 << 26) - 1);
  let largest = i32x4.splat(0);
  for (const end = packed + count * PACKED; packed < end; packed += PACKED, polynomial += COEFFICIENT) {
    const bytes = v128.load(packed);
    const lanes = i8x16.shuffle(bytes, bytes, 6, 7, 8, 9, 9, 10, 11, 12, 3, 4, 5, 6, 0, 1, 2, 3);
    const x = v128.and(i32x4.shr_u(i32x4.mul(lanes, shifts), 5), masks);
    largest = i32x4.max_u(largest, x);
    v128.store(polynomial, x);
  }
  return i32x4.all_true(i32x4.lt_u(largest, v128.load(PRIMES)));
}

/** Sums reduced coefficients into the four `HISTOGRAMS`. `bins` is four runs of a byte a row, `RUN_BYTES` apart. */
export function fillHistograms(values: usize, rowCount: usize, bins: usize): void {
  const p = v128.load(PRIMES);
  memory.fill(HISTOGRAMS, 0, 4 * HISTOGRAM_BYTES);
  // This loop is where most of the time goes. It is written out so that every offset is a constant.
  for (const end = bins + rowCount; bins < end; bins++, values += COEFFICIENT) {
    const x = v128.load(values);
    const first = <usize>load<u8>(bins) * COEFFICIENT;
    const second = <usize>load<u8>(bins, RUN_BYTES) * COEFFICIENT;
    const third = <usize>load<u8>(bins, 2 * RUN_BYTES) * COEFFICIENT;
    const fourth = <usize>load<u8>(bins, 3 * RUN_BYTES) * COEFFICIENT;
    v128.store(first, Mod.add(v128.load(first, HISTOGRAMS), x, p), HISTOGRAMS);
    v128.store(second, Mod.add(v128.load(second, SECOND), x, p), SECOND);
    v128.store(third, Mod.add(v128.load(third, THIRD), x, p), THIRD);
    v128.store(fourth, Mod.add(v128.load(fourth, FOURTH), x, p), FOURTH);
  }
}

/**
 * The dot products of a reduced polynomial with a batch of 16 secrets. A byte holds a coefficient of four secrets, so
 * one histogram over its 81 values serves all four, at one addition a coefficient.
 */
export function dotWithSecrets(products: usize, polynomial: usize, batch: usize): void {
  const p = v128.load(PRIMES);
  fillHistograms(polynomial, DEGREE, batch);
  for (let histogram = HISTOGRAMS; histogram <= FOURTH; histogram += HISTOGRAM_BYTES, products += 4 * COEFFICIENT) {
    // Each pass reads off the highest digit, and then merges the bins that differ only in it.
    for (let digit = 3, third = 27 * COEFFICIENT; digit >= 0; digit--, third /= 3) {
      let product = i32x4.splat(0);
      for (let at = histogram; at < histogram + third; at += COEFFICIENT) {
        const minus = v128.load(at);
        const plus = v128.load(at + 2 * third);
        product = Mod.add(product, Mod.reduce(Mod.difference(plus, minus, p), p), p);
        v128.store(at, Mod.add(Mod.add(minus, plus, p), v128.load(at + third), p));
      }
      v128.store(products + digit * COEFFICIENT, product);
    }
  }
}

/** Writes floor(x / Δ) for each reduced coefficient x, as its two residues. */
export function divideByDelta(pairs: usize, values: usize, count: usize): void {
  for (const end = pairs + count * 8; pairs < end; pairs += 8, values += COEFFICIENT) {
    const last = <u64>load<u32>(values, 12);
    const remainder = last + P3 * (((<u64>load<u32>(values, 8) + P2 - last) * INVERSE_P3) % P2);
    store<u32>(pairs, <u32>(((<u64>load<u32>(values) + P0 - (remainder % P0)) * INVERSE_DELTA_0) % P0));
    store<u32>(pairs, <u32>(((<u64>load<u32>(values, 4) + P1 - (remainder % P1)) * INVERSE_DELTA_1) % P1), 4);
  }
}
