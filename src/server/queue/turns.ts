import { publicError } from '../../core/errors.js';

/** Twice what a full queue says on a new link, and then some. */
const MAX_WAITING = 10_000;

/** Runs pieces of work one after another, so that each finds the jobs as the one before left them. */
export class Turns {
  private last: Promise<unknown> = Promise.resolve();
  private waiting = 0;

  take<Result>(work: () => Promise<Result>): Promise<Result> {
    this.waiting++;
    const result = this.last.then(work).finally(() => this.waiting--);
    this.last = result.catch(() => {});
    return result;
  }

  /** For work that others can send at will. */
  checkRoom(): void {
    if (this.waiting >= MAX_WAITING)
      throw publicError('LIMIT_EXCEEDED', 'The job server is sent more than it can handle.');
  }
}
