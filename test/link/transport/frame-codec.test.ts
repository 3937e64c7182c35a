import { loadSync } from '@grpc/proto-loader';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { CHUNK_BYTES, MAX_PARTS_PER_FRAME } from '../../../src/link/channel/frame.js';
import { MAX_NAME_BYTES } from '../../../src/link/channel/message.js';
import { CALL_TYPES } from '../../../src/link/channel/states.js';
import { packagePath } from '../../../src/core/package-path.js';
import { MAX_RANK, dtypeCode, dtypeOfCode } from '../../../src/core/tensor.js';
import { MAX_FRAME_BYTES } from '../../../src/link/transport/grpc/connection.js';
import { decodeFrame, encodeFrame } from '../../../src/link/transport/native/frame-codec.js';
import { fromWire, helloOf, refusing, toWire } from '../../../src/link/transport/native/greeting.js';
import { METHODS } from '../../../src/link/transport/grpc/methods.js';
import { linkSettings } from '../../../src/link/transport/net/settings.js';

const SEEDED = { seed: 1, numRuns: 400 };
const loaded = loadSync(packagePath('protos/fedbridge/v1/link.proto'), {
  longs: Number,
  enums: String,
  defaults: true,
});
const reference = loaded['fedbridge.v1.Frame'];
const EMPTY = { acked: 0, released: 0, firstSeq: 0, parts: [] };

const count = fc.oneof(fc.nat(300), fc.maxSafeNat());
const name = fc.string({ unit: 'binary', maxLength: 30 });
const content = fc.uint8Array({ maxLength: 200, size: 'max' }).map((bytes) => Buffer.from(bytes));
const kind = (value, fields) => fc.record({ kind: fc.constant(value), ...fields });
const tensorFields = { iteration: count, name, shape: fc.array(count, { maxLength: MAX_RANK }), size: count, content };
const part = fc.oneof(
  kind('start', { iteration: count }),
  kind('commit', { iteration: count }),
  kind('waiting', { iteration: count, name }),
  kind('block', { name }),
  kind('verdict', { accepted: fc.boolean() }),
  kind('chunk', { content }),
  kind('data', { ...tensorFields, dtype: fc.nat(25).map(dtypeOfCode).filter(Boolean) }),
  kind('data', { ...tensorFields, dtype: fc.constant('uint8'), typeUrl: name }),
);
const frame = fc.record(
  {
    acked: count,
    released: count,
    firstSeq: count,
    parts: fc.array(part, { maxLength: 5 }),
    ackNow: fc.constant(true),
    call: fc.record({ id: count, type: fc.constantFrom(...CALL_TYPES) }),
    reply: fc.record({ id: count, code: fc.nat(200) }),
    failure: fc.record({ code: name, reason: name }),
  },
  { requiredKeys: Object.keys(EMPTY) },
);

/** The frame as proto-loader wants it. */
const asMessage = ({ parts, call, ...rest }) => ({
  ...rest,
  call: call && { id: call.id, type: CALL_TYPES.indexOf(call.type) + 1 },
  parts: parts.map((each) => ({ ...each, kind: each.kind.toUpperCase(), dtype: each.dtype && dtypeCode(each.dtype) })),
});

const encoded = (value) => encodeFrame({ ...EMPTY, ...value }).toBuffer();

test('what proto-loader writes is read back', () => {
  const check = (value) => void expect(decodeFrame(reference.serialize(asMessage(value)))).toEqual(value);
  fc.assert(fc.property(frame, check), SEEDED);
});

test('proto-loader reads what we write as it reads its own', () => {
  const check = (value) => {
    expect(reference.deserialize(encoded(value))).toEqual(reference.deserialize(reference.serialize(asMessage(value))));
    expect(decodeFrame(encoded(value))).toEqual(value);
  };
  fc.assert(fc.property(frame, check), SEEDED);
});

test('garbage and damaged frames are read, or are a PROTOCOL_VIOLATION', () => {
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 4 });
  const damaged = fc.tuple(frame, edits, fc.nat(3)).map(([value, changes, cutBytes]) => {
    const bytes = encoded(value);
    for (const [at, byte] of changes) bytes[at % bytes.length] = byte;
    return bytes.subarray(0, bytes.length - cutBytes);
  });
  const outcomes = new Set();
  const check = (bytes) => {
    try {
      outcomes.add(decodeFrame(bytes) && 'read');
    } catch (error) {
      outcomes.add(error.code);
    }
  };
  fc.assert(fc.property(fc.oneof(content, damaged), check), { ...SEEDED, numRuns: 3000 });
  expect([...outcomes].sort()).toEqual(['PROTOCOL_VIOLATION', 'read']);
});

