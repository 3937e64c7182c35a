// Tensors, which the link carries and the models compute with, and helpers for the typed arrays inside them.
import { MessageChannel } from 'node:worker_threads';
import type { MessagePort } from 'node:worker_threads';
import { FedbridgeError } from './errors.js';

/** Each numeric dtype's array, how many entries make one element, and its number on the wire (TensorFlow's). */
const NUMERIC_DTYPES = {
  float32: { array: Float32Array, entries: 1, code: 1 },
  float64: { array: Float64Array, entries: 1, code: 2 },
  int32: { array: Int32Array, entries: 1, code: 3 },
  uint8: { array: Uint8Array, entries: 1, code: 4 },
  int16: { array: Int16Array, entries: 1, code: 5 },
  int8: { array: Int8Array, entries: 1, code: 6 },
  complex64: { array: Float32Array, entries: 2, code: 8 },
  int64: { array: BigInt64Array, entries: 1, code: 9 },
  bool: { array: Uint8Array, entries: 1, code: 10 },
  qint8: { array: Int8Array, entries: 1, code: 11 },
  quint8: { array: Uint8Array, entries: 1, code: 12 },
  qint32: { array: Int32Array, entries: 1, code: 13 },
  bfloat16: { array: Uint16Array, entries: 1, code: 14 },
  qint16: { array: Int16Array, entries: 1, code: 15 },
  quint16: { array: Uint16Array, entries: 1, code: 16 },
  uint16: { array: Uint16Array, entries: 1, code: 17 },
  complex128: { array: Float64Array, entries: 2, code: 18 },
  float16: { array: Uint16Array, entries: 1, code: 19 },
  uint32: { array: Uint32Array, entries: 1, code: 22 },
  uint64: { array: BigUint64Array, entries: 1, code: 23 },
  float8_e5m2: { array: Uint8Array, entries: 1, code: 24 },
  float8_e4m3fn: { array: Uint8Array, entries: 1, code: 25 },
} as const;

const STRING_CODE = 7;
export const MAX_RANK = 32;

export type NumericDType = keyof typeof NUMERIC_DTYPES;
export type DType = NumericDType | 'string';

export type NumericArray =
  | Float32Array
  | Float64Array
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Uint8Array
  | Uint16Array
  | Uint32Array
  | BigUint64Array;

/** Row-major values. 16-bit and 8-bit floats are their bits, complex numbers are pairs, strings are bytes. */
export interface Tensor<Data extends NumericArray | Uint8Array[] = NumericArray | Uint8Array[]> {
  dtype: DType;
  shape: readonly number[];
  data: Data;
}

export type FloatTensor = Tensor<Float32Array>;
export type Tensors = Record<string, Tensor>;

/** One input or output of a model. */
export interface TensorSpec {
  name: string;
  dtype: DType;
  /** `null` stands for a dimension of any size, such as the batch. */
  shape: readonly (number | null)[];
  /** For an integer input that looks up embeddings: for each of its columns, the rows of the smallest table. */
  tableRows?: readonly number[];
}

export function floatTensor(shape: readonly number[], data: Float32Array): FloatTensor {
  return { dtype: 'float32', shape, data };
}

export function elementCount(shape: readonly number[]): number {
  return shape.includes(0) ? 0 : shape.reduce((product, size) => product * size, 1);
}

export function bytesPerElement(dtype: NumericDType): number {
  const { array, entries } = NUMERIC_DTYPES[dtype];
  return array.BYTES_PER_ELEMENT * entries;
}

export function dtypeCode(dtype: DType): number {
  return dtype === 'string' ? STRING_CODE : NUMERIC_DTYPES[dtype].code;
}

const DTYPES_BY_CODE = new Map(
  ([...Object.keys(NUMERIC_DTYPES), 'string'] as DType[]).map((dtype) => [dtypeCode(dtype), dtype]),
);

export function dtypeOfCode(code: number): DType | undefined {
  return DTYPES_BY_CODE.get(code);
}

/** The array's own bytes, not a copy. */
export function bytesOf(array: NumericArray): Uint8Array {
  return new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
}

