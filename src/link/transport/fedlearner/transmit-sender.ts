import type { Http2Stream } from 'node:http2';
import { status } from '@grpc/grpc-js';
import type { ClientDuplexStream, StatusObject } from '@grpc/grpc-js';
import { ChunkPool } from '../../channel/chunk-pool.js';
import type { CommonSettings, LinkTotals } from '../../channel/link.js';
import { contentBytes } from '../../channel/message.js';
import type { DataMessage } from '../../channel/message.js';
import { systemClock } from '../../../core/clock.js';
import { deferred } from '../../../core/deferred.js';
import { publicError } from '../../../core/errors.js';
import type { FedbridgeError } from '../../../core/errors.js';
import { Queue } from '../../../core/queue.js';
import { arrayOf, bytesOf } from '../../../core/tensor.js';
import { flagOf, formatBytes, printable, quoted } from '../../../core/text.js';
import type { Connection } from '../grpc/connection.js';
import type { Dialler } from '../grpc/dialler.js';
import { shareNextStream } from '../grpc/grpc-internals.js';
import { writeMessage } from '../grpc/message-stream.js';
import { METHODS } from '../grpc/methods.js';
import type { SendResponse } from '../grpc/methods.js';
import type { Writer } from '../grpc/protobuf.js';
import { IDENTIFIER_HEADER, encodeEnvelope } from './envelopes.js';
import type { IterationMarker } from './envelopes.js';

/** Protobuf's ceiling, less room for an envelope. */
const MAX_CONTENT_BYTES = 2 ** 31 - 2 ** 16;

type StreamEnd = 'delivered' | 'broken' | 'silent';

interface Entry {
  envelope: Writer;
  pooled?: Uint8Array;
}

export interface SenderEvents {
  onRoom(): void;
  /** The peer answered with a code other than OK. */
  onRefused(code: number): void;
  onFault(error: FedbridgeError): void;
}

/** Our Transmit stream: numbered envelopes, kept until acknowledged and sent again on a new stream after any fault. */
export class TransmitSender {
  private readonly unacked = new Queue<Entry>();
  private readonly pool = new ChunkPool();
  private queuedBytes = 0;
  private firstSeq = 0;
  private everSent = 0;
  /** grpc-js begins and ends the call and reads the answers, and the envelopes go straight onto its stream. */
  private open?: { call: ClientDuplexStream<Buffer, SendResponse>; stream: Http2Stream };
  private running?: Promise<void>;
  private isClosing = false;

  constructor(
    private readonly settings: CommonSettings & { identifier: string; silenceLimitMs: number },
    private readonly dialler: Dialler,
    private readonly totals: LinkTotals,
    private readonly events: SenderEvents,
  ) {}

  get hasRoom(): boolean {
    return this.unacked.length < this.settings.streamQueueSize && this.queuedBytes < this.settings.maxBufferedBytes;
  }

  send(message: IterationMarker | DataMessage): void {
    const bytes = message.kind === 'data' ? contentBytes(message.tensor) : 0;
    if (message.kind === 'data' && bytes > MAX_CONTENT_BYTES) {
      const what = `The tensor ${quoted(message.name)} takes ${formatBytes(bytes)}`;
      return this.events.onFault(
        publicError('LIMIT_EXCEEDED', `${what}, and Fedlearner's protocol carries less than 2 GiB. Send less at once.`),
      );
    }
    const entry = this.snapshot(this.firstSeq + this.unacked.length, message);
    this.unacked.push(entry);
    this.queuedBytes += entry.envelope.length;
    if (message.kind === 'data') this.totals.add('bytesSent', bytes);
    if (this.open) this.write(this.open.stream, this.unacked.length - 1);
    this.running ??= this.run();
  }

  /** Resolves once the peer has everything. CLOSE is a separate call, and could otherwise overtake data. */
  async drain(): Promise<void> {
    this.isClosing = true;
    this.open?.call.end();
    await this.running;
  }

  recordDepth(): void {
    this.settings.stats.record('channel.queue_messages', this.unacked.length);
    this.settings.stats.record('channel.queue_bytes', this.queuedBytes);
  }

