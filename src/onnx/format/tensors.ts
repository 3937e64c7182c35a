import { arrayOf, bytesOf, bytesPerElement, elementCount } from '../../core/tensor.js';
import type { DType, NumericArray, NumericDType } from '../../core/tensor.js';
import type { OnnxTensor, ValueInfo } from './messages.js';

/** ONNX's number for each dtype that ONNX Runtime exchanges with JavaScript. */
export const DATA_TYPES = {
  float32: 1,
  uint8: 2,
  int8: 3,
  uint16: 4,
  int16: 5,
  int32: 6,
  int64: 7,
  bool: 9,
  float16: 10,
  float64: 11,
  uint32: 12,
  uint64: 13,
} as const satisfies Partial<Record<NumericDType, number>>;

export type OnnxDType = keyof typeof DATA_TYPES;

export function dtypeOf(dataType: number | undefined): OnnxDType | undefined {
  return (Object.keys(DATA_TYPES) as OnnxDType[]).find((dtype) => DATA_TYPES[dtype] === dataType);
}

export function isFloat(dtype: DType | undefined): boolean {
  return dtype === 'float32' || dtype === 'float64' || dtype === 'float16';
}

export function zerosOf(dtype: NumericDType, shape: readonly number[]): NumericArray {
  return arrayOf(dtype, new Uint8Array(elementCount(shape) * bytesPerElement(dtype)));
}

/** The values as little-endian bytes, whichever field holds them. */
export function rawDataOf(tensor: OnnxTensor): Uint8Array | undefined {
  if (tensor.rawData) return tensor.rawData;
  switch (dtypeOf(tensor.dataType)) {
    case 'float32':
      return bytesOf(Float32Array.from(tensor.floatData ?? []));
    case 'float64':
      return bytesOf(Float64Array.from(tensor.doubleData ?? []));
    case 'int64':
      return bytesOf(BigInt64Array.from(tensor.int64Data ?? []));
    case 'int32':
      return bytesOf(Int32Array.from(tensor.int32Data ?? []));
    case 'bool':
      return Uint8Array.from(tensor.int32Data ?? []);
    default:
      return undefined;
  }
}

/** A float32 tensor's values, or its first few; a view of the file where that is aligned. */
export function floatsOf(tensor: OnnxTensor, maxCount = Infinity): Float32Array {
  return arrayOf('float32', rawDataOf(tensor)?.subarray(0, 4 * maxCount) ?? new Uint8Array()) as Float32Array;
}

export function toNumbers(data: NumericArray): number[] {
  return Array.from<number | bigint, number>(data, Number);
}

export function numbersOf(tensor: OnnxTensor): number[] {
  const dtype = dtypeOf(tensor.dataType);
  const bytes = rawDataOf(tensor);
  return dtype && bytes ? toNumbers(arrayOf(dtype, bytes)) : [];
}

export function makeTensor(name: string, dims: readonly number[], data: Float32Array | BigInt64Array): OnnxTensor {
  const dataType = data instanceof Float32Array ? DATA_TYPES.float32 : DATA_TYPES.int64;
  return { name, dims: [...dims], dataType, rawData: bytesOf(data) };
}

/** A string in `shape` names a dimension of any size, and `null` leaves one open. Without `shape`, the rank is open. */
export function makeValueInfo(name: string, dtype: DType, shape?: readonly (number | string | null)[]): ValueInfo {
  const dims = shape?.map((size) => (typeof size === 'number' ? { size } : { symbol: size ?? undefined }));
  return { name, type: { tensor: { dataType: DATA_TYPES[dtype as OnnxDType], shape: dims && { dims } } } };
}
