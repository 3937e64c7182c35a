import { Writable } from 'node:stream';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { MessageReader, writeMessage } from '../../../src/link/transport/grpc/message-stream.js';
import { Writer } from '../../../src/link/transport/grpc/protobuf.js';

const SEEDED = { seed: 1, numRuns: 200 };
const MAX_BYTES = 2 ** 16;

function written(messages) {
  const chunks = [];
  const stream = new Writable({ write: (chunk, _encoding, done) => done(void chunks.push(chunk)) });
  for (const message of messages) writeMessage(stream, message);
  return chunks;
}

function read(chunks) {
  const messages = [];
  const reader = new MessageReader(MAX_BYTES, (bytes) => messages.push(bytes.toString('hex')));
  for (const chunk of chunks) reader.push(chunk);
  return messages;
}

const field = fc.tuple(fc.constantFrom(0, 1, 63, 64, 4095, 4096, 9000), fc.nat(255));
const message = fc
  .array(field, { maxLength: 5 })
  .map((fields) =>
    fields.reduce((writer, [length, byte]) => writer.bytes(1, Buffer.alloc(length, byte)), new Writer()),
  );

test('messages come out as they went in, wherever the bytes are cut', () => {
  const check = (messages, cuts) => {
    const bytes = Buffer.concat(written(messages));
    const edges = [0, ...cuts.map((cut) => cut % (bytes.length + 1)).sort((a, b) => a - b), bytes.length];
    const chunks = edges.slice(1).map((end, at) => bytes.subarray(edges[at], end));
    expect(read(chunks)).toEqual(messages.map((writer) => writer.toBuffer().toString('hex')));
  };
  fc.assert(fc.property(fc.array(message, { maxLength: 6 }), fc.array(fc.nat(), { maxLength: 12 }), check), SEEDED);
});

test("the prefix is gRPC's, an empty message is one, and single bytes will do", () => {
  const bytes = Buffer.concat(written([new Writer().number(1, 7), new Writer()]));
  expect(bytes.toString('hex')).toBe('00000000020807' + '0000000000');
  expect(read([...bytes].map((byte) => Buffer.of(byte)))).toEqual(['0807', '']);
});

test('a long piece is written without a copy', () => {
  const content = Buffer.alloc(9000);
  expect(written([new Writer().bytes(1, content).number(2, 1)])[1]).toBe(content);
});

test.each([
  ['0100000002', /is compressed/],
  ['0000010001', /over 65536 bytes/],
  ['00ffffffff', /over 65536 bytes/],
])('the prefix %s is refused before its message comes', (prefix, cause) => {
  expect(() => read([Buffer.from(prefix, 'hex')])).toThrow(cause);
});
