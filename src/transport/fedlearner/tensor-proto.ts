// TensorFlow's TensorProto.
import { isWorthViewing } from '../../channel/content.js';
import { memoryBytes, violation } from '../../channel/message.js';
import {
  MAX_RANK,
  arrayOf,
  bytesOf,
  bytesPerElement,
  dtypeCode,
  dtypeOfCode,
  elementCount,
} from '../../core/tensor.js';
import type { DType, NumericDType, Tensor } from '../../core/tensor.js';
import { Reader, WIRE, Writer } from '../protobuf.js';

const CONTENT_FIELD = 4;
const STRING_FIELD = 8;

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

/** Numbers go as `tensor_content`, last, which every TensorFlow reads. The writer refers to the tensor's memory. */
export function encodeTensorProto({ dtype, shape, data }: Tensor): Writer {
  const dimensions = shape.reduce((list, size) => list.message(2, new Writer().number(1, size)), new Writer());
  const writer = new Writer().number(1, dtypeCode(dtype)).message(2, dimensions);
  if (Array.isArray(data)) return data.reduce((list, item) => list.bytes(STRING_FIELD, item), writer);
  return data.length > 0 ? writer.bytes(CONTENT_FIELD, bytesOf(data)) : writer;
}

/** `checkBytes` sees the size that the tensor will take, and may throw, before anything is allocated. */
export function decodeTensorProto(bytes: Buffer, checkBytes: (bytes: number) => void): Tensor {
  const { dtype, shape, content } = readHeader(bytes);
  const count = elementCount(shape);
  if (dtype === 'string') {
    if (content.length > 0) throw violation('a string tensor has tensor_content');
    checkBytes(memoryBytes(dtype, shape, 0));
    const data = readStrings(bytes, count);
    checkBytes(
      memoryBytes(
        dtype,
        shape,
        data.reduce((total, item) => total + item.length, 0),
      ),
    );
    return { dtype, shape, data };
  }
  const size = count * bytesPerElement(dtype);
  checkBytes(size);
  if (content.length === 0) return { dtype, shape, data: arrayOf(dtype, readTypedList(bytes, dtype, size)) };
  if (content.length !== size) throw violation(`a tensor of ${size} bytes has ${content.length} bytes of content`);
  return { dtype, shape, data: arrayOf(dtype, isWorthViewing(content) ? content : new Uint8Array(content)) };
}

function readHeader(bytes: Buffer): { dtype: DType; shape: number[]; content: Uint8Array } {
  let code = 0;
  let content: Uint8Array = new Uint8Array();
  const shape: number[] = [];
  for (const reader = new Reader(bytes); reader.next();) {
    if (reader.field === 1) code = reader.number();
    else if (reader.field === 2) readShape(reader.message(), shape);
    else if (reader.field === CONTENT_FIELD) content = reader.bytes();
    else reader.skip();
  }
  const dtype = dtypeOfCode(code);
  if (!dtype) throw violation(`a tensor has the unknown dtype ${code}`);
  return { dtype, shape, content };
}

function readShape(reader: Reader, shape: number[]): void {
  while (reader.next()) {
    if (reader.field !== 2) reader.skip();
    else if (shape.push(reader.message().firstNumber()) > MAX_RANK) {
      throw violation(`a tensor has over ${MAX_RANK} dimensions`);
    }
  }
}

const tooLong = (): Error => violation('a tensor has more values than its shape');

function readStrings(bytes: Buffer, count: number): Uint8Array[] {
  const items: Uint8Array[] = [];
  for (const reader = new Reader(bytes); reader.next();) {
    if (reader.field !== STRING_FIELD) reader.skip();
    else if (items.push(new Uint8Array(reader.bytes())) > count) throw tooLong();
  }
  const last = items.at(-1) ?? new Uint8Array();
  while (items.length < count) items.push(last);
  return items;
}

/** The values' little-endian bytes. A short list's last value fills the rest, and an empty one leaves zeros. */
function readTypedList(bytes: Buffer, dtype: NumericDType, size: number): Uint8Array {
  const [field, entryBytes] = TYPED_LISTS[dtype] ?? INT_LIST;
  const elementBytes = bytesPerElement(dtype);
  const values = Buffer.from(new ArrayBuffer(size));
  const integer = Buffer.alloc(8);
  let filled = 0;
  const readEntry = (reader: Reader): void => {
    if (filled >= size) throw tooLong();
    if (entryBytes === 0) {
      const value = reader.bigVarint();
      integer.writeBigUInt64LE(dtype === 'bool' ? BigInt(value !== 0n) : value);
    }
    filled += (entryBytes === 0 ? integer.subarray(0, elementBytes) : reader.fixed(entryBytes)).copy(values, filled);
  };
  const unpackedType = { 0: WIRE.varint, 4: WIRE.fixed32, 8: WIRE.fixed64 }[entryBytes];
  for (const reader = new Reader(bytes); reader.next();) {
    if (reader.field !== field) reader.skip();
    else if (reader.wireType === unpackedType) readEntry(reader);
    else for (const packed = reader.message(); !packed.isDone;) readEntry(packed);
  }
  if (filled % elementBytes !== 0) throw violation('a complex tensor has half a value');
  if (filled > 0) values.fill(values.subarray(filled - elementBytes, filled), filled);
  return new Uint8Array(values.buffer);
}
