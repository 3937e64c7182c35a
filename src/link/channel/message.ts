import { publicError } from '../../core/errors.js';
import type { FedbridgeError } from '../../core/errors.js';
import { elementCount } from '../../core/tensor.js';
import type { DType, Tensor } from '../../core/tensor.js';
import { flagOf, formatBytes, quoted } from '../../core/text.js';

export interface DataMessage {
  kind: 'data';
  iteration: number;
  name: string;
  tensor: Tensor;
  /** Present for a protobuf `Any`, whose bytes are the uint8 tensor. */
  typeUrl?: string;
}

/** A message that holds no tensor, and so needs no room at the receiver. */
export type ControlMessage =
  | { kind: 'start' | 'commit'; iteration: number }
  /** The sender has waited a long time for this tensor. */
  | { kind: 'waiting'; iteration: number; name: string }
  /** The leader offers a data block. An empty name ends the data. */
  | { kind: 'block'; name: string }
  | { kind: 'verdict'; accepted: boolean };

/** What a channel delivers: each once, in order. */
export type Message = DataMessage | ControlMessage;

export const MAX_NAME_BYTES = 1024;

/** What the objects around a tensor's bytes take, so that many tiny tensors cannot outgrow a limit in bytes. */
const MESSAGE_OVERHEAD_BYTES = 256;
const STRING_OVERHEAD_BYTES = 100;
export const STRING_PREFIX_BYTES = 4;

/** The bytes of a tensor's values. A string counts its length prefix too. */
export function contentBytes({ data }: Tensor): number {
  if (!Array.isArray(data)) return data.byteLength;
  return data.reduce((total, item) => total + STRING_PREFIX_BYTES + item.length, 0);
}

/** The memory that a tensor of this many content bytes takes once received; what `maxTensorBytes` limits. */
export function memoryBytes(dtype: DType, shape: readonly number[], size: number): number {
  return dtype === 'string' ? size + STRING_OVERHEAD_BYTES * elementCount(shape) : size;
}

export function tensorBytes(tensor: Tensor): number {
  return memoryBytes(tensor.dtype, tensor.shape, contentBytes(tensor));
}

/** What a data message counts against `maxBufferedBytes`. Both parties must compute it alike. */
export function creditCost(tensorMemoryBytes: number, name: string, typeUrl = ''): number {
  return tensorMemoryBytes + Buffer.byteLength(name) + Buffer.byteLength(typeUrl) + MESSAGE_OVERHEAD_BYTES;
}

export function costOf({ tensor, name, typeUrl }: DataMessage): number {
  return creditCost(tensorBytes(tensor), name, typeUrl);
}

export function tensorTooLarge(name: string, bytes: number, limit: number, whose: string): FedbridgeError {
  return publicError(
    'LIMIT_EXCEEDED',
    `The tensor ${quoted(name)} takes ${formatBytes(bytes)}, over the ${whose}'s limit of ${formatBytes(limit)}. ` +
      `Raise ${flagOf('maxTensorBytes')} (maxTensorBytes) on the ${whose}, or send less at once.`,
  );
}

export function violation(what: string): FedbridgeError {
  return publicError('PROTOCOL_VIOLATION', `The protocol was broken: ${what}.`);
}
