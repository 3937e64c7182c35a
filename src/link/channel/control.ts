import { FedbridgeError, publicError } from '../../core/errors.js';
import type { Stats } from '../../core/stats.js';
import { flagOf, formatDuration } from '../../core/text.js';
import { retryDelayMs } from './backoff.js';
import { CALL_IN_STATE, STATES, hasConnected, hasPeerConnected, transitionOf } from './states.js';
import type { CallType, Event, State } from './states.js';

/** The answers to a control call, with Fedlearner's numbers. */
export const CODES = {
  OK: 0,
  UNAUTHORIZED: 1,
  UNIDENTIFIED: 2,
  UNCONNECTED: 3,
  CLOSED: 4,
  UNKNOWN_TYPE: 101,
  EXCEPTION: 102,
} as const;

export interface Call {
  id: number;
  type: CallType;
}

export interface ControlSettings {
  /** Such as "the leader", for messages. */
  peerName: string;
  heartbeatTimeoutMs: number;
  heartbeatIntervalMs: number;
  callTimeoutMs: number;
  stats: Stats;
}

/** Connect, heartbeat and close, for both protocols. Pure: calls and the time go in, calls to make come out. */
export class Control {
  state: State = 'IDLE';
  /** The quickest call so far, since a call that queues behind data says little about the path. */
  roundTripMs = 0;
  private readonly deadlines = { nextCall: 0, callReply: Infinity, ownCalls: Infinity, peerCalls: Infinity };
  private outstanding?: Call & { sentAtMs: number };
  private callCount = 0;
  private answeredThrough = 0;
  private failuresInARow = 0;

  constructor(private readonly settings: ControlSettings) {
    this.enter('CONNECTING_UNCONNECTED');
  }

  /** When `handleTime` or `pollCall` next has work. Pass false while there is no way to make a call. */
  nextWakeMs(canCall: boolean): number {
    const { nextCall, callReply, ownCalls, peerCalls } = this.deadlines;
    if (!CALL_IN_STATE[this.state]) return Infinity;
    const silence = hasConnected(this.state) ? Math.min(ownCalls, peerCalls) : Infinity;
    return Math.min(silence, callReply, canCall ? nextCall : Infinity);
  }

  pollCall(nowMs: number): Call | undefined {
    const type = CALL_IN_STATE[this.state];
    if (!type || nowMs < this.deadlines.nextCall) return undefined;
    const call = { id: ++this.callCount, type };
    this.outstanding = { ...call, sentAtMs: nowMs };
    this.deadlines.nextCall = Infinity;
    this.deadlines.callReply = nowMs + this.settings.callTimeoutMs;
    return call;
  }

  /** Answers a call whose token and identity have been checked. */
  handleCall(type: CallType, nowMs: number): number {
    if (this.state === 'ERROR') return CODES.EXCEPTION;
    if (type !== 'CONNECT' && !hasPeerConnected(this.state)) return CODES.UNCONNECTED;
    this.handlePeerHeard(nowMs);
    if (type === 'HEARTBEAT') return CODES.OK;
    return this.apply(type === 'CONNECT' ? 'peerConnect' : 'peerClose', nowMs) ? CODES.OK : CODES.CLOSED;
  }

  handleReply(id: number, code: number, nowMs: number): void {
    const type = CALL_IN_STATE[this.state];
    // A call that we gave up on and repeated may still be answered, and either answer will do.
    if (!type || id <= this.answeredThrough || id > this.callCount) return;
    if (code !== CODES.OK) throw this.refusal(type, code);
    if (id === this.outstanding?.id) this.measure(nowMs - this.outstanding.sentAtMs);
    this.answeredThrough = this.callCount;
    this.finishCall(nowMs + this.settings.heartbeatIntervalMs);
    this.failuresInARow = 0;
    this.handlePeerReached(nowMs);
    if (type === 'CONNECT') this.apply('ownConnectAccepted', nowMs);
    if (type === 'CLOSE') this.apply('ownCloseAccepted', nowMs);
  }

  /** The outstanding call will get no reply. */
  handleCallFailure(nowMs: number): void {
    if (!this.outstanding) return;
    this.settings.stats.record('channel.call_error', 1);
    this.finishCall(nowMs + retryDelayMs(++this.failuresInARow));
  }

  /** A sign of life from the peer. Bytes count as well as calls: on a slow link, calls queue behind data. */
  handlePeerHeard(atMs: number): void {
    this.extend('peerCalls', atMs);
  }

  /** A sign that what we send arrives. */
  handlePeerReached(atMs: number): void {
    this.extend('ownCalls', atMs);
  }

  /** Throws PEER_LOST once either direction has been silent for the heartbeat timeout. */
  handleTime(nowMs: number): void {
    if (nowMs >= this.deadlines.callReply) this.handleCallFailure(nowMs);
    if (!hasConnected(this.state) || this.state === 'DONE') return;
    if (nowMs >= this.deadlines.peerCalls) throw this.loss('nothing came from it');
    if (nowMs >= this.deadlines.ownCalls) throw this.loss('none of our calls reached it');
  }

  beginClose(nowMs: number): void {
    this.apply('closeBegun', nowMs);
  }

  /** Ends the channel without the rest of the closing calls. */
  end(state: 'DONE' | 'ERROR'): void {
    this.enter(state);
  }

  /** False if the event is refused. */
  private apply(event: Event, nowMs: number): boolean {
    const outcome = transitionOf(this.state, event);
    if (outcome === 'bug') throw new FedbridgeError('INTERNAL', `The channel met ${event} in state ${this.state}.`);
    if (outcome === 'refuse' || outcome === 'repeat') return outcome === 'repeat';
    if (!hasConnected(this.state)) {
      this.handlePeerHeard(nowMs);
      this.handlePeerReached(nowMs);
    }
    const callChanges = CALL_IN_STATE[outcome] !== CALL_IN_STATE[this.state];
    if (callChanges && event !== 'ownCloseAccepted') {
      this.answeredThrough = this.callCount;
      this.finishCall(nowMs);
    }
    this.enter(outcome);
    return true;
  }

  private enter(state: State): void {
    this.state = state;
    this.settings.stats.record('channel.status', STATES.indexOf(state));
  }

  private finishCall(nextCallMs: number): void {
    this.outstanding = undefined;
    this.deadlines.callReply = Infinity;
    this.deadlines.nextCall = nextCallMs;
  }

  private extend(name: 'ownCalls' | 'peerCalls', atMs: number): void {
    const dueMs = atMs + this.settings.heartbeatTimeoutMs;
    if (this.deadlines[name] === Infinity || dueMs > this.deadlines[name]) this.deadlines[name] = dueMs;
  }

  private measure(elapsedMs: number): void {
    this.roundTripMs = Math.min(this.roundTripMs || Infinity, elapsedMs);
    this.settings.stats.record('channel.call_timing', elapsedMs);
    this.settings.stats.record('channel.round_trip', elapsedMs);
  }

  private loss(what: string): FedbridgeError {
    const { peerName, heartbeatTimeoutMs } = this.settings;
    return new FedbridgeError(
      'PEER_LOST',
      `Lost ${peerName}: ${what} for ${formatDuration(heartbeatTimeoutMs)}. ` +
        `Check that it is running, or raise ${flagOf('heartbeatTimeoutMs')} (heartbeatTimeoutMs).`,
    );
  }

  private refusal(type: CallType, code: number): FedbridgeError {
    const name = Object.entries(CODES).find(([, value]) => value === code)?.[0] ?? `code ${code}`;
    return publicError('PEER_LOST', `Lost ${this.settings.peerName}: it answered our ${type} with ${name}.`);
  }
}
