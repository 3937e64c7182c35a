// What `Bridge` does, over any `Link`. Outgoing messages wait in the `SendGate` while the link is full, incoming
// tensors meet their receivers in the `Mailbox`, and the `Watchdog` puts a deadline on every wait.
import type { Link, LinkListener } from '../channel/link.js';
import { costOf } from '../channel/message.js';
import type { DataMessage, Message } from '../channel/message.js';
import type { Clock } from '../../core/clock.js';
import { awaitedLater, deferred } from '../../core/deferred.js';
import { type FedbridgeError, invalidArgument, publicError, toFedbridgeError } from '../../core/errors.js';
import { otherRole } from '../../core/role.js';
import type { Tensor } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import { Blocks } from './blocks.js';
import type { AcceptBlock } from './blocks.js';
import { checkName, checkOutgoing } from './checks.js';
import { Mailbox } from './mailbox.js';
import { LinkClient } from './link-client.js';
import type { ClientSettings } from './link-client.js';
import { Watchdog, describeAwaited } from './watchdog.js';
import type { Wait, AwaitedTensor } from './watchdog.js';

export interface IterationSettings extends ClientSettings {
  acceptBlock?: AcceptBlock;
}

/** The rest of a link's life, once it has left iterations behind. Tensors arrive in the order sent. */
export interface TensorStream {
  /** A name may be sent many times. Calls take effect in order, even if they are not awaited. */
  send(name: string, tensor: Tensor): Promise<void>;
  /** Rejects when the link fails, or either party closes. */
  ended: Promise<never>;
}

/** Each party sends it when it is ready for the peer's stream. */
const STREAM_OPEN = 'stream-open';

interface OpenIteration {
  number: number;
  startedAtMs: number;
  sent: Set<string>;
  received: Set<string>;
}

/** Iterations of start, data and commit over a link. The link is made with this as its listener. */
export class Iterations<OwnLink extends Link = Link> extends LinkClient<OwnLink> {
  private readonly mailbox: Mailbox;
  private readonly blocks: Blocks;
  protected readonly watchdog: Watchdog;
  private open?: OpenIteration;
  private nextNumber = 0;
  private peerWants?: AwaitedTensor;
  private hasPeerClosed = false;
  private stream?: { iteration: number; onTensor(name: string, tensor: Tensor): void; end(error: Error): void };

  constructor(
    private readonly settings: IterationSettings,
    clock: Clock,
    makeLink: (listener: LinkListener) => OwnLink,
  ) {
    super('bridge', clock, makeLink);
    this.mailbox = new Mailbox(otherRole(settings.role), (cost) => this.link.release(cost));
    this.blocks = new Blocks(settings.acceptBlock);
    this.watchdog = new Watchdog(settings, clock, {
      waits: () => this.waits(),
      fullBufferBytes: () => (this.mailbox.heldBytes >= settings.maxBufferedBytes ? this.mailbox.heldBytes : undefined),
      owedToPeer: () => this.owedToPeer(),
      tellPeer: (wanted) => this.link.hasRoom && this.link.send({ kind: 'waiting', ...wanted }),
      fail: (error) => this.link.fail(error),
    });
  }

  async start(): Promise<void> {
    this.checkUsable();
    if (this.open)
      throw invalidArgument(`Iteration ${this.open.number} is still open. Commit it before starting another.`);
    this.open = { number: this.nextNumber++, startedAtMs: this.clock.nowMs(), sent: new Set(), received: new Set() };
    await this.post({ kind: 'start', iteration: this.open.number });
  }

  async send(name: string, tensor: Tensor, typeUrl?: string): Promise<void> {
    const { number: iteration, sent } = this.current('send');
    checkOutgoing(name, tensor, this.settings);
    if (typeUrl !== undefined) checkName(typeUrl);
    if (sent.has(name)) throw invalidArgument(`${quoted(name)} has been sent already in iteration ${iteration}.`);
    sent.add(name);
    await this.post({ kind: 'data', iteration, name, tensor, typeUrl });
  }

  async receive(name: string): Promise<DataMessage> {
    const { number: iteration, received } = this.current('receive');
    checkName(name);
    if (received.has(name))
      throw invalidArgument(`${quoted(name)} has been received already in iteration ${iteration}.`);
    received.add(name);
    const sinceMs = this.clock.nowMs();
    let message = this.mailbox.take(iteration, name);
    if (!message) {
      const { promise, resolve, reject } = deferred<DataMessage>();
      this.mailbox.wait({ promise, resolve, reject, iteration, name, sinceMs });
      this.watchdog.arm(sinceMs);
      message = await promise;
    }
    this.settings.stats.record('trainer.bridge.receive_timing', this.clock.nowMs() - sinceMs, name);
    return message;
  }

