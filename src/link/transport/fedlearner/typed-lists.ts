// The values of a TensorProto that has no `tensor_content`. A short list's last value fills the rest of the shape,
// and an empty list leaves zeros.
import { violation } from '../../channel/message.js';
import { bytesPerElement } from '../../../core/tensor.js';
import type { NumericDType } from '../../../core/tensor.js';
import { Reader, WIRE } from '../grpc/protobuf.js';

export const STRING_FIELD = 8;
const MAX_VARINT_BITS = 70;

/** Each dtype's typed list: its field, and the width of an entry, or 0 for varints. The rest are in `int_val`. */
const TYPED_LISTS: Partial<Record<NumericDType, [field: number, entryBytes: number]>> = {
  float32: [5, 4],
  float64: [6, 8],
  complex64: [9, 4],
  int64: [10, 0],
  bool: [11, 0],
  complex128: [12, 8],
  float16: [13, 0],
  bfloat16: [13, 0],
  uint32: [16, 0],
  uint64: [17, 0],
  float8_e5m2: [18, 1],
  float8_e4m3fn: [18, 1],
};
const INT_LIST: [number, number] = [7, 0];

const tooLong = (): Error => violation('a tensor has more values than its shape');

export function readStrings(bytes: Buffer, count: number): Uint8Array[] {
  const items: Uint8Array[] = [];
  for (const reader = new Reader(bytes); reader.next();) {
    if (reader.field !== STRING_FIELD) reader.skip();
    else if (items.push(new Uint8Array(reader.bytes())) > count) throw tooLong();
  }
  const last = items.at(-1) ?? new Uint8Array();
  while (items.length < count) items.push(last);
  return items;
}

/** The values' little-endian bytes, `size` of them. */
export function readTypedList(bytes: Buffer, dtype: NumericDType, size: number): Uint8Array {
  const [field, entryBytes] = TYPED_LISTS[dtype] ?? INT_LIST;
  const elementBytes = bytesPerElement(dtype);
  const values = Buffer.from(new ArrayBuffer(size));
  let filled = 0;
  for (const reader = new Reader(bytes); reader.next();) {
    if (reader.field !== field) reader.skip();
    else if (entryBytes === 0) filled = unpackVarints(readRun(reader, entryBytes), dtype, values, filled);
    else {
      const run = readRun(reader, entryBytes);
      if (filled + run.length > size) throw tooLong();
      filled += run.copy(values, filled);
    }
  }
  if (filled % elementBytes !== 0) throw violation('a tensor ends in part of a value');
  if (filled > 0) values.fill(values.subarray(filled - elementBytes, filled), filled);
  return new Uint8Array(values.buffer);
}

/** One occurrence of a list's field, in packed form whether or not it came so. */
function readRun(reader: Reader, entryBytes: number): Buffer {
  const unpackedType = { 0: WIRE.varint, 4: WIRE.fixed32, 8: WIRE.fixed64 }[entryBytes];
  if (reader.wireType !== unpackedType) return reader.bytes();
  if (entryBytes > 0) return reader.fixed(entryBytes);
  const varint: number[] = [];
  do varint.push(reader.fixed(1)[0]);
  while (varint[varint.length - 1] >= 128 && varint.length * 7 < MAX_VARINT_BITS);
  return Buffer.from(varint);
}

/** Returns the new `filled`. Fedlearner sends every bool and uint16 this way, so it avoids BigInt. */
function unpackVarints(run: Buffer, dtype: NumericDType, values: Buffer, filled: number): number {
  const elementBytes = bytesPerElement(dtype);
  for (let at = 0; at < run.length;) {
    let low = 0;
    let high = 0;
    for (let shift = 0, hasMore = true; hasMore; shift += 7) {
      if (at === run.length || shift === MAX_VARINT_BITS) throw violation('a number is cut short or out of range');
      const bits = run[at] & 127;
      hasMore = run[at++] >= 128;
      if (shift < 32) low |= bits << shift;
      if (shift >= 28) high |= shift < 32 ? bits >>> (32 - shift) : bits << (shift - 32);
    }
    if (filled === values.length) throw tooLong();
    if (dtype === 'bool') low = Number((low | high) !== 0);
    for (let byte = 0; byte < elementBytes; byte++) values[filled++] = (byte < 4 ? low : high) >>> (8 * (byte % 4));
  }
  return filled;
}
