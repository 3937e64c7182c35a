import fc from 'fast-check';
import { expect, test } from 'vitest';
import { arrayOf, checkTensor, floatTensor } from '../../src/core/tensor.js';
import { decodeTensor, encodeTensor } from '../../src/protocol/codec.js';

const CODECS = ['none', 'bf16', 'int8'];
const fromBits = (...words) => floatTensor([1, words.length], new Float32Array(Uint32Array.from(words).buffer));

function roundTrip(codec, tensor) {
  const encoded = encodeTensor(codec, tensor);
  checkTensor('act', encoded);
  return decodeTensor(codec, 'act', encoded, tensor.shape);
}

test('bf16 rounds to nearest, and ties to even', () => {
  const tensor = fromBits(0x3f807fff, 0x3f808000, 0x3f808001, 0x3f818000, 0xbf818000, 0x3fffffff, 0x80000000);
  expect([...encodeTensor('bf16', tensor).data]).toEqual([0x3f80, 0x3f80, 0x3f81, 0x3f82, 0xbf82, 0x4000, 0x8000]);
});

test('int8 gives each row its own scale, and takes 20 bytes for a row of 16', () => {
  const values = [127e-9, -3e-9, 0, 0, -254, 2];
  const { data } = roundTrip('int8', floatTensor([3, 2], Float32Array.from(values)));
  values.forEach((value, i) => expect(Math.abs(data[i] - value)).toBeLessThanOrEqual(Math.abs(value) * 1e-6));
  expect(encodeTensor('int8', floatTensor([10, 16], new Float32Array(160))).data.byteLength).toBe(200);
});

test.each(CODECS)('%s is off by at most half a step, at any shape and scale', (codec) => {
  const value = fc.float({ min: -(2 ** 127), max: 2 ** 127, noNaN: true });
  const tensors = fc.array(fc.nat(4), { maxLength: 3 }).chain((shape) => {
    const length = shape.reduce((a, b) => a * b, 1);
    const values = fc.array(value, { minLength: length, maxLength: length });
    return values.map((list) => floatTensor(shape, Float32Array.of(9, ...list).subarray(1)));
  });
  const property = fc.property(tensors, ({ shape, data }) => {
    const decoded = roundTrip(codec, floatTensor(shape, data));
    expect(decoded.shape).toEqual(shape);
    const width = data.length / (shape[0] ?? 1);
    data.forEach((original, i) => {
      const from = i - (i % width);
      const peak = Math.max(...data.subarray(from, from + width).map(Math.abs));
      const limit = { none: 0, bf16: Math.abs(original) / 256 + 2 ** -134, int8: peak / 253.9 + 2 ** -149 }[codec];
      expect(Math.abs(decoded.data[i] - original)).toBeLessThanOrEqual(limit);
    });
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test.each(CODECS)('%s lets no NaN or infinity through', (codec) => {
  for (const word of [0x7f800000, 0xff800000, 0x7fc00000, 0x7f800001, 0x7fffffff, 0xffffffff]) {
    expect(() => roundTrip(codec, fromBits(0x3f800000, word, 0x40000000))).toThrow(
      expect.objectContaining({ code: 'DIVERGED', publicReason: expect.stringMatching(/"act".*--lr/) }),
    );
  }
});

test('a NaN is found at any place, and the largest number passes', () => {
  const largest = new Array(9).fill(0xff7fffff);
  expect(() => roundTrip('none', fromBits(...largest))).not.toThrow();
  for (const at of largest.keys()) {
    expect(() => roundTrip('none', fromBits(...largest.with(at, 0x7fc00000)))).toThrow(/"act"/);
  }
});

test.each(CODECS)('%s decodes any bytes to finite values, or refuses them', (codec) => {
  const { dtype, shape, data } = encodeTensor(codec, floatTensor([2, 3], new Float32Array(6)));
  const byte = fc.oneof(fc.nat(255), fc.constantFrom(0x7f, 0x80, 0xff));
  const property = fc.property(fc.array(byte, { minLength: data.byteLength, maxLength: data.byteLength }), (bytes) => {
    try {
      const received = { dtype, shape, data: arrayOf(dtype, Uint8Array.from(bytes)) };
      return decodeTensor(codec, 'act', received, [2, 3]).data.every(Number.isFinite);
    } catch (error) {
      return error.code === 'DIVERGED';
    }
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test.each([
  ['none', 'none', [3, 2], /float32 \[2, 3\].*float32 \[3, 2\]/],
  ['none', 'none', [2, 3, 1], /float32 \[2, 3\].*float32 \[2, 3, 1\]/],
  ['none', 'bf16', [2, 3], /float32 \[2, 3\].*bfloat16 \[2, 3\]/],
  ['int8', 'int8', [2, 4], /int8 \[2, 7\].*int8 \[2, 8\].*float32 \[2, 4\]/],
])('sent as %s and read as %s %j, both forms are named', (sentAs, readAs, shape, message) => {
  const sent = encodeTensor(sentAs, floatTensor([2, 3], new Float32Array(6)));
  expect(() => decodeTensor(readAs, 'act', sent, shape)).toThrow(
    expect.objectContaining({ code: 'PROTOCOL_VIOLATION', message: expect.stringMatching(message) }),
  );
});
