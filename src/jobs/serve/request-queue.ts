import { deferred } from '../../core/deferred.js';
import type { Deferred } from '../../core/deferred.js';
import type { WrittenId } from '../../data/ids/row-ids.js';
import type { Prediction } from '../scoring/predictions.js';
import { MAX_IDS_PER_ROUND } from './rounds.js';

const MAX_QUEUED_REQUESTS = 1024;
/** A follower that takes this long over a round counts as away. */
const ROUND_TIMEOUT_MS = 3000;

export type Answer = Prediction[] | 'away' | 'busy' | 'over-limit';

interface Request extends Deferred<Answer> {
  ids: WrittenId[];
}

/** Requests that arrive while a round is under way share the next one. */
export class RequestQueue {
  isAvailable = false;
  private waiting: Request[] = [];
  private wake?: () => void;

  constructor(readonly idColumns: readonly string[]) {}

  submit(ids: WrittenId[]): Promise<Answer> {
    if (!this.isAvailable) return Promise.resolve('away');
    if (this.waiting.length >= MAX_QUEUED_REQUESTS) return Promise.resolve('busy');
    const request = { ...deferred<Answer>(), ids };
    this.waiting.push(request);
    this.wake?.();
    return request.promise;
  }

  /** Runs rounds until one fails. With no request for `idleMs` it runs an empty one, to show that both are well. */
  async serve(
    ask: (ids: WrittenId[]) => Promise<Prediction[] | undefined>,
    idleMs: number,
    ended: Promise<void>,
  ): Promise<never> {
    void ended.then(() => this.wake?.());
    for (;;) {
      const requests = this.takeRound();
      const giveUp = (): void => this.turnAway(requests);
      const timer = setTimeout(giveUp, ROUND_TIMEOUT_MS);
      const predictions = await ask(requests.flatMap(({ ids }) => ids))
        .catch((caught: unknown) => {
          giveUp();
          throw caught;
        })
        .finally(() => clearTimeout(timer));
      this.isAvailable = true;
      for (const { ids, resolve } of requests) resolve(predictions?.splice(0, ids.length) ?? 'over-limit');
      if (this.waiting.length === 0) await this.rest(idleMs);
    }
  }

  private takeRound(): Request[] {
    let idCount = 0;
    const end = this.waiting.findIndex(({ ids }) => (idCount += ids.length) > MAX_IDS_PER_ROUND);
    return this.waiting.splice(0, end < 0 ? Infinity : end);
  }

  private turnAway(requests: Request[]): void {
    this.isAvailable = false;
    for (const { resolve } of [...requests, ...this.waiting.splice(0)]) resolve('away');
  }

  private rest(idleMs: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(() => this.wake?.(), idleMs);
      this.wake = () => {
        clearTimeout(timer);
        this.wake = undefined;
        resolve();
      };
    });
  }
}
