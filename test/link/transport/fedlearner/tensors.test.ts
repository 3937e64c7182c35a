import { loadSync } from '@grpc/proto-loader';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { FedbridgeError } from '../../../../src/core/errors.js';
import {
  arrayOf,
  bytesOf,
  bytesPerElement,
  checkTensor,
  dtypeCode,
  elementCount,
} from '../../../../src/core/tensor.js';
import { decodeEnvelope, encodeEnvelope, isSuccess } from '../../../../src/link/transport/fedlearner/envelopes.js';
import { decodeTensorProto, encodeTensorProto } from '../../../../src/link/transport/fedlearner/tensor-proto.js';
import { fixture } from '../../../support/scratch.js';
import { decode, encode, hex, recording } from './peer.js';

const CASES = recording('tensors');
const VALID = CASES.filter(({ error }) => !error);
const SEEDED = { seed: 20_240_101, numRuns: 300 };
const LISTS = loadSync(fixture('fedlearner', 'typed-lists.proto'));

function atMostOneMiB(bytes) {
  if (bytes > 2 ** 20) throw new FedbridgeError('LIMIT_EXCEEDED', 'Too large.');
}
const read = (bytes) => decodeTensorProto(bytes, atMostOneMiB);
const withCode = (code) => expect.objectContaining({ code });

/** The exponent and fraction bits of the floats that are held as their bits. */
const SMALL_FLOATS = { float16: [5, 10], bfloat16: [8, 7], float8_e5m2: [5, 2], float8_e4m3fn: [4, 3] };

function smallFloat(bits, [exponentBits, fractionBits]) {
  const sign = bits >> (exponentBits + fractionBits) ? -1 : 1;
  const exponent = (bits >> fractionBits) % 2 ** exponentBits;
  const fraction = (bits % 2 ** fractionBits) / 2 ** fractionBits;
  if (exponent === 2 ** exponentBits - 1) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? 1 + fraction : 2 * fraction) * 2 ** (exponent + 1 - 2 ** (exponentBits - 1));
}

function valuesOf({ dtype, data }) {
  if (dtype === 'string') return data.map((item) => Buffer.from(item).toString('hex'));
  return Array.from(data, (value) => (dtype in SMALL_FLOATS ? smallFloat(value, SMALL_FLOATS[dtype]) : value));
}

describe('the tensors that TensorFlow wrote', () => {
  it.each(VALID)('$name is read, and written back as content', ({ dtype, dtype_enum, values, field, ...given }) => {
    const tensor = read(hex(given.hex));
    const shape = given.decoded_shape ?? given.shape;
    const parse = dtype === 'string' ? String : dtype.endsWith('int64') ? BigInt : Number;
    expect({ ...tensor, data: valuesOf(tensor) }).toEqual({ dtype, shape, data: values.flat().map(parse) });
    checkTensor('x', tensor);

    const written = encodeTensorProto(tensor).toBuffer();
    const content = dtype === 'string' ? { stringVal: tensor.data } : { tensorContent: bytesOf(tensor.data) };
    const tensorShape = { dim: shape.map((size) => (size ? { size } : {})) };
    expect(written).toEqual(encode('Tensor', { dtype: dtype_enum, tensorShape, ...(values.length && content) }));
    const isOurForm = [null, 'tensor_content', 'string_val'].includes(field) && !given.name.includes('splat');
    if (given.source === 'make_tensor_proto' && isOurForm) expect(written.toString('hex')).toBe(given.hex);
  });

  it.each(CASES.filter(({ error }) => error))('$name is refused', (given) => {
    expect(() => read(hex(given.hex))).toThrow(withCode('PROTOCOL_VIOLATION'));
  });
});

describe('shapes', () => {
  const shaped = (sizes, contentBytes, dtype = 1) =>
    encode('Tensor', {
      dtype,
      tensorShape: { dim: sizes.map((size) => ({ size })) },
      tensorContent: Buffer.alloc(contentBytes),
    });

  it('infers one size of -1 from the content', () => {
    expect(read(shaped([2, -1], 24)).shape).toEqual([2, 3]);
  });

  it.each([
    [[-1, -1], 4],
    [[-1], 0],
    [[-2], 8],
    [[2, -1], 12],
    [[0, -1], 4],
    [[0, 2 ** 60], 0],
    [Array(33).fill(1), 4],
  ])('refuses %j with %i bytes', (sizes, contentBytes) => {
    expect(() => read(shaped(sizes, contentBytes))).toThrow(withCode('PROTOCOL_VIOLATION'));
  });

  it.each([1, 7])('checks the size of a vast empty tensor of dtype %i before it allocates', (dtype) => {
    expect(() => read(shaped([2 ** 40, 2 ** 40], 0, dtype))).toThrow(withCode('LIMIT_EXCEEDED'));
  });
});

