// gRPC's messages on an HTTP/2 stream. grpc-js copies each into fresh memory at both ends, which halves a link's speed.
import type { Writable } from 'node:stream';
import { violation } from '../../channel/message.js';
import { GRPC_PREFIX_BYTES } from './protobuf.js';
import type { Writer } from './protobuf.js';

/** The message's long pieces are not copied, and are read until the stream has sent them. */
export function writeMessage(stream: Writable, message: Writer): void {
  const chunks = message.toChunks(GRPC_PREFIX_BYTES);
  chunks[0].writeUInt8(0);
  chunks[0].writeUInt32BE(message.length, 1);
  if (chunks.length === 1) return void stream.write(chunks[0]);
  stream.cork();
  for (const chunk of chunks) stream.write(chunk);
  stream.uncork();
}

/** Cuts a stream's bytes into messages. Each is valid only during `onMessage`, since the next reuses its memory. */
export class MessageReader {
  private readonly prefix = Buffer.alloc(GRPC_PREFIX_BYTES);
  private memory = Buffer.alloc(0);
  /** What is being filled: the prefix, or the message behind it. */
  private target = this.prefix;
  private filled = 0;

  constructor(
    private readonly maxBytes: number,
    private readonly onMessage: (bytes: Buffer) => void,
  ) {}

  /** After it has thrown a PROTOCOL_VIOLATION, it must be given nothing more. */
  push(chunk: Buffer): void {
    for (let at = 0; ;) {
      const copied = chunk.copy(this.target, this.filled, at);
      at += copied;
      this.filled += copied;
      if (this.filled < this.target.length) return;
      const whole = this.target;
      this.target = whole === this.prefix ? this.roomForMessage() : this.prefix;
      this.filled = 0;
      if (whole !== this.prefix) this.onMessage(whole);
    }
  }

  private roomForMessage(): Buffer<ArrayBuffer> {
    const length = this.prefix.readUInt32BE(1);
    if (this.prefix[0] !== 0) throw violation('a frame is compressed');
    if (length > this.maxBytes) throw violation(`a frame is over ${this.maxBytes} bytes`);
    if (length > this.memory.length) this.memory = Buffer.allocUnsafeSlow(Math.min(2 * length, this.maxBytes));
    return this.memory.subarray(0, length);
  }
}
