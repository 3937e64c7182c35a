import { checkSize, unpackContent } from './content.js';
import type { Head, Part } from './frame.js';
import type { CommonSettings, LinkTotals } from './link.js';
import { creditCost, memoryBytes, tensorTooLarge, violation } from './message.js';
import type { DataMessage, Message } from './message.js';

/** Joins numbered parts into messages, drops duplicates, and checks that the peer keeps within our buffer limit. */
export class Inbox {
  received = 0;
  released = 0;
  private admitted = 0;
  private reportedReceived = 0;
  private reportedReleased = 0;
  private unfinished?: { head: Head; bytes: Uint8Array; filled: number };

  constructor(
    private readonly settings: CommonSettings,
    private readonly totals: LinkTotals,
  ) {}

  get hasNews(): boolean {
    return this.received > this.reportedReceived || this.released > this.reportedReleased;
  }

  /** Whether the peer is short of credit that we could give it. */
  get owesCredit(): boolean {
    const heldAsPeerSeesIt = this.admitted - this.reportedReleased;
    return this.released > this.reportedReleased && heldAsPeerSeesIt * 2 >= this.settings.maxBufferedBytes;
  }

  markReported(): void {
    this.reportedReceived = this.received;
    this.reportedReleased = this.released;
  }

  /** Call when a lane is lost, since our last acknowledgement may have been lost with it. */
  forgetReports(): void {
    this.reportedReceived = 0;
    this.reportedReleased = 0;
  }

  release(cost: number): void {
    this.released += cost;
  }

  /** Copies their contents, which the caller may then overwrite. */
  handleParts(firstSeq: number, parts: Part[]): Message[] {
    if (parts.length > 0 && firstSeq > this.received) throw violation(`part ${this.received} was skipped`);
    const messages: Message[] = [];
    parts.forEach((part, index) => {
      if (firstSeq + index < this.received) {
        if (part.kind !== 'chunk') this.totals.add('duplicates');
        return;
      }
      this.received++;
      const message = this.accept(part);
      if (message) messages.push(message);
    });
    return messages;
  }

  private accept(part: Part): Message | undefined {
    if (part.kind === 'chunk') return this.append(part.content);
    if (this.unfinished) throw violation('a tensor was left unfinished');
    return part.kind === 'data' ? this.begin(part) : part;
  }

  private begin(head: Head): Message | undefined {
    const { maxTensorBytes, maxBufferedBytes, role } = this.settings;
    checkSize(head);
    const bytes = memoryBytes(head.dtype, head.shape, head.size);
    if (bytes > maxTensorBytes) throw tensorTooLarge(head.name, bytes, maxTensorBytes, role);
    if (this.admitted - this.released >= maxBufferedBytes) throw violation('a tensor was sent without credit');
    this.admitted += creditCost(bytes, head.name, head.typeUrl);

    this.unfinished = { head, bytes: new Uint8Array(Buffer.allocUnsafeSlow(head.size).buffer), filled: 0 };
    return this.append(head.content);
  }

  private append(content: Uint8Array): Message | undefined {
    const { unfinished } = this;
    if (!unfinished || unfinished.filled + content.length > unfinished.bytes.length) {
      throw violation('a chunk fits no tensor');
    }
    unfinished.bytes.set(content, unfinished.filled);
    unfinished.filled += content.length;
    if (unfinished.filled < unfinished.bytes.length) return undefined;
    this.unfinished = undefined;
    return this.finish(unfinished.head, unfinished.bytes);
  }

  private finish(head: Head, bytes: Uint8Array): DataMessage {
    const { iteration, name, typeUrl } = head;
    this.totals.add('bytesReceived', bytes.length);
    return { kind: 'data', iteration, name, typeUrl, tensor: unpackContent(head, bytes) };
  }
}
