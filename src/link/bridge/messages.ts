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
import { LinkClient } from './link-client.js';
import type { ClientSettings } from './link-client.js';
import { Watchdog } from './watchdog.js';
import type { Wait } from './watchdog.js';

export interface NamedTensor {
  name: string;
  tensor: Tensor;
}

/** Named tensors in order over a link. Each travels as an iteration of its own, which both protocols can carry. */
export class Messages<OwnLink extends Link = Link> extends LinkClient<OwnLink> {
  protected readonly watchdog: Watchdog;
  private readonly unread = new Queue<DataMessage>();
  private readonly readers = new Queue<Deferred<NamedTensor | undefined> & Wait>();
  private sentCount = 0;
  private hasPeerClosed = false;

  constructor(
    private readonly settings: ClientSettings,
    clock: Clock,
    makeLink: (listener: LinkListener) => OwnLink,
  ) {
    super('channel', clock, makeLink);
    this.watchdog = new Watchdog(settings, clock, {
      waits: () => {
        const closing = this.closing && { sinceMs: this.closing.sinceMs, purpose: 'to take the rest and close' };
        return [...this.gate.waits, this.readers.at(0), closing].filter((wait) => wait !== undefined);
      },
      fail: (error) => this.link.fail(error),
    });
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

  onMessage(message: Message): void {
    if (message.kind === 'block') this.link.fail(new FedbridgeError('MISMATCH', 'A channel takes no data blocks.'));
    if (message.kind !== 'data') return;
    if (this.closing) return this.link.release(costOf(message));
    this.unread.push(message);
    this.serveReaders();
  }

  onPeerClosed(): void {
    this.hasPeerClosed = true;
    this.serveReaders();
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

  protected stopReceiving(error: FedbridgeError): void {
    for (let reader; (reader = this.readers.shift());) reader.reject(error);
    while (this.unread.length > 0) this.takeUnread();
  }
}
