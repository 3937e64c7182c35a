// How activations and gradients are written on the wire. A NaN or an infinity stays non-finite in every codec, so the
// receiver always notices it.
import { publicError } from '../core/errors.js';
import { type DType, elementCount, type FloatTensor, floatTensor, formatShape, type Tensor } from '../core/tensor.js';
import { flagOf, quoted } from '../core/text.js';

export type Codec = 'none' | 'bf16' | 'int8';

const EXPONENT_BITS = 0x7f800000;
const EXPONENT_ONE = 0x00800000;
const MAGNITUDE_BITS = 0x7fffffff;
const BF16_NAN = 0x7fc0;
/** An int8 row begins with its largest magnitude, a little-endian float32, for which the value 127 stands. */
const PEAK_BYTES = 4;
const INT8_PEAK = 127;

const bitsOf = ({ buffer, byteOffset, length }: Float32Array): Int32Array => new Int32Array(buffer, byteOffset, length);
const viewOf = ({ buffer, byteOffset, length }: Int8Array): DataView => new DataView(buffer, byteOffset, length);

/** Rows run along the first dimension. */
function rowsOf(shape: readonly number[]): { rowCount: number; width: number } {
  return { rowCount: shape.at(0) ?? 1, width: elementCount(shape.slice(1)) };
}

function wireFormOf(codec: Codec, shape: readonly number[]): { dtype: DType; shape: readonly number[] } {
  if (codec !== 'int8') return { dtype: codec === 'bf16' ? 'bfloat16' : 'float32', shape };
  const { rowCount, width } = rowsOf(shape);
  return { dtype: 'int8', shape: [rowCount, PEAK_BYTES + width] };
}

export function encodeTensor(codec: Codec, tensor: FloatTensor): Tensor {
  if (codec === 'none') return tensor;
  const data = codec === 'bf16' ? encodeBf16(tensor.data) : encodeInt8(tensor);
  return { data, ...wireFormOf(codec, tensor.shape) };
}

/** Decodes a tensor from the peer, which must stand for finite float32 values of the given shape. */
export function decodeTensor(codec: Codec, name: string, received: Tensor, shape: readonly number[]): FloatTensor {
  checkWireForm(codec, name, received, shape);
  let values = received.data as Float32Array;
  if (codec === 'bf16') values = decodeBf16(received.data as Uint16Array);
  if (codec === 'int8') values = decodeInt8(received.data as Int8Array, shape);
  if (isAllFinite(values)) return floatTensor(shape, values);
  throw publicError(
    'DIVERGED',
    `Training diverged: the tensor ${quoted(name)} holds NaN or infinity. ` +
      `Lower ${flagOf('lr')}, and check the data for extreme values.`,
  );
}

function checkWireForm(codec: Codec, name: string, received: Tensor, shape: readonly number[]): void {
  const expected = wireFormOf(codec, shape);
  const hasShape =
    received.shape.length === expected.shape.length && received.shape.every((size, i) => size === expected.shape[i]);
  if (received.dtype === expected.dtype && hasShape) return;
  const origin = codec === 'none' ? '' : ` (float32 ${formatShape(shape)} under ${flagOf('codec')} ${codec})`;
  throw publicError(
    'PROTOCOL_VIOLATION',
    `The tensor ${quoted(name)} came as ${received.dtype} ${formatShape(received.shape)}, where ` +
      `${expected.dtype} ${formatShape(expected.shape)}${origin} was expected. Check that the two models fit together.`,
  );
}

function isAllFinite(values: Float32Array): boolean {
  const bits = bitsOf(values);
  // Adding 1 to an exponent that is all ones carries into the sign bit. Four values a turn take half the time.
  let carries = 0;
  let i = 0;
  for (; i + 4 <= bits.length; i += 4) {
    carries |=
      ((bits[i] & EXPONENT_BITS) + EXPONENT_ONE) |
      ((bits[i + 1] & EXPONENT_BITS) + EXPONENT_ONE) |
      ((bits[i + 2] & EXPONENT_BITS) + EXPONENT_ONE) |
      ((bits[i + 3] & EXPONENT_BITS) + EXPONENT_ONE);
  }
  for (; i < bits.length; i++) carries |= (bits[i] & EXPONENT_BITS) + EXPONENT_ONE;
  return carries >= 0;
}

function encodeBf16(values: Float32Array): Uint16Array {
  const bits = bitsOf(values);
  const halves = new Uint16Array(bits.length);
  for (let i = 0; i < bits.length; i++) {
    const word = bits[i];
    // Adding the lowest kept bit sends ties to even. A NaN is not rounded, since the carry could make it zero.
    halves[i] = (word & MAGNITUDE_BITS) > EXPONENT_BITS ? BF16_NAN : (word + 0x7fff + ((word >> 16) & 1)) >> 16;
  }
  return halves;
}

function decodeBf16(halves: Uint16Array): Float32Array {
  const bits = new Int32Array(halves.length);
  for (let i = 0; i < halves.length; i++) bits[i] = halves[i] << 16;
  return new Float32Array(bits.buffer);
}

function encodeInt8({ shape, data }: FloatTensor): Int8Array {
  const { rowCount, width } = rowsOf(shape);
  const bits = bitsOf(data);
  const packed = new Int8Array(rowCount * (PEAK_BYTES + width));
  const view = viewOf(packed);
  for (let row = 0; row < rowCount; row++) {
    const from = row * width;
    const peakAt = row * (PEAK_BYTES + width);
    // As integers, magnitudes keep their order, and infinity and NaN stand above them all.
    let peakBits = 0;
    for (let i = 0; i < width; i++) peakBits = Math.max(peakBits, bits[from + i] & MAGNITUDE_BITS);
    view.setInt32(peakAt, peakBits, true);
    if (peakBits === 0 || peakBits >= EXPONENT_BITS) continue;
    const scale = INT8_PEAK / view.getFloat32(peakAt, true);
    // Truncating a value shifted above zero rounds it, and is much faster than Math.round.
    for (let i = 0; i < width; i++) packed[peakAt + PEAK_BYTES + i] = ((data[from + i] * scale + 128.5) | 0) - 128;
  }
  return packed;
}

function decodeInt8(packed: Int8Array, shape: readonly number[]): Float32Array {
  const { rowCount, width } = rowsOf(shape);
  const values = new Float32Array(rowCount * width);
  const view = viewOf(packed);
  for (let row = 0; row < rowCount; row++) {
    const peakAt = row * (PEAK_BYTES + width);
    const scale = view.getFloat32(peakAt, true) / INT8_PEAK;
    for (let i = 0; i < width; i++) values[row * width + i] = packed[peakAt + PEAK_BYTES + i] * scale;
  }
  return values;
}