/** Views the bytes as values of the dtype, copying only if they are not aligned. */
export function arrayOf(dtype: NumericDType, bytes: Uint8Array): NumericArray {
  const { array } = NUMERIC_DTYPES[dtype];
  const aligned = bytes.byteOffset % array.BYTES_PER_ELEMENT === 0 ? bytes : new Uint8Array(bytes);
  return new array(aligned.buffer as ArrayBuffer, aligned.byteOffset, aligned.length / array.BYTES_PER_ELEMENT);
}

export function formatShape(shape: readonly (number | null)[]): string {
  return `[${shape.map((size) => size ?? '?').join(', ')}]`;
}

function faultOf(tensor: Partial<Tensor> | undefined): string | undefined {
  const { dtype, shape, data } = tensor ?? {};
  if (dtype === undefined || (dtype !== 'string' && !Object.hasOwn(NUMERIC_DTYPES, dtype))) {
    return `has the unknown dtype ${String(dtype)}`;
  }
  const isSize = (size: number): boolean => Number.isSafeInteger(size) && size >= 0;
  if (!Array.isArray(shape) || shape.length > MAX_RANK || !shape.every(isSize)) {
    return `needs a shape of at most ${MAX_RANK} whole numbers, none negative`;
  }
  let entries = 1;
  if (dtype === 'string') {
    if (!Array.isArray(data) || !data.every((item) => item instanceof Uint8Array))
      return 'needs an array of Uint8Array';
  } else {
    const { array } = NUMERIC_DTYPES[dtype];
    if (!(data instanceof array)) return `is ${dtype}, so its data must be a ${array.name}`;
    entries = NUMERIC_DTYPES[dtype].entries;
  }
  const expected = elementCount(shape) * entries;
  if (data.length === expected) return undefined;
  return `has the shape ${formatShape(shape)}, which needs ${expected} values, but holds ${data.length}`;
}

/** Throws unless a caller's tensor agrees with its own dtype and shape. */
export function checkTensor(name: string, tensor: Tensor): void {
  const fault = faultOf(tensor);
  if (fault) throw new FedbridgeError('INVALID_ARGUMENT', `The tensor "${name}" ${fault}.`);
}

/** A smaller array costs less to leave to the collector. */
const SMALLEST_FREED_BYTES = 2 ** 13;

let nowhere: MessagePort | undefined;

function closedPort(): MessagePort {
  const { port1 } = new MessageChannel();
  port1.close();
  return port1;
}

/**
 * Frees tensors that nothing will read again, which leaves their arrays empty. The next step then reuses the same
 * memory while it is still in the CPU's cache. Memory left to the garbage collector costs ten times as much to fill.
 */
export function freeTensors(tensors: Iterable<Tensor | undefined>): void {
  const arrays: ArrayBufferView[] = [];
  for (const tensor of tensors) if (tensor && !Array.isArray(tensor.data)) arrays.push(tensor.data);
  freeArrays(arrays);
}

/** The same for plain arrays. One that is only a part of its buffer is left alone. */
export function freeArrays(arrays: readonly ArrayBufferView[]): void {
  const buffers: ArrayBuffer[] = [];
  for (const { buffer, byteLength } of arrays) {
    const ownsBuffer = byteLength >= SMALLEST_FREED_BYTES && byteLength === buffer.byteLength;
    if (ownsBuffer && buffer instanceof ArrayBuffer && !buffers.includes(buffer)) buffers.push(buffer);
  }
  // Node 20 has no ArrayBuffer.transfer. A closed port takes what is transferred to it, and drops it at once.
  if (buffers.length > 0) (nowhere ??= closedPort()).postMessage(undefined, buffers);
}

/** The pieces end to end, in a new array. */
export function concatenated<Values extends Int32Array | Float32Array>(
  Type: new (length: number) => Values,
  pieces: readonly ArrayLike<number>[],
): Values {
  const whole = new Type(pieces.reduce((sum, { length }) => sum + length, 0));
  let at = 0;
  for (const piece of pieces) {
    whole.set(piece, at);
    at += piece.length;
  }
  return whole;
}

export function joined(pieces: readonly Float32Array[]): Float32Array {
  return concatenated(Float32Array, pieces);
}
