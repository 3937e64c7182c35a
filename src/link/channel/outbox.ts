import { Queue } from '../../core/queue.js';
import { ChunkPool } from './chunk-pool.js';
import { packContent } from './content.js';
import { CHUNK_BYTES, MAX_PARTS_PER_FRAME } from './frame.js';
import type { Part } from './frame.js';
import type { Limits, LinkTotals } from './link.js';
import { costOf, violation } from './message.js';
import type { DataMessage, Message } from './message.js';

interface Entry {
  part: Part;
  /** The credit that sending it takes: a data message's whole cost, on its head. */
  cost: number;
  endsMessage: boolean;
}

const sizeOf = (part: Part): number => ('content' in part ? part.content.length : 0);

/** Numbers what we send, keeps it until it is acknowledged, and sends no more than the peer has room for. */
export class Outbox {
  queuedMessages = 0;
  queuedBytes = 0;
  private readonly entries = new Queue<Entry>();
  private readonly pool = new ChunkPool();
  // Always acked <= nextToSend <= everSent.
  private acked = 0;
  private nextToSend = 0;
  private everSent = 0;
  private creditSpent = 0;
  private creditReleased = 0;

  constructor(
    private readonly limits: Limits,
    private readonly peerBufferBytes: number,
    private readonly totals: LinkTotals,
  ) {}

  get hasRoom(): boolean {
    return this.queuedMessages < this.limits.streamQueueSize && this.queuedBytes < this.limits.maxBufferedBytes;
  }

  get isHalfFull(): boolean {
    return (
      this.queuedMessages * 2 >= this.limits.streamQueueSize || this.queuedBytes * 2 >= this.limits.maxBufferedBytes
    );
  }

  get canSend(): boolean {
    return this.sendable() !== undefined;
  }

  push(message: Message): void {
    this.queuedMessages++;
    if (message.kind === 'data') this.pushData(message);
    else this.entries.push({ part: message, cost: 0, endsMessage: true });
  }

  /** One frame's worth of parts. */
  pollParts(): { firstSeq: number; parts: Part[] } {
    const firstSeq = this.nextToSend;
    const parts: Part[] = [];
    let bytes = 0;
    for (let entry = this.sendable(); entry && parts.length < MAX_PARTS_PER_FRAME; entry = this.sendable()) {
      bytes += sizeOf(entry.part);
      if (bytes > CHUNK_BYTES) break;
      parts.push(entry.part);
      if (this.nextToSend++ === this.everSent) {
        this.everSent++;
        this.creditSpent += entry.cost;
      } else if (entry.endsMessage) this.totals.add('resends');
    }
    return { firstSeq, parts };
  }

  handleReport(acked: number, released: number): void {
    if (acked > this.everSent || released > this.creditSpent) throw violation('it acknowledged what was never sent');
    this.creditReleased = Math.max(this.creditReleased, released);
    for (; this.acked < acked; this.acked++) this.forget(this.entries.shift() as Entry);
    this.nextToSend = Math.max(this.nextToSend, this.acked);
  }

  /** What was on its way may be lost, so begin again at the oldest unacknowledged part. */
  rewind(): void {
    this.nextToSend = this.acked;
  }

  private sendable(): Entry | undefined {
    const entry = this.entries.at(this.nextToSend - this.acked);
    const needsCredit = entry && entry.cost > 0 && this.nextToSend === this.everSent;
    // A message may be sent whenever the peer has any room, so a tensor larger than the buffer still passes.
    return needsCredit && this.creditSpent - this.creditReleased >= this.peerBufferBytes ? undefined : entry;
  }

  private pushData(message: DataMessage): void {
    const { iteration, name, typeUrl, tensor } = message;
    const bytes = packContent(tensor);
    const size = bytes.length;
    const chunkAt = (at: number): Uint8Array => this.pool.copy(bytes.subarray(at, at + CHUNK_BYTES));
    const shape = [...tensor.shape];
    this.entries.push({
      part: { kind: 'data', iteration, name, typeUrl, dtype: tensor.dtype, shape, size, content: chunkAt(0) },
      cost: costOf(message),
      endsMessage: size <= CHUNK_BYTES,
    });
    for (let at = CHUNK_BYTES; at < size; at += CHUNK_BYTES) {
      this.entries.push({
        part: { kind: 'chunk', content: chunkAt(at) },
        cost: 0,
        endsMessage: at + CHUNK_BYTES >= size,
      });
    }
    this.queuedBytes += size;
    this.totals.add('bytesSent', size);
  }

  private forget({ part, endsMessage }: Entry): void {
    if (endsMessage) this.queuedMessages--;
    this.queuedBytes -= sizeOf(part);
    // A stale lane may still send the reused bytes, but the peer drops that part by its number.
    if ('content' in part) this.pool.recycle(part.content);
  }
}
