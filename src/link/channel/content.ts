// A tensor's values as bytes, in our own protocol: little-endian numbers, or strings behind 32-bit lengths.
import { arrayOf, bytesOf, bytesPerElement, elementCount, formatShape } from '../../core/tensor.js';
import type { Tensor } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import type { Head } from './frame.js';
import { STRING_PREFIX_BYTES, contentBytes, violation } from './message.js';

export function packContent(tensor: Tensor): Uint8Array {
  if (!Array.isArray(tensor.data)) return bytesOf(tensor.data);
  const bytes = Buffer.allocUnsafe(contentBytes(tensor));
  let at = 0;
  for (const item of tensor.data) {
    at = bytes.writeUInt32LE(item.length, at);
    bytes.set(item, at);
    at += item.length;
  }
  return bytes;
}

/** Throws if a head's shape and size disagree. */
export function checkSize({ name, dtype, shape, size }: Head): void {
  const count = elementCount(shape);
  const fits = dtype === 'string' ? size >= count * STRING_PREFIX_BYTES : size === count * bytesPerElement(dtype);
  if (!fits) throw violation(`the tensor ${quoted(name)} is ${dtype} ${formatShape(shape)} but has ${size} bytes`);
}

export function unpackContent({ name, dtype, shape }: Head, bytes: Uint8Array): Tensor {
  if (dtype !== 'string') return { dtype, shape, data: arrayOf(dtype, bytes) };
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const plain = new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length); // Never a Buffer, whatever came.
  const data: Uint8Array[] = [];
  const count = elementCount(shape);
  let at = 0;
  while (data.length < count && at + STRING_PREFIX_BYTES <= bytes.length) {
    const from = at + STRING_PREFIX_BYTES;
    at = from + view.getUint32(at, true);
    data.push(plain.subarray(from, at));
  }
  if (data.length < count || at !== bytes.length) throw violation(`the strings of ${quoted(name)} do not fill it`);
  return { dtype, shape, data };
}
