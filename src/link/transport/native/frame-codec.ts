// `fedbridge.v1.Frame`, written and read directly.
import { MAX_PARTS_PER_FRAME } from '../../channel/frame.js';
import type { Frame, Part } from '../../channel/frame.js';
import { MAX_NAME_BYTES, violation } from '../../channel/message.js';
import { CALL_TYPES } from '../../channel/states.js';
import type { CallType } from '../../channel/states.js';
import { MAX_RANK, dtypeCode, dtypeOfCode } from '../../../core/tensor.js';
import { Reader, WIRE, Writer } from '../grpc/protobuf.js';

// In the order of their numbers, from 1.
const KINDS: readonly Part['kind'][] = ['start', 'data', 'chunk', 'commit', 'waiting', 'block', 'verdict'];

const MAX_REASON_CHARACTERS = 1000;
const NO_BYTES = Buffer.alloc(0);

export function encodeFrame(frame: Frame): Writer {
  const { call, reply, failure } = frame;
  const writer = new Writer().number(1, frame.acked).number(2, frame.released).number(3, frame.firstSeq);
  for (const part of frame.parts) writer.message(4, encodePart(part));
  writer.number(5, Number(frame.ackNow ?? false));
  if (call) writer.message(6, new Writer().number(1, call.id).number(2, CALL_TYPES.indexOf(call.type) + 1));
  if (reply) writer.message(7, new Writer().number(1, reply.id).number(2, reply.code));
  if (failure) {
    writer.message(8, new Writer().string(1, failure.code).string(2, failure.reason.slice(0, MAX_REASON_CHARACTERS)));
  }
  return writer;
}

function encodePart(part: Part): Writer {
  const writer = new Writer().number(1, KINDS.indexOf(part.kind) + 1);
  if ('iteration' in part) writer.number(2, part.iteration);
  if ('name' in part) writer.string(3, part.name);
  if (part.kind === 'verdict') writer.number(8, Number(part.accepted));
  if (part.kind === 'data') {
    const shape = part.shape.reduce((list, size) => list.varint(size), new Writer());
    writer.number(4, dtypeCode(part.dtype)).message(5, shape).number(6, part.size);
    if (part.typeUrl !== undefined) writer.bytes(7, Buffer.from(part.typeUrl));
  }
  return 'content' in part ? writer.bytes(9, part.content) : writer;
}

/** The parts' contents are views of `bytes`. */
export function decodeFrame(bytes: Buffer): Frame {
  const frame: Frame = { acked: 0, released: 0, firstSeq: 0, parts: [] };
  for (const reader = new Reader(bytes); reader.next();) {
    if (reader.field === 1) frame.acked = reader.number();
    else if (reader.field === 2) frame.released = reader.number();
    else if (reader.field === 3) frame.firstSeq = reader.number();
    else if (reader.field === 4) frame.parts.push(decodePart(reader.message()));
    else if (reader.field === 5) frame.ackNow = reader.number() !== 0;
    else if (reader.field === 6) frame.call = decodeCall(reader.message());
    else if (reader.field === 7) frame.reply = decodeReply(reader.message());
    else if (reader.field === 8) frame.failure = decodeFailure(reader.message());
    else reader.skip();
    if (frame.parts.length > MAX_PARTS_PER_FRAME) throw violation(`a frame has over ${MAX_PARTS_PER_FRAME} parts`);
  }
  return frame;
}

function decodePart(reader: Reader): Part {
  let kind: Part['kind'] | undefined;
  let iteration = 0;
  let name = '';
  let code = 0;
  let size = 0;
  let accepted = false;
  let typeUrl: string | undefined;
  let content: Uint8Array = NO_BYTES;
  const shape: number[] = [];
  while (reader.next()) {
    if (reader.field === 1) kind = KINDS[reader.number() - 1];
    else if (reader.field === 2) iteration = reader.number();
    else if (reader.field === 3) name = reader.string(MAX_NAME_BYTES);
    else if (reader.field === 4) code = reader.number();
    else if (reader.field === 5) readSizes(reader, shape);
    else if (reader.field === 6) size = reader.number();
    else if (reader.field === 7) typeUrl = reader.string(MAX_NAME_BYTES);
    else if (reader.field === 8) accepted = reader.number() !== 0;
    else if (reader.field === 9) content = reader.bytes();
    else reader.skip();
  }
  switch (kind) {
    case 'start':
    case 'commit':
      return { kind, iteration };
    case 'waiting':
      return { kind, iteration, name };
    case 'block':
      return { kind, name };
    case 'verdict':
      return { kind, accepted };
    case 'chunk':
      return { kind, content };
    case 'data': {
      const dtype = dtypeOfCode(code);
      if (!dtype) throw violation(`a tensor has the unknown dtype ${code}`);
      if (typeUrl !== undefined && dtype !== 'uint8') throw violation('an Any message is not made of bytes');
      return { kind, iteration, name, typeUrl, dtype, shape, size, content };
    }
    case undefined:
      throw violation('a part is of no known kind');
  }
}

function readSizes(reader: Reader, shape: number[]): void {
  if (reader.wireType === WIRE.varint) shape.push(reader.number());
  else for (const list = reader.message(); !list.isDone && shape.length <= MAX_RANK;) shape.push(list.varint());
  if (shape.length > MAX_RANK) throw violation(`a tensor has over ${MAX_RANK} dimensions`);
}

function decodeReply(reader: Reader): { id: number; code: number } {
  const reply = { id: 0, code: 0 };
  while (reader.next()) {
    if (reader.field === 1) reply.id = reader.number();
    else if (reader.field === 2) reply.code = reader.number();
    else reader.skip();
  }
  return reply;
}

function decodeCall(reader: Reader): Frame['call'] {
  const { id, code } = decodeReply(reader); // The same two fields.
  const type: CallType | undefined = CALL_TYPES[code - 1];
  if (!type) throw violation(`a call has the unknown type ${code}`);
  return { id, type };
}

function decodeFailure(reader: Reader): Frame['failure'] {
  const failure = { code: '', reason: '' };
  while (reader.next()) {
    if (reader.field === 1) failure.code = reader.string(MAX_NAME_BYTES);
    else if (reader.field === 2) failure.reason = reader.string(4 * MAX_REASON_CHARACTERS);
    else reader.skip();
  }
  return failure;
}