test('the largest frame that we can write is within the limit, and one step beyond is refused', () => {
  const [text, most] = ['n'.repeat(MAX_NAME_BYTES), Number.MAX_SAFE_INTEGER];
  const shape = Array(MAX_RANK).fill(most);
  const head = { kind: 'data', iteration: most, name: text, typeUrl: text, dtype: 'uint8', shape, size: most };
  const parts = Array(MAX_PARTS_PER_FRAME).fill({ ...head, content: Buffer.alloc(CHUNK_BYTES / MAX_PARTS_PER_FRAME) });
  expect(encoded({ parts }).length).toBeLessThan(MAX_FRAME_BYTES);
  expect(decodeFrame(encoded({ parts })).parts).toHaveLength(MAX_PARTS_PER_FRAME);
  const decoding = (list) => () => decodeFrame(encoded({ parts: list }));
  expect(decoding([...parts, parts[0]])).toThrow(/over 128 parts/);
  expect(decoding([{ ...parts[0], shape: [...shape, 1] }])).toThrow(/over 32 dimensions/);
  expect(decoding([{ ...parts[0], name: `${text}n` }])).toThrow(/over 1024 bytes/);
});

test('fields of a later version are passed over', () => {
  const later = Buffer.from('a001ffffffffffffffffff01' + 'aa01026869' + 'b50100000000' + 'b9010000000000000000', 'hex');
  expect(decodeFrame(Buffer.concat([later, encoded({ acked: 7 })]))).toEqual({ ...EMPTY, acked: 7 });
});

test('a hello with unusable numbers is no hello', () => {
  const wire = toWire(helloOf(linkSettings({ role: 'leader' }), 'id'));
  expect(fromWire(wire).role).toBe('leader');
  for (const change of [{ role: 7 }, { identifier: '' }, { maxBufferedBytes: 0 }, { heartbeatTimeoutMs: 99 }]) {
    expect(fromWire({ ...wire, ...change })).toBeUndefined();
  }
});

// Released peers read and write these bytes. A difference here needs a new protocol version.
test('the bytes of version 1 are as recorded', async () => {
  const hello = (role, identifier) => toWire(helloOf(linkSettings({ role, runKey: `${role} run` }), identifier));
  const head = { kind: 'data', iteration: 3, name: 'act', dtype: 'float32', shape: [1, 2], size: 8 };
  const values = Buffer.from(Float32Array.of(1, -2).buffer);
  const any = { ...head, dtype: 'uint8', shape: [8], typeUrl: 'example/T', content: values };
  const connect = { type: 'CONNECT', token: 'test_trainer-0', identifier: 'a1', peerIdentifier: 'b2' };
  const recorded = {
    [`${METHODS.call.path} CONNECT`]: METHODS.call.requestSerialize({ ...connect, hello: hello('leader', 'a1') }),
    acceptance: METHODS.call.responseSerialize({ code: 0, hello: hello('follower', 'b2') }),
    refusal: METHODS.call.responseSerialize(refusing('TAKEN')),
    [`${METHODS.push.path} and ${METHODS.pull.path}: pulse`]: encoded({ acked: 5, released: 300 }),
    'call and reply': encoded({ call: { id: 2, type: 'CLOSE' }, reply: { id: 9, code: 0 } }),
    iteration: encoded({
      firstSeq: 9,
      ackNow: true,
      parts: [
        { kind: 'start', iteration: 3 },
        { ...head, content: values },
        { kind: 'commit', iteration: 3 },
      ],
    }),
    chunks: encoded({
      parts: [
        { ...head, content: values.subarray(0, 4) },
        { kind: 'chunk', content: values.subarray(4) },
      ],
    }),
    any: encoded({ parts: [any] }),
    signals: encoded({
      parts: [
        { kind: 'waiting', iteration: 3, name: 'act' },
        { kind: 'block', name: 'b' },
        { kind: 'verdict', accepted: true },
      ],
    }),
    failure: encoded({ failure: { code: 'ABORTED', reason: 'it was aborted' } }),
  };
  const lines = Object.entries(recorded).map(([what, bytes]) => `${what}\n  ${bytes.toString('hex')}\n`);
  await expect(lines.join('')).toMatchFileSnapshot('__snapshots__/protocol-v1.txt');
});
