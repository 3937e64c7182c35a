// TensorFlow's TensorProto.
import { memoryBytes, violation } from '../../channel/message.js';
import {
  MAX_RANK,
  arrayOf,
  bytesOf,
  bytesPerElement,
  dtypeCode,
  dtypeOfCode,
  elementCount,
  formatShape,
} from '../../../core/tensor.js';
import type { DType, Tensor } from '../../../core/tensor.js';
import { Reader, WIRE, Writer } from '../grpc/protobuf.js';
import { STRING_FIELD, readStrings, readTypedList } from './typed-lists.js';

const CONTENT_FIELD = 4;
const UNKNOWN_SIZE = -1;
const SMALLEST_VIEW_BYTES = 2 ** 14;

export function isWorthAligning(bytes: Uint8Array): boolean {
  return bytes.length >= SMALLEST_VIEW_BYTES;
}

/**
 * A view keeps its whole message in memory, so bytes are viewed only if they fill most of it, and are otherwise copied.
 */
function isWorthViewing(bytes: Uint8Array): boolean {
  return isWorthAligning(bytes) && bytes.length * 1.25 >= bytes.buffer.byteLength;
}

/** Numbers go as `tensor_content`, last, which every TensorFlow reads. The writer refers to the tensor's memory. */
export function encodeTensorProto({ dtype, shape, data }: Tensor): Writer {
  const dimensions = shape.reduce((list, size) => list.message(2, new Writer().number(1, size)), new Writer());
  const writer = new Writer().number(1, dtypeCode(dtype)).message(2, dimensions);
  if (Array.isArray(data)) return data.reduce((list, item) => list.bytes(STRING_FIELD, item), writer);
  return data.length > 0 ? writer.bytes(CONTENT_FIELD, bytesOf(data)) : writer;
}

/** `checkBytes` sees the size that the tensor will take, and may throw, before anything is allocated. */
export function decodeTensorProto(bytes: Buffer, checkBytes: (bytes: number) => void): Tensor {
  const { dtype, sizes, content } = readHeader(bytes);
  if (dtype === 'string') {
    if (content.length > 0) throw violation('a string tensor has tensor_content');
    const shape = resolveShape(sizes, 0);
    checkBytes(memoryBytes(dtype, shape, 0));
    const data = readStrings(bytes, elementCount(shape));
    const stringBytes = data.reduce((total, item) => total + item.length, 0);
    checkBytes(memoryBytes(dtype, shape, stringBytes));
    return { dtype, shape, data };
  }
  const shape = resolveShape(sizes, content.length / bytesPerElement(dtype));
  const size = elementCount(shape) * bytesPerElement(dtype);
  checkBytes(size);
  if (content.length === 0) return { dtype, shape, data: arrayOf(dtype, readTypedList(bytes, dtype, size)) };
  if (content.length !== size) throw violation(`a tensor of ${size} bytes has ${content.length} bytes of content`);
  return { dtype, shape, data: arrayOf(dtype, isWorthViewing(content) ? content : new Uint8Array(content)) };
}

function readHeader(bytes: Buffer): { dtype: DType; sizes: number[]; content: Uint8Array } {
  let code = 0;
  let content: Uint8Array = new Uint8Array();
  const sizes: number[] = [];
  for (const reader = new Reader(bytes); reader.next();) {
    if (reader.field === 1) code = reader.number();
    else if (reader.field === 2) readSizes(reader.message(), sizes);
    else if (reader.field === CONTENT_FIELD) content = reader.bytes();
    else reader.skip();
  }
  const dtype = dtypeOfCode(code);
  if (!dtype) throw violation(`a tensor has the unknown dtype ${code}`);
  return { dtype, sizes, content };
}

function readSizes(shape: Reader, sizes: number[]): void {
  while (shape.next()) {
    if (shape.field !== 2) shape.skip();
    else if (sizes.push(readSize(shape.message())) > MAX_RANK)
      throw violation(`a tensor has over ${MAX_RANK} dimensions`);
  }
}

function readSize(dimension: Reader): number {
  let size = 0;
  while (dimension.next()) {
    if (dimension.field === 1 && dimension.wireType === WIRE.varint)
      size = Number(BigInt.asIntN(64, dimension.bigVarint()));
    else dimension.skip();
  }
  return size;
}

/** As in NumPy's reshape, one size may be -1 and then follows from the number of elements in `tensor_content`. */
function resolveShape(sizes: number[], contentCount: number): number[] {
  const unknownAt = contentCount > 0 ? sizes.indexOf(UNKNOWN_SIZE) : -1;
  const shape = unknownAt < 0 ? sizes : sizes.with(unknownAt, contentCount / elementCount(sizes.with(unknownAt, 1)));
  if (shape.every((size) => Number.isSafeInteger(size) && size >= 0)) return shape;
  throw violation(`a tensor has the impossible shape ${formatShape(sizes)}`);
}