  private snapshot(seq: number, message: IterationMarker | DataMessage): Entry {
    if (message.kind !== 'data') return { envelope: encodeEnvelope(seq, message) };
    const { dtype, shape, data } = message.tensor;
    if (dtype === 'string' || Array.isArray(data)) {
      const strings = (data as Uint8Array[]).map((item) => Buffer.from(item));
      return { envelope: encodeEnvelope(seq, { ...message, tensor: { dtype, shape, data: strings } }) };
    }
    const pooled = this.pool.copy(bytesOf(data));
    return {
      envelope: encodeEnvelope(seq, { ...message, tensor: { dtype, shape, data: arrayOf(dtype, pooled) } }),
      pooled,
    };
  }

  private async run(): Promise<void> {
    let patience = 1;
    await this.dialler.keepTrying(async (connection) => {
      if (this.isClosing && this.unacked.length === 0) return true;
      if (this.everSent > 0) this.totals.add('reconnects');
      const seqBefore = this.firstSeq;
      const end = await this.runStream(connection, this.settings.silenceLimitMs * patience);
      // A slow path and a paused peer look silent too, so each silence in a row lengthens the next stream's timeout.
      if (this.firstSeq > seqBefore) patience = 1;
      if (end === 'silent') patience *= 2;
      return end === 'delivered' || (this.isClosing && this.unacked.length === 0);
    });
  }

  private async runStream(connection: Connection, silenceLimitMs: number): Promise<StreamEnd> {
    const end = deferred<StreamEnd>();
    let isOver = false;
    shareNextStream(connection.transport, (stream) => {
      if (isOver) return;
      this.open = { call, stream };
      for (let index = 0; index < this.unacked.length; index++) this.write(stream, index);
      if (this.isClosing) call.end();
    });
    const call = connection.stream(METHODS.transmit, { [IDENTIFIER_HEADER]: this.settings.identifier });
    call.on('data', (response: SendResponse) => isOver || this.handleResponse(response));
    call.once('status', ({ code, details }: StatusObject) => {
      // Any other status may be temporary, but sending this message again cannot help.
      if (code === status.RESOURCE_EXHAUSTED && /larger than/.test(details)) this.events.onFault(tooLarge(details));
      const isDelivered = code === status.OK && call.writableEnded;
      setImmediate(() => end.resolve(isDelivered ? 'delivered' : 'broken'));
    });
    let seenBytes = -1;
    let wasAwaiting = false;
    const watch = setInterval(() => {
      if (wasAwaiting && connection.socket.bytesRead === seenBytes) end.resolve('silent');
      wasAwaiting = this.unacked.length > 0 || this.isClosing;
      seenBytes = connection.socket.bytesRead;
    }, silenceLimitMs / 2);

    return end.promise.finally(() => {
      clearInterval(watch);
      isOver = true;
      this.open = undefined;
    });
  }

  private write(stream: Http2Stream, index: number): void {
    if (this.firstSeq + index < this.everSent) this.totals.add('resends');
    else this.everSent++;
    if (!stream.writable) return;
    // A start, its data and a commit then leave in one write, and wake the peer once.
    if (!stream.writableCorked) {
      stream.cork();
      systemClock.soon(() => stream.uncork());
    }
    writeMessage(stream, (this.unacked.at(index) as Entry).envelope);
  }

  private handleResponse({ code, ack = 0 }: SendResponse): void {
    if (code) return this.events.onRefused(code);
    if (ack >= this.everSent) return;
    for (; this.firstSeq <= ack; this.firstSeq++) {
      const { envelope, pooled } = this.unacked.shift() as Entry;
      this.queuedBytes -= envelope.length;
      if (pooled) this.pool.recycle(pooled);
    }
    this.events.onRoom();
  }
}

function tooLarge(details: string): FedbridgeError {
  return publicError(
    'LIMIT_EXCEEDED',
    `The peer refused a tensor as too large (${printable(details, 200)}). ` +
      `Raise its limit, which in fedbridge is ${flagOf('maxTensorBytes')} (maxTensorBytes), or send less at once.`,
  );
}
