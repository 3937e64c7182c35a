// Gathers requests into rounds. A round costs far more than a row, so while others are in flight a new one leaves only
// every few milliseconds. Rounds thus grow with the load, and no request waits for another's round trip.
import { deferred } from '../../../core/deferred.js';
import type { Stats } from '../../../core/stats.js';
import { MAX_IDS_PER_ROUND } from '../rounds/round.js';
import type { Follower } from '../rounds/round.js';
import { areAlike, sizeOf } from './request.js';
import type { Outcome, Request } from './request.js';

const GATHER_MS = 4;
const MAX_WAITING_REQUESTS = 1024;
/** In all requests that have no answer yet. */
const MAX_OPEN_IDS = 1_100_000;
/** A follower that takes this long over a round, beyond what its lookups may take, counts as away. */
const ROUND_TIMEOUT_MS = 3000;
/** Time is counted in ticks, so that a pause of this process is not blamed on the follower. */
const TICK_MS = 250;
const TICKS_PER_PROBE = 4;
/** After this many failed rounds in a row the fault lies with no one request, and trying each alone only adds load. */
const MAX_FAILURES_RETRIED = 8;

/** An outcome for each request. `alone` asks for a round of its own. */
export type ScoreRound = (requests: Request[], follower: Follower) => Promise<(Outcome | 'alone')[]>;

interface Entry {
  request: Request;
  isAlone: boolean;
  resolve(outcome: Outcome): void;
}

/** The state of one link. */
interface Session {
  follower: Follower;
  /** The tick at which each round in flight is overdue, oldest first. */
  deadlines: Map<Entry[], number>;
  probeDeadline?: number;
  isLeaving: boolean;
  fail: (error: Error) => void;
}

export class RequestQueue {
  isAvailable = false;
  private session?: Session;
  private waiting: Entry[] = [];
  private readonly open = new Set<Entry>();
  private openIdCount = 0;
  private isFlushDue = false;
  /** Runs from the start of a round until the next may start. */
  private gathering?: NodeJS.Timeout;
  private tick = 0;
  private failuresInRow = 0;

  constructor(
    private readonly score: ScoreRound,
    private readonly stats: Stats,
  ) {
    this.setAvailable(false);
  }

  submit(request: Request): Promise<Outcome> {
    if (!this.isAvailable) return Promise.resolve('away');
    if (this.waiting.length >= MAX_WAITING_REQUESTS || this.openIdCount >= MAX_OPEN_IDS) return Promise.resolve('busy');
    return new Promise((resolve) => {
      const entry = { request, isAlone: false, resolve };
      this.open.add(entry);
      this.openIdCount += sizeOf(request);
      this.waiting.push(entry);
      this.flushSoon();
    });
  }

  /** Runs rounds until the link ends. */
  async serve(follower: Follower): Promise<never> {
    const failure = deferred<never>();
    const session: Session = { follower, deadlines: new Map(), isLeaving: false, fail: failure.reject };
    this.session = session;
    void follower.leaving.then(() => {
      session.isLeaving = true;
      this.setAvailable(false);
      this.flushSoon();
    });
    const timer = setInterval(() => this.onTick(session), TICK_MS);
    this.probe(session);
    try {
      return await Promise.race([follower.ended, failure.promise]);
    } finally {
      clearInterval(timer);
      this.session = undefined;
      this.turnAway();
    }
  }

  /** It waits for the end of this turn of the event loop, so that the requests which came together stay together. */
  private flushSoon(): void {
    if (this.isFlushDue) return;
    this.isFlushDue = true;
    setImmediate(() => {
      this.isFlushDue = false;
      if (this.session) this.flush(this.session);
    });
  }

  private flush(session: Session): void {
    const { follower, deadlines } = session;
    if (this.gathering && deadlines.size > 0) return;
    while (this.waiting.length > 0 && deadlines.size < follower.maxRounds) {
      this.runRound(session, this.takeRound()).catch(session.fail);
      clearTimeout(this.gathering);
      this.gathering = setTimeout(() => {
        this.gathering = undefined;
        this.flushSoon();
      }, GATHER_MS);
    }
    if (session.isLeaving && deadlines.size === 0) follower.release();
  }

  /** The first request, and all others of its kind that fit. */
  private takeRound(): Entry[] {
    const [first] = this.waiting;
    if (first.isAlone) return this.waiting.splice(0, 1);
    const [round, rest]: Entry[][] = [[], []];
    let idCount = 0;
    for (const entry of this.waiting) {
      const isAlike = !entry.isAlone && areAlike(entry.request, first.request);
      (isAlike && (idCount += sizeOf(entry.request)) <= MAX_IDS_PER_ROUND ? round : rest).push(entry);
    }
    this.waiting = rest;
    return round;
  }

  private async runRound(session: Session, round: Entry[]): Promise<void> {
    const { follower, deadlines } = session;
    deadlines.set(round, this.tick + Math.ceil((ROUND_TIMEOUT_MS + follower.lookupTimeoutMs) / TICK_MS));
    const outcomes = await this.score(
      round.map(({ request }) => request),
      follower,
    );
    deadlines.delete(round);
    if (outcomes.includes('follower-failed')) this.failuresInRow++;
    else if (outcomes.some((outcome) => typeof outcome === 'object' && 'predictions' in outcome))
      this.failuresInRow = 0;
    // One id can fail a lookup, and the requests that shared its round must not suffer for it.
    const retriesFailures = round.length > 1 && this.failuresInRow <= MAX_FAILURES_RETRIED;
    round.forEach((entry, at) => {
      const outcome = outcomes[at];
      if (outcome !== 'alone' && !(outcome === 'follower-failed' && retriesFailures))
        return this.answer(entry, outcome);
      entry.isAlone = true;
      if (this.open.has(entry)) this.waiting.push(entry);
    });
    if (this.waiting.length > 0 || session.isLeaving) this.flushSoon();
  }

  private onTick(session: Session): void {
    const [oldest = Infinity] = session.deadlines.values();
    if (++this.tick >= Math.min(oldest, session.probeDeadline ?? Infinity)) this.turnAway();
    if (this.tick % TICKS_PER_PROBE === 0 && session.probeDeadline === undefined) this.probe(session);
  }

  private probe(session: Session): void {
    session.probeDeadline = this.tick + ROUND_TIMEOUT_MS / TICK_MS;
    session.follower.probe().then(() => {
      session.probeDeadline = undefined;
      const [oldest = Infinity] = session.deadlines.values();
      if (session === this.session) this.setAvailable(!session.isLeaving && this.tick < oldest);
    }, session.fail);
  }

  private turnAway(): void {
    this.setAvailable(false);
    this.waiting = [];
    for (const entry of this.open) this.answer(entry, 'away');
  }

  private answer(entry: Entry, outcome: Outcome): void {
    if (!this.open.delete(entry)) return;
    this.openIdCount -= sizeOf(entry.request);
    entry.resolve(outcome);
  }

  private setAvailable(isAvailable: boolean): void {
    this.isAvailable = isAvailable;
    this.stats.record('serve.available', Number(isAvailable));
  }
}