  async commit(): Promise<void> {
    const { number: iteration, startedAtMs } = this.current('commit');
    this.open = undefined;
    this.mailbox.discardThrough(iteration);
    this.settings.stats.record('trainer.bridge.iterator_step', iteration);
    this.settings.stats.record('trainer.bridge.iterator_timing', this.clock.nowMs() - startedAtMs);
    await this.post({ kind: 'commit', iteration });
  }

  /** Opens an iteration that is never committed. Nothing is held back for `onTensor`, which must not throw. */
  async openStream(onTensor: (name: string, tensor: Tensor) => void): Promise<TensorStream> {
    await this.start();
    const { number: iteration } = this.current('send');
    const { promise, reject } = deferred<never>();
    this.stream = { iteration, onTensor, end: reject };
    const ended = awaitedLater(promise);
    await this.send(STREAM_OPEN, { dtype: 'uint8', shape: [0], data: new Uint8Array() });
    await this.receive(STREAM_OPEN);
    const send = async (name: string, tensor: Tensor): Promise<void> => {
      this.checkUsable();
      checkOutgoing(name, tensor, this.settings);
      await this.post({ kind: 'data', iteration, name, tensor });
    };
    return { send, ended };
  }

  async offerBlock(id: string): Promise<boolean> {
    this.checkUsable();
    checkName(id);
    const verdict = awaitedLater(this.blocks.awaitVerdict(this.clock.nowMs()));
    this.watchBlocks();
    await this.post({ kind: 'block', name: id });
    return verdict;
  }

  async nextBlock(): Promise<string | undefined> {
    this.checkUsable();
    const next = this.blocks.next(this.clock.nowMs());
    this.watchBlocks();
    return next;
  }

  onMessage(message: Message): void {
    switch (message.kind) {
      case 'start':
        return this.mailbox.handleStart(message.iteration);
      case 'data':
        this.peerWants = undefined;
        if (message.iteration !== this.stream?.iteration || message.name === STREAM_OPEN)
          return this.mailbox.handleData(message);
        this.link.release(costOf(message));
        return this.stream.onTensor(message.name, message.tensor);
      case 'commit':
        return this.mailbox.handleCommit(message.iteration);
      case 'waiting':
        this.peerWants = message;
        return;
      case 'verdict':
        return this.closing ? undefined : this.blocks.handleVerdict(message.accepted);
      case 'block':
        this.blocks
          .handleOffer(message.name, (accepted) => this.answerOffer(accepted))
          .catch((caught) => this.link.fail(toFedbridgeError(caught)));
    }
  }

  onPeerClosed(): void {
    this.hasPeerClosed = true;
    this.mailbox.handlePeerClosed();
    this.stream?.end(publicError('PEER_LOST', `The ${otherRole(this.settings.role)} has closed the link.`));
    this.watchBlocks();
  }

  protected override beforeClose(): Promise<void> | undefined {
    return this.open && this.commit();
  }

  protected stopReceiving(error: FedbridgeError): void {
    this.mailbox.rejectThrough(Infinity, () => error);
    this.mailbox.discardThrough(Infinity);
    this.blocks.rejectWaits(error);
    this.stream?.end(error);
  }

  /** No message may be sent after a close, so a late offer goes unanswered. */
  private async answerOffer(accepted: boolean): Promise<void> {
    if (!this.closing) await this.post({ kind: 'verdict', accepted });
  }

  private watchBlocks(): void {
    const peer = otherRole(this.settings.role);
    if (this.hasPeerClosed)
      this.blocks.rejectWaits(publicError('NOT_SENT', `The ${peer} closed before the data ended.`));
    else this.watchdog.arm(this.clock.nowMs());
  }

  private current(action: string): OpenIteration {
    this.checkUsable();
    if (!this.open) throw invalidArgument(`There is no open iteration to ${action} in. Call start() first.`);
    return this.open;
  }

  private waits(): Wait[] {
    const waits = [...this.gate.waits, ...this.blocks.waits];
    for (const { sinceMs, iteration, name } of this.mailbox.pending.values()) {
      const tensor = { iteration, name };
      waits.unshift({ sinceMs, tensor, purpose: `to send ${describeAwaited(tensor)}` });
      break;
    }
    if (this.closing) waits.push({ sinceMs: this.closing.sinceMs, purpose: 'to take the rest of the data and close' });
    return waits;
  }

  private owedToPeer(): AwaitedTensor | undefined {
    const wanted = this.peerWants;
    if (!wanted) return undefined;
    if (wanted.iteration >= this.nextNumber) return wanted;
    return wanted.iteration === this.open?.number && !this.open.sent.has(wanted.name) ? wanted : undefined;
  }
}
