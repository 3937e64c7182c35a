import { violation } from '../channel/message.js';
import { deferred } from '../../core/deferred.js';
import type { Deferred } from '../../core/deferred.js';
import { FedbridgeError, publicError } from '../../core/errors.js';
import { Queue } from '../../core/queue.js';
import type { Wait } from './watchdog.js';

/** A leader reads a few blocks ahead. This is far beyond that. */
const MAX_QUEUED_BLOCKS = 65_536;

export type AcceptBlock = (id: string) => boolean | Promise<boolean>;

/** Data blocks: the leader offers one at a time, and the follower queues those that it has. */
export class Blocks {
  private readonly accepted = new Queue<string>();
  private offer?: Deferred<boolean> & Wait;
  private reader?: Deferred<string | undefined> & Wait;
  private isCheckingOffer = false;
  private hasEnded = false;

  constructor(private readonly acceptBlock: AcceptBlock = () => false) {}

  get waits(): Wait[] {
    return [this.offer, this.reader].filter((wait) => wait !== undefined);
  }

  awaitVerdict(nowMs: number): Promise<boolean> {
    if (this.offer) throw new FedbridgeError('INVALID_ARGUMENT', 'Offer one block at a time.');
    this.offer = { sinceMs: nowMs, purpose: 'to accept or refuse a data block', ...deferred() };
    return this.offer.promise;
  }

  handleVerdict(accepted: boolean): void {
    if (!this.offer) throw violation('a block that was not offered was answered');
    this.offer.resolve(accepted);
    this.offer = undefined;
  }

  /** An empty id ends the data. */
  async handleOffer(id: string, answer: (accepted: boolean) => Promise<void>): Promise<void> {
    if (this.isCheckingOffer) throw violation('two blocks were offered at once');
    if (this.accepted.length >= MAX_QUEUED_BLOCKS) {
      throw publicError('LIMIT_EXCEEDED', `Over ${MAX_QUEUED_BLOCKS} data blocks were offered and not read.`);
    }
    this.isCheckingOffer = true;
    const isAccepted = id === '' || (await this.acceptBlock(id));
    await answer(isAccepted);
    this.isCheckingOffer = false;
    if (id === '') this.hasEnded = true;
    else if (isAccepted) this.accepted.push(id);
    this.serveReader();
  }

  next(nowMs: number): Promise<string | undefined> {
    if (this.reader) throw new FedbridgeError('INVALID_ARGUMENT', 'Ask for one block at a time.');
    const reader = { sinceMs: nowMs, purpose: 'to offer a data block', ...deferred<string | undefined>() };
    this.reader = reader;
    this.serveReader();
    return reader.promise;
  }

  rejectWaits(error: FedbridgeError): void {
    this.offer?.reject(error);
    this.reader?.reject(error);
    this.offer = this.reader = undefined;
  }

  private serveReader(): void {
    if (!this.reader || (this.accepted.length === 0 && !this.hasEnded)) return;
    this.reader.resolve(this.accepted.shift());
    this.reader = undefined;
  }
}
