import { status } from '@grpc/grpc-js';
import type { ServerDuplexStream } from '@grpc/grpc-js';
import { CODES } from '../../channel/control.js';
import type { CommonSettings, LinkTotals } from '../../channel/link.js';
import { contentBytes, costOf, tensorTooLarge } from '../../channel/message.js';
import type { Message } from '../../channel/message.js';
import { ResendFilter } from '../../channel/resend-filter.js';
import { Alarm, systemClock } from '../../../core/clock.js';
import { readOneAhead } from '../grpc/grpc-internals.js';
import type { SendResponse } from '../grpc/methods.js';
import { decodeEnvelope, encodeStatus } from './envelopes.js';

/** One acknowledgement covers all before it, so it is held back for a few steps. One in each would cost 4% of the CPU. */
const ACK_WAIT_MS = 40;
/** A sender with little room is not kept waiting for so long. */
const ACK_EVERY_BYTES = 2 ** 19;
const SUCCESS = encodeStatus(true);

export type TransmitCall = ServerDuplexStream<unknown, SendResponse>;

interface Stream {
  call: TransmitCall;
  /** Only what this very stream has delivered may be acknowledged on it. */
  unacked?: { seq: number; bytes: number };
}

/** The peer's Transmit stream. Pausing it, and so HTTP/2 flow control, is the only way to slow Fedlearner down. */
export class TransmitReceiver {
  private readonly filter = new ResendFilter();
  private readonly ackAlarm = new Alarm(systemClock, () => this.acknowledge());
  private stream?: Stream;
  private heldBytes = 0;
  private isOpen = false;

  constructor(
    private readonly settings: CommonSettings,
    private readonly totals: LinkTotals,
    private readonly deliver: (message: Message) => void,
    private readonly onFault: (caught: unknown) => void,
  ) {}

  /** Streams are held unread until the link is ready. */
  open(): void {
    this.isOpen = true;
    this.pace();
  }

  stop(): void {
    this.isOpen = false;
    this.ackAlarm.cancel();
    this.drop();
  }

  /** An error code on the peer's own stream is the only way to stop Fedlearner before its heartbeat timeout. */
  reportFailure(): void {
    this.stream?.call.write({ code: CODES.EXCEPTION });
    this.stream?.call.end();
    this.stream = undefined;
  }

  accept(call: TransmitCall): void {
    this.drop();
    const stream: Stream = { call };
    this.stream = stream;
    readOneAhead(call);
    call.pause().on('data', (bytes: Buffer) => this.stream === stream && this.handle(stream, bytes));
    call.on('end', () => {
      if (this.stream !== stream) return;
      this.acknowledge();
      this.stream = undefined;
      call.end();
    });
    this.pace();
  }

  release(cost: number): void {
    this.heldBytes -= cost;
    this.pace();
  }

  /** An OK status would make Fedlearner forget what it has not had acknowledged, so a stream is dropped with an error. */
  drop(): void {
    this.stream?.call.emit('error', { code: status.UNAVAILABLE, details: 'Open a new stream.' });
    this.stream = undefined;
  }

  private pace(): void {
    if (this.isOpen && this.heldBytes < this.settings.maxBufferedBytes) this.stream?.call.resume();
    else this.stream?.call.pause();
  }

  private handle(stream: Stream, bytes: Buffer): void {
    try {
      const { seq, message } = decodeEnvelope(bytes);
      if (message && !this.filter.isNew(message)) this.totals.add('duplicates');
      else if (message?.kind === 'data') {
        const data = message.read((size) => this.checkSize(message.name, size));
        this.heldBytes += costOf(data);
        this.totals.add('bytesReceived', contentBytes(data.tensor));
        this.deliver(data);
        this.pace();
      } else if (message) this.deliver(message);
      stream.unacked = { seq, bytes: (stream.unacked?.bytes ?? 0) + bytes.length };
      if (stream.unacked.bytes >= ACK_EVERY_BYTES) this.acknowledge();
      else this.ackAlarm.ringBy(systemClock.nowMs() + ACK_WAIT_MS);
    } catch (caught) {
      this.onFault(caught);
    }
  }

  private checkSize(name: string, bytes: number): void {
    const { maxTensorBytes, role } = this.settings;
    if (bytes > maxTensorBytes) throw tensorTooLarge(name, bytes, maxTensorBytes, role);
  }

  private acknowledge(): void {
    const { stream } = this;
    if (!stream?.unacked) return;
    if (stream.call.writableNeedDrain) return this.ackAlarm.ringBy(systemClock.nowMs() + ACK_WAIT_MS);
    stream.call.write({ ack: stream.unacked.seq, payload: SUCCESS });
    stream.unacked = undefined;
  }
}
