import type { Link } from '../channel/link.js';
import type { Message } from '../channel/message.js';
import { deferred } from '../../core/deferred.js';
import type { Deferred } from '../../core/deferred.js';
import type { FedbridgeError } from '../../core/errors.js';
import { Queue } from '../../core/queue.js';
import { flagOf } from '../../core/text.js';
import type { Wait } from './watchdog.js';

const PURPOSE = `to read what it was sent, since the queue is full (${flagOf('maxBufferedBytes')})`;

/** Lets messages into the link in order, holding their senders back while it is full. */
export class SendGate {
  private readonly waiting = new Queue<Deferred<void> & { message: Message }>();
  private stuckSinceMs = 0;

  constructor(private readonly link: Link) {}

  get waits(): Wait[] {
    return this.waiting.length > 0 ? [{ sinceMs: this.stuckSinceMs, purpose: PURPOSE }] : [];
  }

  /** Settles once every message passed so far is in the link. */
  get drained(): Promise<void> | undefined {
    return this.waiting.at(this.waiting.length - 1)?.promise;
  }

  /** Returns a promise only if the sender has to wait. */
  pass(message: Message, nowMs: number): Promise<void> | undefined {
    if (this.waiting.length === 0) {
      if (this.link.hasRoom) return void this.link.send(message);
      this.stuckSinceMs = nowMs;
    }
    const turn = { ...deferred(), message };
    this.waiting.push(turn);
    return turn.promise;
  }

  handleRoom(nowMs: number): void {
    for (let turn; this.link.hasRoom && (turn = this.waiting.at(0));) {
      this.link.send(turn.message);
      // If that failed the link, the turn has been rejected and removed already.
      this.waiting.shift()?.resolve();
      this.stuckSinceMs = nowMs;
    }
  }

  rejectWaits(error: FedbridgeError): void {
    for (let turn; (turn = this.waiting.shift());) turn.reject(error);
  }
}
