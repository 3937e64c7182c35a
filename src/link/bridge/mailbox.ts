import { costOf, violation } from '../channel/message.js';
import type { DataMessage } from '../channel/message.js';
import type { Deferred } from '../../core/deferred.js';
import { publicError } from '../../core/errors.js';
import type { FedbridgeError } from '../../core/errors.js';
import type { Role } from '../../core/role.js';
import { quoted } from '../../core/text.js';

export interface PendingReceive extends Deferred<DataMessage> {
  iteration: number;
  name: string;
  sinceMs: number;
}

const keyOf = (iteration: number, name: string): string => `${iteration} ${name}`;

/** Matches the peer's tensors with our receives, by iteration and name, whichever comes first. */
export class Mailbox {
  heldBytes = 0;
  readonly pending = new Map<string, PendingReceive>();
  private readonly held = new Map<number, Map<string, DataMessage>>();
  private peerOpen?: number;
  private peerCommitted = -1;
  private ownCommitted = -1;
  private hasPeerClosed = false;

  constructor(
    private readonly peerRole: Role,
    private readonly release: (cost: number) => void,
  ) {}

  /** The tensor, if it is here already. Throws if it can never come. */
  take(iteration: number, name: string): DataMessage | undefined {
    const tensors = this.held.get(iteration);
    const message = tensors?.get(name);
    if (message) {
      tensors?.delete(name);
      this.free(message);
    } else if (this.hasPeerClosed || iteration <= this.peerCommitted) throw this.notSent(iteration, name);
    return message;
  }

  wait(receive: PendingReceive): void {
    this.pending.set(keyOf(receive.iteration, receive.name), receive);
  }

  /** Discards what is unread up to this iteration, now and when it comes. Pending receives stay valid. */
  discardThrough(iteration: number): void {
    this.ownCommitted = iteration;
    for (const [heldIteration, tensors] of this.held) {
      if (heldIteration > iteration) break;
      for (const message of tensors.values()) this.free(message);
      this.held.delete(heldIteration);
    }
  }

  handleStart(iteration: number): void {
    if (this.peerOpen !== undefined || iteration <= this.peerCommitted) {
      throw violation(`iteration ${iteration} was started out of turn`);
    }
    this.peerOpen = iteration;
    // Fedlearner may skip numbers, and those count as committed.
    if (iteration - 1 > this.peerCommitted) this.markPeerCommitted(iteration - 1);
  }

  handleData(message: DataMessage): void {
    const { iteration, name } = message;
    if (iteration !== this.peerOpen) throw violation(`${quoted(name)} came outside iteration ${iteration}`);
    const key = keyOf(iteration, name);
    const receive = this.pending.get(key);
    if (receive || iteration <= this.ownCommitted) {
      this.pending.delete(key);
      this.release(costOf(message));
      return receive?.resolve(message);
    }
    const tensors = this.held.get(iteration) ?? new Map<string, DataMessage>();
    if (tensors.has(name)) throw violation(`${quoted(name)} came twice in iteration ${iteration}`);
    this.held.set(iteration, tensors.set(name, message));
    this.heldBytes += costOf(message);
  }

  handleCommit(iteration: number): void {
    if (iteration !== this.peerOpen) throw violation(`iteration ${iteration} was committed but not open`);
    this.peerOpen = undefined;
    this.markPeerCommitted(iteration);
  }

  handlePeerClosed(): void {
    this.hasPeerClosed = true;
    this.rejectThrough(Infinity, ({ iteration, name }) => this.notSent(iteration, name));
  }

  rejectThrough(lastIteration: number, errorFor: (receive: PendingReceive) => FedbridgeError): void {
    for (const [key, receive] of this.pending) {
      if (receive.iteration > lastIteration) break;
      this.pending.delete(key);
      receive.reject(errorFor(receive));
    }
  }

  private markPeerCommitted(committed: number): void {
    this.peerCommitted = committed;
    this.rejectThrough(committed, ({ iteration, name }) => this.notSent(iteration, name));
  }

  private free(message: DataMessage): void {
    const cost = costOf(message);
    this.heldBytes -= cost;
    this.release(cost);
  }

  private notSent(iteration: number, name: string): FedbridgeError {
    const what = iteration <= this.peerCommitted ? `committed iteration ${iteration}` : 'closed';
    return publicError('NOT_SENT', `The ${this.peerRole} ${what} without sending ${quoted(name)}.`);
  }
}
