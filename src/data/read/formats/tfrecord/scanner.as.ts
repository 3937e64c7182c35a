// The checks that read every byte of a TFRecord, sixteen at a time: CRC-32C, and the range of its floats. The memory
// starts with the CRC's tables, and the caller puts the bytes after them.

const CASTAGNOLI: u32 = 0x82f63b78;
const TABLE_COUNT = 16;

/** Entry `256 * k + byte` is the CRC of that byte followed by k zeros. Returns the address at which the tables end. */
export function fillTables(): usize {
  for (let at = 0; at < 256 * TABLE_COUNT; at++) {
    let crc: u32 = at < 256 ? at : load<u32>(4 * (at - 256));
    for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? (crc >>> 1) ^ CASTAGNOLI : crc >>> 1;
    store<u32>(4 * at, crc);
  }
  return 1024 * TABLE_COUNT;
}

function entry(zeros: usize, byte: u32): u32 {
  return load<u32>(1024 * zeros + 4 * byte);
}

/** The four bytes of `word`, followed by so many zeros. */
function ofWord(zeros: usize, word: u32): u32 {
  const low = entry(zeros + 3, word & 0xff) ^ entry(zeros + 2, (word >>> 8) & 0xff);
  return low ^ (entry(zeros + 1, (word >>> 16) & 0xff) ^ entry(zeros, word >>> 24));
}

export function crc32c(at: usize, end: usize): u32 {
  let crc: u32 = ~0;
  for (; at + 16 <= end; at += 16) {
    const later =
      inline.always(ofWord(8, load<u32>(at, 4))) ^
      inline.always(ofWord(4, load<u32>(at, 8))) ^
      inline.always(ofWord(0, load<u32>(at, 12)));
    crc = later ^ inline.always(ofWord(12, crc ^ load<u32>(at)));
  }
  for (; at < end; at++) crc = entry(0, (crc ^ load<u8>(at)) & 0xff) ^ (crc >>> 8);
  return ~crc;
}

/** Whether each float32 is below 2^24 in size, and so is no NaN, and none is -0. There must be at least four. */
export function arePlainFloats(at: usize, end: usize): bool {
  let faults = inline.always(faultsOf(v128.load(end - 16)));
  for (; at + 16 < end; at += 16) faults = v128.or(faults, inline.always(faultsOf(v128.load(at))));
  return !v128.any_true(faults);
}

function faultsOf(floats: v128): v128 {
  const areLarge = v128.not(f32x4.lt(f32x4.abs(floats), f32x4.splat(16777216)));
  return v128.or(areLarge, i32x4.eq(floats, i32x4.splat(0x80000000)));
}
