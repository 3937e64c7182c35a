import { LONGEST_RETRY_MS, retryDelayMs } from '../../channel/backoff.js';
import { pause, systemClock } from '../../../core/clock.js';
import { deferred } from '../../../core/deferred.js';
import { Connection, toDialError } from './connection.js';
import type { DialError } from './connection.js';
import type { Route } from '../net/route.js';
import type { Tls } from '../net/tls.js';

const ATTEMPT_TIMEOUT_MS = 5000;
/** Gives each attempt a second: TCP, TLS and HTTP/2 take three round trips between them. */
const MAX_ATTEMPTS_AT_ONCE = 6;
/** A connection that lasted this long was a success, however it ended. */
const STEADY_MS = 50;

/** Keeps connecting to the peer until its signal aborts. */
export class Dialler {
  constructor(
    private readonly route: Route,
    private readonly tls: Tls | undefined,
    private readonly signal: AbortSignal,
    private readonly onFault: (fault: DialError) => void,
  ) {}

  /** Passes one new connection after another to `use`, with backoff between them, until it resolves to true. */
  async keepTrying(use: (connection: Connection) => Promise<boolean>): Promise<void> {
    for (let failures = 0; !this.signal.aborted;) {
      // The backoff after a failed attempt counts from its start, so that a long one is followed by no gap.
      let sinceMs = systemClock.nowMs();
      try {
        const connection = await this.connect();
        const connectedAtMs = systemClock.nowMs();
        if (await this.lend(connection, use)) return;
        sinceMs = systemClock.nowMs();
        if (sinceMs - connectedAtMs > STEADY_MS) failures = 0;
      } catch (caught) {
        if (!this.signal.aborted) this.onFault(toDialError(caught));
      }
      await pause(Math.max(0, sinceMs + retryDelayMs(++failures) - systemClock.nowMs()), this.signal);
    }
  }

  private async lend(connection: Connection, use: (connection: Connection) => Promise<boolean>): Promise<boolean> {
    const hangUp = (): void => connection.destroy();
    this.signal.addEventListener('abort', hangUp);
    try {
      return this.signal.aborted || (await use(connection));
    } finally {
      this.signal.removeEventListener('abort', hangUp);
      hangUp();
    }
  }

  /**
   * While an attempt hangs, others are begun beside it. The oldest is kept, since the path may only be slow; the
   * newest finds a path that has come back long before the kernel would try again.
   */
  private async connect(): Promise<Connection> {
    const outcome = deferred<Connection>();
    const attempts: AbortController[] = [];
    let winner: Connection | undefined;
    let isOver = false;
    const begin = (): void => {
      if (attempts.length === MAX_ATTEMPTS_AT_ONCE) attempts.splice(1, 1)[0].abort();
      const attempt = new AbortController();
      attempts.push(attempt);
      Connection.open(this.route, this.tls, attempt.signal).then(
        (connection) => (isOver || winner ? connection.destroy() : outcome.resolve((winner = connection))),
        (fault: DialError) => attempts.includes(attempt) && outcome.reject(fault),
      );
    };
    const giveUp = (): void => attempts[0].abort();
    begin();
    const repeat = setInterval(begin, LONGEST_RETRY_MS);
    const cancelTimeout = systemClock.after(ATTEMPT_TIMEOUT_MS, giveUp);
    this.signal.addEventListener('abort', giveUp);
    try {
      return await outcome.promise;
    } finally {
      isOver = true;
      clearInterval(repeat);
      cancelTimeout();
      this.signal.removeEventListener('abort', giveUp);
      for (const attempt of attempts) attempt.abort();
    }
  }
}