describe('against protobuf.js', () => {
  const FIELDS = {
    float32: ['floatVal', fc.float({ noNaN: true })],
    float64: ['doubleVal', fc.double({ noNaN: true })],
    int8: ['intVal', fc.integer({ min: -128, max: 127 })],
    int32: ['intVal', fc.integer()],
    uint16: ['intVal', fc.nat(65_535)],
    float16: ['halfVal', fc.nat(65_535)],
    bool: ['boolVal', fc.nat(1)],
    uint32: ['uint32Val', fc.integer({ min: 0, max: 2 ** 32 - 1 })],
    int64: ['int64Val', fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n)],
    uint64: ['uint64Val', fc.bigInt(0n, 2n ** 64n - 1n)],
  };

  it.each(Object.keys(FIELDS))('reads any %s list, packed or not, short or long', (dtype) => {
    const [field, value] = FIELDS[dtype];
    const property = fc.property(
      fc.array(value),
      fc.nat(15),
      fc.constantFrom('Packed', 'Unpacked'),
      (values, size, form) => {
        const list = values.map((item) => (typeof item === 'bigint' ? String(item) : item));
        const bytes = LISTS[form].serialize({
          dtype: dtypeCode(dtype),
          tensorShape: { dim: [{ size }] },
          [field]: list,
        });
        if (values.length > size) return void expect(() => read(bytes)).toThrow(withCode('PROTOCOL_VIOLATION'));
        const filler = values.at(-1) ?? (dtype.endsWith('int64') ? 0n : 0);
        expect([...read(bytes).data]).toEqual(Array.from({ length: size }, (_, index) => values[index] ?? filler));
      },
    );
    fc.assert(property, { ...SEEDED, numRuns: 100 });
  });

  const tensors = fc
    .tuple(fc.constantFrom(...new Set(VALID.map(({ dtype }) => dtype))), fc.array(fc.nat(4), { maxLength: 3 }))
    .chain(([dtype, shape]) => {
      const length = elementCount(shape) * (dtype === 'string' ? 1 : bytesPerElement(dtype));
      const exactly = { minLength: length, maxLength: length };
      const values =
        dtype === 'string'
          ? fc.array(fc.uint8Array({ maxLength: 80, size: 'max' }), exactly)
          : fc.uint8Array(exactly).map((bytes) => arrayOf(dtype, bytes));
      return values.map((data) => ({ dtype, shape, data }));
    });

  it('writes envelopes that it reads, and reads them as it rewrites them', () => {
    const name = fc.string({ unit: 'grapheme' });
    const property = fc.property(fc.maxSafeNat(), fc.maxSafeNat(), name, tensors, (seq, iteration, name, tensor) => {
      const message = { kind: 'data', iteration, name, tensor };
      const outer = decode('SendRequest', encodeEnvelope(seq, message).toBuffer());
      const inner = decode('TransmitRequest', outer.payload);
      expect([outer.seq, inner.data.iterId, inner.data.name]).toEqual([seq, iteration, name]);
      const again = decodeEnvelope(encode('SendRequest', { seq, payload: encode('TransmitRequest', inner) }));
      expect([again.seq, again.message.read(atMostOneMiB)]).toEqual([seq, message]);
    });
    fc.assert(property, SEEDED);
  });
});

describe('envelopes', () => {
  it('yield a sound tensor or an error of ours, however they are damaged', () => {
    const samples = recording('transcript').events.filter(({ message }) => message === 'SendRequest<TransmitRequest>');
    const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 });
    const decoders = [
      [samples, (bytes) => decodeEnvelope(bytes).message?.read?.(atMostOneMiB).tensor],
      [VALID, read],
    ];
    for (const [cases, decoder] of decoders) {
      const property = fc.property(fc.constantFrom(...cases), edits, fc.nat(3), (sample, changes, cut) => {
        const bytes = hex(sample.hex);
        for (const [at, byte] of changes) bytes[at % bytes.length] = byte;
        let tensor;
        try {
          tensor = decoder(cut === 3 ? bytes.subarray(0, -1) : bytes);
        } catch (error) {
          expect(['PROTOCOL_VIOLATION', 'LIMIT_EXCEEDED']).toContain(error.code);
        }
        if (tensor) checkTensor('x', tensor);
      });
      fc.assert(property, { ...SEEDED, numRuns: 3000 });
    }
  });

  it("put a large tensor's bytes where they can be viewed without a copy", () => {
    const tensor = { dtype: 'float64', shape: [4096], data: new Float64Array(4096).fill(1) };
    for (let length = 0; length < 9; length++) {
      const bytes = encodeEnvelope(300, { kind: 'data', iteration: 1, name: 'n'.repeat(length), tensor }).toBuffer();
      const framed = Buffer.concat([Buffer.alloc(5), bytes]);
      expect(decodeEnvelope(framed.subarray(5)).message.read(atMostOneMiB).tensor.data.buffer).toBe(framed.buffer);
    }
  });

  it("find a block's status behind unknown fields", () => {
    expect(['', '0a00', '78010a00', '0a020807', '78010a020807'].map((text) => isSuccess(hex(text)))).toEqual([
      true,
      true,
      true,
      false,
      false,
    ]);
  });
});
