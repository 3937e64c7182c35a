// Our own protocol's frames, as values. `protos/fedbridge/v1/link.proto` gives their bytes.
import type { DType } from '../../core/tensor.js';
import type { Call } from './control.js';
import type { ControlMessage } from './message.js';

/** The most tensor bytes in a frame. Smaller chunks measured slower. */
export const CHUNK_BYTES = 2 ** 20;
export const MAX_PARTS_PER_FRAME = 128;

/** The opening of a data message, with its first chunk. */
export interface Head {
  kind: 'data';
  iteration: number;
  name: string;
  typeUrl?: string;
  dtype: DType;
  shape: readonly number[];
  /** The bytes of all its chunks. */
  size: number;
  content: Uint8Array;
}

/** The unit of numbering, acknowledgement and resend. */
export type Part = ControlMessage | Head | { kind: 'chunk'; content: Uint8Array };

export interface Frame {
  /** How many of the peer's parts have arrived. */
  acked: number;
  /** The total cost of the peer's data messages that have left our buffer. */
  released: number;
  /** The number of the first part, counting from 0. */
  firstSeq: number;
  parts: Part[];
  /** The sender is waiting for an acknowledgement, so do not hold it back. */
  ackNow?: boolean;
  call?: Call;
  reply?: { id: number; code: number };
  failure?: { code: string; reason: string };
}
