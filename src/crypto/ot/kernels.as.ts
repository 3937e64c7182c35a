// The SIMD loops of OT extension: BLAKE2s of four blocks at a time, the bit transpose, and the XORs of rows.
//
// A row is 64 bytes: 480 bits of the matrix, then the row's number. That is exactly one block of BLAKE2s.
// Codewords come as four planes, each of which holds 16 bytes of every codeword.

const ROW_BYTES: usize = 64;
const CODE_BYTES: usize = 60;
const CODE_WORDS: usize = 15;

/** Sixteen vectors each. Vector i holds word i of four separate hashes. */
const STATE = memory.data(256, 16);
const MESSAGE = memory.data(256, 16);
/** For each of a row's 16 words, the 32 vectors that hold that word of 128 rows. */
const SQUARES = memory.data(16 * 512, 16);

/** RFC 7693, section 2.6. */
const IV = memory.data<u32>([
  0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
]);
/** No key, and a digest of 32 bytes. */
const PARAMETERS: u32 = 0x01010020;

export function allocate(bytes: usize): usize {
  return heap.alloc(bytes);
}

/** Stores four vectors as the columns of a 4 by 4 matrix of words, whose rows are `stride` bytes apart. */
@inline
function storeTransposed(to: usize, stride: usize, a: v128, b: v128, c: v128, d: v128): void {
  const lowAB = v128.shuffle<u32>(a, b, 0, 4, 1, 5);
  const lowCD = v128.shuffle<u32>(c, d, 0, 4, 1, 5);
  const highAB = v128.shuffle<u32>(a, b, 2, 6, 3, 7);
  const highCD = v128.shuffle<u32>(c, d, 2, 6, 3, 7);
  v128.store(to, v128.shuffle<u64>(lowAB, lowCD, 0, 2));
  v128.store(to + stride, v128.shuffle<u64>(lowAB, lowCD, 1, 3));
  v128.store(to + 2 * stride, v128.shuffle<u64>(highAB, highCD, 0, 2));
  v128.store(to + 3 * stride, v128.shuffle<u64>(highAB, highCD, 1, 3));
}

@inline
function transposeWords(to: usize, toStride: usize, from: usize, fromStride: usize): void {
  const a = v128.load(from);
  const b = v128.load(from + fromStride);
  storeTransposed(to, toStride, a, b, v128.load(from + 2 * fromStride), v128.load(from + 3 * fromStride));
}

@inline
function rotateRight(words: v128, bits: i32): v128 {
  return v128.or(i32x4.shr_u(words, bits), i32x4.shl(words, 32 - bits));
}

/** The function G of RFC 7693, on the state's words `ia` to `id` and the message's words `x` and `y`. */
@inline
function mix(ia: usize, ib: usize, ic: usize, id: usize, x: usize, y: usize): void {
  let b = v128.load(STATE + 16 * ib);
  let a = i32x4.add(i32x4.add(v128.load(STATE + 16 * ia), v128.load(MESSAGE + 16 * x)), b);
  let d = rotateRight(v128.xor(v128.load(STATE + 16 * id), a), 16);
  let c = i32x4.add(v128.load(STATE + 16 * ic), d);
  b = rotateRight(v128.xor(b, c), 12);
  a = i32x4.add(i32x4.add(a, v128.load(MESSAGE + 16 * y)), b);
  d = rotateRight(v128.xor(d, a), 8);
  c = i32x4.add(c, d);
  v128.store(STATE + 16 * ia, a);
  v128.store(STATE + 16 * ib, rotateRight(v128.xor(b, c), 7));
  v128.store(STATE + 16 * ic, c);
  v128.store(STATE + 16 * id, d);
}

@inline
function wordAt(schedule: u64, position: u64): usize {
  return usize((schedule >> (60 - 4 * position)) & 15);
}

/** The hexadecimal digits of `schedule` give the order of the message's words. */
@inline
function round(schedule: u64): void {
  mix(0, 4, 8, 12, wordAt(schedule, 0), wordAt(schedule, 1));
  mix(1, 5, 9, 13, wordAt(schedule, 2), wordAt(schedule, 3));
  mix(2, 6, 10, 14, wordAt(schedule, 4), wordAt(schedule, 5));
  mix(3, 7, 11, 15, wordAt(schedule, 6), wordAt(schedule, 7));
  mix(0, 5, 10, 15, wordAt(schedule, 8), wordAt(schedule, 9));
  mix(1, 6, 11, 12, wordAt(schedule, 10), wordAt(schedule, 11));
  mix(2, 7, 8, 13, wordAt(schedule, 12), wordAt(schedule, 13));
  mix(3, 4, 9, 14, wordAt(schedule, 14), wordAt(schedule, 15));
}

@inline
function initialWord(i: usize): v128 {
  return i32x4.splat(load<u32>(IV + 4 * i) ^ (i == 0 ? PARAMETERS : 0));
}

@inline
function digestWord(i: usize): v128 {
  return v128.xor(initialWord(i), v128.xor(v128.load(STATE + 16 * i), v128.load(STATE + 16 * (i + 8))));
}

