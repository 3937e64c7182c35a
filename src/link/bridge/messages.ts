import type { Link, LinkListener } from '../channel/link.js';
import { costOf } from '../channel/message.js';
import type { DataMessage, Message } from '../channel/message.js';
import type { Clock } from '../../core/clock.js';
import { deferred } from '../../core/deferred.js';
import type { Deferred } from '../../core/deferred.js';
import { FedbridgeError } from '../../core/errors.js';
import { Queue } from '../../core/queue.js';
import type { Tensor } from '../../core/tensor.js';
import { checkOutgoing } from './checks.js';
import type { IterationSettings } from './iterations.js';
import { SendGate } from './send-gate.js';
import { Watchdog } from './watchdog.js';
import type { Wait } from './watchdog.js';

export interface NamedTensor {
  name: string;
  tensor: Tensor;
}

/** Named tensors in order over a link. Each travels as an iteration of its own, which both protocols can carry. */
export class Messages<OwnLink extends Link = Link> implements LinkListener {
  readonly link: OwnLink;
  private readonly gate: SendGate;
  private readonly watchdog: Watchdog;
  private readonly unread = new Queue<DataMessage>();
  private readonly readers = new Queue<Deferred<NamedTensor | undefined> & Wait>();
  private sentCount = 0;
  private hasPeerClosed = false;
  private failure?: FedbridgeError;
  private closing?: Wait & { done: Promise<void> };

  constructor(
    private readonly settings: IterationSettings,
    private readonly clock: Clock,
    makeLink: (listener: LinkListener) => OwnLink,
  ) {
    this.watchdog = new Watchdog(settings, clock, {
      waits: () => [...this.gate.waits, this.readers.at(0), this.closing].filter((wait) => wait !== undefined),
      fail: (error) => this.link.fail(error),
    });
    this.link = makeLink(this);
    this.gate = new SendGate(this.link);
  }

  async send(name: string, tensor: Tensor): Promise<void> {
    this.checkUsable();
    checkOutgoing(name, tensor, this.settings);
    const iteration = this.sentCount++;
    await Promise.all([
      this.post({ kind: 'start', iteration }),
      this.post({ kind: 'data', iteration, name, tensor }),
      this.post({ kind: 'commit', iteration }),
    ]);
  }

  async receive(): Promise<NamedTensor | undefined> {
    this.checkUsable();
    const reader = {
      ...deferred<NamedTensor | undefined>(),
      sinceMs: this.clock.nowMs(),
      purpose: 'to send a message',
    };
    this.readers.push(reader);
    this.serveReaders();
    if (this.readers.length > 0) this.watchdog.arm(reader.sinceMs);
    return reader.promise;
  }

  close(): Promise<void> {
    this.closing ??= { sinceMs: this.clock.nowMs(), purpose: 'to take the rest and close', done: this.finish() };
    return this.closing.done;
  }

  onMessage(message: Message): void {
    if (message.kind === 'block') this.link.fail(new FedbridgeError('MISMATCH', 'A channel takes no data blocks.'));
    if (message.kind !== 'data') return;
    if (this.closing) return this.link.release(costOf(message));
    this.unread.push(message);
    this.serveReaders();
  }

  onRoom(): void {
    this.gate.handleRoom(this.clock.nowMs());
  }

  onPeerClosed(): void {
    this.hasPeerClosed = true;
    this.serveReaders();
  }

  onFailure(error: FedbridgeError): void {
    this.failure ??= error;
    this.watchdog.stop();
    this.gate.rejectWaits(error);
    this.stopReceiving(error);
  }

  private async finish(): Promise<void> {
    if (!this.failure) {
      this.stopReceiving(new FedbridgeError('CLOSED', 'The channel was closed while this call was waiting.'));
      this.watchdog.arm(this.clock.nowMs());
      await Promise.allSettled([this.gate.drained]);
      this.link.close();
    }
    await this.link.ended;
    this.watchdog.stop();
    if (this.failure) throw this.failure;
  }

  private async post(message: Message): Promise<void> {
    const nowMs = this.clock.nowMs();
    const turn = this.failure ? undefined : this.gate.pass(message, nowMs);
    if (turn) this.watchdog.arm(nowMs);
    await turn;
    if (!turn && this.failure) throw this.failure;
  }

  private serveReaders(): void {
    while (this.readers.length > 0 && (this.unread.length > 0 || this.hasPeerClosed)) {
      const message = this.takeUnread();
      this.readers.shift()?.resolve(message && { name: message.name, tensor: message.tensor });
    }
  }

  private takeUnread(): DataMessage | undefined {
    const message = this.unread.shift();
    if (message) this.link.release(costOf(message));
    return message;
  }

  private stopReceiving(error: FedbridgeError): void {
    for (let reader; (reader = this.readers.shift());) reader.reject(error);
    while (this.unread.length > 0) this.takeUnread();
  }

  private checkUsable(): void {
    if (this.failure) throw this.failure;
    if (this.closing) throw new FedbridgeError('CLOSED', 'The channel has been closed.');
  }
}
