// The messages of the Transmit stream, and the answer that both data methods give.
import { MAX_NAME_BYTES, violation } from '../../channel/message.js';
import type { DataMessage } from '../../channel/message.js';
import { bytesOf } from '../../../core/tensor.js';
import { Reader, Writer, fieldBytes } from '../grpc/protobuf.js';
import { decodeTensorProto, encodeTensorProto, isWorthAligning } from './tensor-proto.js';

export const IDENTIFIER_HEADER = 'fl-channel-id';
const INVALID_BLOCK = 7;

export type IterationMarker = { kind: 'start' | 'commit'; iteration: number };

/** Data that is decoded only if it turns out not to be a repeat. */
export interface UnreadData {
  kind: 'data';
  iteration: number;
  name: string;
  read(checkBytes: (bytes: number) => void): DataMessage;
}

export function encodeEnvelope(seq: number, message: IterationMarker | DataMessage): Writer {
  const envelope = new Writer().number(1, seq);
  const body = new Writer().number(1, message.iteration);
  if (message.kind !== 'data') return envelope.message(2, new Writer().message(message.kind === 'start' ? 1 : 3, body));

  const { name, tensor, typeUrl } = message;
  const content = Array.isArray(tensor.data) ? new Uint8Array() : bytesOf(tensor.data);
  body.string(2, name);
  if (typeUrl === undefined) body.message(3, encodeTensorProto(tensor));
  else body.message(4, new Writer().string(1, typeUrl).bytes(2, content));
  const payload = new Writer().message(2, body);
  if (isWorthAligning(content)) envelope.padding(15, fieldBytes(payload) - content.length);
  return envelope.message(2, payload);
}

/** The message is undefined if it has no member that we know. */
export function decodeEnvelope(bytes: Buffer): { seq: number; message?: IterationMarker | UnreadData } {
  let seq = 0;
  let message: IterationMarker | UnreadData | undefined;
  for (const reader = new Reader(bytes); reader.next();) {
    if (reader.field === 1) seq = reader.number();
    else if (reader.field === 2) message = decodePayload(reader.message());
    else reader.skip();
  }
  return { seq, message };
}

function decodePayload(reader: Reader): IterationMarker | UnreadData | undefined {
  let message: IterationMarker | UnreadData | undefined;
  while (reader.next()) {
    if (reader.field === 1) message = { kind: 'start', iteration: reader.message().firstNumber() };
    else if (reader.field === 2) message = decodeData(reader.message());
    else if (reader.field === 3) message = { kind: 'commit', iteration: reader.message().firstNumber() };
    else reader.skip();
  }
  return message;
}

function decodeData(reader: Reader): UnreadData {
  let iteration = 0;
  let name = '';
  let tensor: Buffer | undefined;
  let any: Buffer | undefined;
  while (reader.next()) {
    if (reader.field === 1) iteration = reader.number();
    else if (reader.field === 2) name = reader.string(MAX_NAME_BYTES);
    else if (reader.field === 3) tensor = reader.bytes();
    else if (reader.field === 4) any = reader.bytes();
    else reader.skip();
  }
  const read = (checkBytes: (bytes: number) => void): DataMessage => {
    if (any && !tensor?.length) return { kind: 'data', iteration, name, ...decodeAny(any, checkBytes) };
    if (!tensor) throw violation('a data message holds nothing');
    return { kind: 'data', iteration, name, tensor: decodeTensorProto(tensor, checkBytes) };
  };
  return { kind: 'data', iteration, name, read };
}

function decodeAny(bytes: Buffer, checkBytes: (bytes: number) => void): Pick<DataMessage, 'typeUrl' | 'tensor'> {
  let typeUrl = '';
  let value: Uint8Array = new Uint8Array();
  for (const reader = new Reader(bytes); reader.next();) {
    if (reader.field === 1) typeUrl = reader.string(MAX_NAME_BYTES);
    else if (reader.field === 2) value = reader.bytes();
    else reader.skip();
  }
  checkBytes(value.length);
  return { typeUrl, tensor: { dtype: 'uint8', shape: [value.length], data: new Uint8Array(value) } };
}

export function encodeStatus(isSuccess: boolean): Buffer {
  return new Writer().message(1, new Writer().number(1, isSuccess ? 0 : INVALID_BLOCK)).toBuffer();
}

export function isSuccess(outcome: Buffer = Buffer.alloc(0)): boolean {
  let code = 0;
  for (const reader = new Reader(outcome); reader.next();) {
    if (reader.field === 1) code = reader.message().firstNumber();
    else reader.skip();
  }
  return code === 0;
}