function hashFour(blocks: usize, lengths: v128, digests: usize, digestBytes: usize): void {
  for (let at: usize = 0; at < 64; at += 16) transposeWords(MESSAGE + 4 * at, 16, blocks + at, ROW_BYTES);
  for (let i: usize = 0; i < 8; i++) {
    v128.store(STATE + 16 * i, initialWord(i));
    v128.store(STATE + 16 * (i + 8), v128.load32_splat(IV + 4 * i));
  }
  // The count of bytes, and the flag of the last block.
  v128.store(STATE + 16 * 12, v128.xor(v128.load(STATE + 16 * 12), lengths));
  v128.store(STATE + 16 * 14, v128.not(v128.load(STATE + 16 * 14)));
  round(0x0123456789abcdef);
  round(0xea489fd61c02b753);
  round(0xb8c052fdae367194);
  round(0x7931dcbe265a40f8);
  round(0x905724afe1bc683d);
  round(0x2c6a0b834d75fe19);
  round(0xc51fed4a0763928b);
  round(0xdb7ec13950f4862a);
  round(0x6fe9b308c2d714a5);
  round(0xa2847615fb9e3cd0);
  storeTransposed(digests, digestBytes, digestWord(0), digestWord(1), digestWord(2), digestWord(3));
}

/**
 * The first `digestBytes`, at most 16, of BLAKE2s-256 of each 64-byte block. A shorter message is padded with zeros,
 * and `lengths` has each length in 32 bits. All three arrays need room for four entries past `count`.
 */
export function hashBlocks(blocks: usize, lengths: usize, count: usize, digests: usize, digestBytes: usize): void {
  for (let i: usize = 0; i < count; i += 4) {
    hashFour(blocks + i * ROW_BYTES, v128.load(lengths + 4 * i), digests + i * digestBytes, digestBytes);
  }
}

/** One step of transposing four 32 by 32 squares of bits: swaps the off-diagonal blocks that are `size` wide. */
@inline
function swapBlocks(square: usize, size: i32, mask: u32): void {
  const masks = i32x4.splat(mask);
  for (let i = 0; i < 32; i = (i + size + 1) & ~size) {
    const upper = square + 16 * usize(i);
    const lower = upper + 16 * usize(size);
    const a = v128.load(upper);
    const b = v128.load(lower);
    const change = v128.and(v128.xor(i32x4.shr_u(a, size), b), masks);
    v128.store(upper, v128.xor(a, i32x4.shl(change, size)));
    v128.store(lower, v128.xor(b, change));
  }
}

function transpose128Rows(columns: usize, columnBytes: usize, rows: usize, firstNumber: u32): void {
  for (let word: usize = 0; word < CODE_WORDS; word++) {
    const square = SQUARES + 512 * word;
    for (let i: usize = 0; i < 32; i++) v128.store(square + 16 * i, v128.load(columns + (32 * word + i) * columnBytes));
    swapBlocks(square, 16, 0x0000ffff);
    swapBlocks(square, 8, 0x00ff00ff);
    swapBlocks(square, 4, 0x0f0f0f0f);
    swapBlocks(square, 2, 0x33333333);
    swapBlocks(square, 1, 0x55555555);
  }
  // Vector i of each square holds that word of rows i, i + 32, i + 64 and i + 96.
  for (let i: usize = 0; i < 32; i++) {
    v128.store(SQUARES + 512 * CODE_WORDS + 16 * i, i32x4.add(i32x4.splat(firstNumber + u32(i)), i32x4(0, 32, 64, 96)));
    for (let word: usize = 0; word < 16; word += 4) {
      transposeWords(rows + i * ROW_BYTES + 4 * word, 32 * ROW_BYTES, SQUARES + 512 * word + 16 * i, 512);
    }
  }
}

/** Turns 480 columns of `rowCount` bits, a multiple of 128, into rows that are numbered from `firstNumber`. */
export function transpose(columns: usize, rowCount: usize, rows: usize, firstNumber: u32): void {
  for (let row: usize = 0; row < rowCount; row += 128) {
    transpose128Rows(columns + row / 8, rowCount / 8, rows + row * ROW_BYTES, firstNumber + u32(row));
  }
}

/** The receiver's corrections, 60 bytes each: row ^ other row ^ codeword. Writes four bytes past the last. */
export function makeCorrections(rows: usize, otherRows: usize, planes: usize, count: usize, corrections: usize): void {
  for (let i: usize = 0; i < count; i++) {
    for (let at: usize = 0; at < 64; at += 16) {
      const pad = v128.xor(v128.load(rows + i * ROW_BYTES + at), v128.load(otherRows + i * ROW_BYTES + at));
      v128.store(corrections + i * CODE_BYTES + at, v128.xor(pad, v128.load(planes + at * count + 16 * i)));
    }
  }
}

/** The sender's row ^= correction & secret. The secret's last four bytes are zero, which keeps the row's number. */
export function applyCorrections(rows: usize, corrections: usize, secret: usize, count: usize): void {
  for (let i: usize = 0; i < count; i++) {
    for (let at: usize = 0; at < 64; at += 16) {
      const row = rows + i * ROW_BYTES + at;
      const masked = v128.and(v128.load(corrections + i * CODE_BYTES + at), v128.load(secret + at));
      v128.store(row, v128.xor(v128.load(row), masked));
    }
  }
}

/** For each of `count` codewords, and each of its `perItem` entries in `indices`: that row ^ (codeword & secret). */
export function encodeItems(
  rows: usize,
  planes: usize,
  secret: usize,
  indices: usize,
  perItem: usize,
  count: usize,
  blocks: usize,
): void {
  for (let i: usize = 0; i < count; i++) {
    for (let entry = i * perItem; entry < (i + 1) * perItem; entry++) {
      const row = rows + usize(load<u32>(indices + 4 * entry)) * ROW_BYTES;
      for (let at: usize = 0; at < 64; at += 16) {
        const masked = v128.and(v128.load(planes + at * count + 16 * i), v128.load(secret + at));
        v128.store(blocks + entry * ROW_BYTES + at, v128.xor(v128.load(row + at), masked));
      }
    }
  }
}
