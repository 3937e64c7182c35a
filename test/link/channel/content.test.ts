import fc from 'fast-check';
import { expect, test } from 'vitest';
import { checkSize, packContent, unpackContent } from '../../../src/link/channel/content.js';
import { arrayOf, bytesOf, bytesPerElement, checkTensor, dtypeOfCode, elementCount } from '../../../src/core/tensor.js';

const SEEDED = { seed: 1, numRuns: 500 };
const dtype = fc.oneof(fc.constant('string'), fc.nat(25).map(dtypeOfCode).filter(Boolean));
const shape = fc.array(fc.nat(3), { maxLength: 3 });
const exactly = (length) => ({ minLength: length, maxLength: length });

const tensor = fc.tuple(dtype, shape).chain(([type, sizes]) => {
  const count = elementCount(sizes);
  const data =
    type === 'string'
      ? fc.array(fc.uint8Array(), exactly(count))
      : fc.uint8Array(exactly(count * bytesPerElement(type))).map((bytes) => arrayOf(type, bytes));
  return data.map((values) => ({ dtype: type, shape: sizes, data: values }));
});

function receive(type, sizes, bytes) {
  const head = { name: 'x', dtype: type, shape: sizes, size: bytes.length };
  checkSize(head);
  return unpackContent(head, bytes);
}

test('contents come back bit for bit, as plain arrays, at any alignment', () => {
  const bits = ({ data }) => (Array.isArray(data) ? data : bytesOf(data));
  const check = (sent, offset) => {
    const bytes = Buffer.concat([Buffer.alloc(offset), packContent(sent)]).subarray(offset);
    const received = receive(sent.dtype, sent.shape, bytes);
    expect(received.data.constructor).toBe(sent.data.constructor);
    expect(bits(received)).toStrictEqual(bits(sent));
  };
  fc.assert(fc.property(tensor, fc.nat(7), check), SEEDED);
});

test('any bytes under any shape give a tensor that agrees with its shape, or a PROTOCOL_VIOLATION', () => {
  const anyShape = fc.oneof(shape, fc.array(fc.oneof(fc.nat(2), fc.maxSafeNat()), { maxLength: 32, size: 'max' }));
  const bytes = fc.uint8Array({ max: 2, maxLength: 16, size: 'max' });
  const outcomes = new Set();
  const check = (type, sizes, content) => {
    try {
      checkTensor('x', receive(type, sizes, content));
      outcomes.add('read');
    } catch (error) {
      outcomes.add(error.code);
    }
  };
  fc.assert(fc.property(dtype, anyShape, bytes, check), { ...SEEDED, numRuns: 3000 });
  expect([...outcomes].sort()).toEqual(['PROTOCOL_VIOLATION', 'read']);
});
