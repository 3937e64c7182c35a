// Reliable delivery in our own protocol, without sockets or clocks. A `Session` joins the `Outbox` (numbering, resends
// and flow control), the `Inbox` (reassembly), `Control` (connect, heartbeat and close) and the `Lanes`, which are the
// open streams to the peer.
import { FedbridgeError, hasCode } from '../../core/errors.js';
import type { ErrorCode } from '../../core/errors.js';
import { printable } from '../../core/text.js';
import { Control } from './control.js';
import type { Frame } from './frame.js';
import type { Hello } from './identity.js';
import { Inbox } from './inbox.js';
import { Lanes } from './lanes.js';
import type { Direction } from './lanes.js';
import type { CommonSettings, LinkTotals } from './link.js';
import { tensorBytes, tensorTooLarge } from './message.js';
import type { Message } from './message.js';
import { Outbox } from './outbox.js';
import { hasConnected, hasPeerClosed } from './states.js';

/** How long a start, a commit or an acknowledgement waits to share a frame with data. */
const RIDE_WAIT_MS = 5;
/** How long to stay for the last reply of a close, which the peer may have sent and lost. */
const LAST_REPLY_WAIT_MS = 2000;
/** Well under the minute after which proxies end an idle stream. */
const LONGEST_KEEPALIVE_INTERVAL_MS = 5000;

/** The peer's failures that mean the same to us. Any other becomes PEER_FAILED. */
const SHARED_FAILURES = new Map<string, ErrorCode>([
  ['ABORTED', 'ABORTED'],
  ['MISMATCH', 'MISMATCH'],
  ['LIMIT_EXCEEDED', 'LIMIT_EXCEEDED'],
  ['START_TIMEOUT', 'START_TIMEOUT'],
  ['RECEIVE_TIMEOUT', 'RECEIVE_TIMEOUT'],
  ['INTERRUPTED', 'PEER_LOST'],
  ['PEER_LOST', 'PEER_LOST'],
]);

/** Leaves time to dial again, more than once, before the peer is lost. */
export const silenceLimitMs = (heartbeatTimeoutMs: number): number => heartbeatTimeoutMs / 4;

export interface SessionSettings extends CommonSettings {
  heartbeatTimeoutMs: number;
}

/**
 * Our own protocol with one peer. Pure: `handle*` takes in what happened, and `pollFrame` gives what to write.
 * After any of them, the driver polls every lane and wakes again at `nextWakeMs`. A failure is thrown.
 */
export class Session<Lane> {
  readonly control: Control;
  readonly outbox: Outbox;
  readonly inbox: Inbox;
  readonly keepaliveIntervalMs: number;
  readonly silenceLimitMs: number;
  /** Set when the peer reported the failure, and so needs only an answer. */
  hasPeerFailed = false;
  /**
   * Until this is set, another caller may replace the peer, so that a stray call cannot lock the real peer out. It
   * stays set after a failure.
   */
  isSettled = false;
  private readonly lanes: Lanes<Lane>;
  private latestReply?: Frame['reply'];
  private owesReply = false;
  private flushAtMs = Infinity;
  private giveUpCloseAtMs = Infinity;
  private wantsClose = false;

  constructor(
    settings: SessionSettings,
    readonly peer: Hello,
    totals: LinkTotals,
  ) {
    const { heartbeatTimeoutMs, stats } = settings;
    // Only a dialler can replace a silent lane, and it must do so in time for both parties.
    const strictestMs = Math.min(heartbeatTimeoutMs, peer.heartbeatTimeoutMs);
    this.keepaliveIntervalMs = Math.min(strictestMs / 12, LONGEST_KEEPALIVE_INTERVAL_MS);
    this.silenceLimitMs = silenceLimitMs(strictestMs);
    this.lanes = new Lanes(this.keepaliveIntervalMs, this.silenceLimitMs);
    this.outbox = new Outbox(settings, peer.maxBufferedBytes, totals);
    this.inbox = new Inbox(settings, totals);
    this.control = new Control({
      peerName: `the ${peer.role}`,
      heartbeatTimeoutMs,
      heartbeatIntervalMs: this.keepaliveIntervalMs,
      callTimeoutMs: heartbeatTimeoutMs,
      stats,
    });
  }

  /** A peer that has closed reads nothing more, so there is no need to queue anything for it. */
  get hasRoom(): boolean {
    return this.outbox.hasRoom || hasPeerClosed(this.control.state);
  }

  nextWakeMs(canWrite: (lane: Lane) => boolean): number {
    const { current } = this.lanes;
    const isFree = current !== undefined && canWrite(current);
    const flushAtMs = isFree ? this.flushAtMs : Infinity;
    return Math.min(flushAtMs, this.giveUpCloseAtMs, this.lanes.nextWakeMs, this.control.nextWakeMs(isFree));
  }

  send(message: Message, nowMs: number): void {
    if (hasPeerClosed(this.control.state)) return;
    if (message.kind === 'data') {
      const { maxTensorBytes, role } = this.peer;
      const bytes = tensorBytes(message.tensor);
      if (bytes > maxTensorBytes) throw tensorTooLarge(message.name, bytes, maxTensorBytes, role);
    }
    this.outbox.push(message);
    const canWait = (message.kind === 'start' || message.kind === 'commit') && !this.outbox.isHalfFull;
    this.flushBy(canWait ? nowMs + RIDE_WAIT_MS : nowMs);
  }

  release(cost: number, nowMs: number): void {
    this.inbox.release(cost);
    this.flushBy(this.inbox.owesCredit ? nowMs : nowMs + RIDE_WAIT_MS);
  }

  close(nowMs: number): void {
    this.wantsClose = true;
    this.flushBy(nowMs);
    this.advanceClose(nowMs);
  }

  handleLaneOpened(lane: Lane, direction: Direction, nowMs: number): void {
    this.changeLanes(nowMs, () => this.lanes.add(lane, direction, nowMs));
  }

  handleLaneClosed(lane: Lane, nowMs: number): void {
    this.changeLanes(nowMs, () => this.lanes.remove(lane));
    // The lane may have held our call, or its reply.
    this.control.handleCallFailure(nowMs);
  }

  /** Bytes arrived on the lane, if not yet a whole frame. */
  handleProgress(lane: Lane, atMs: number): void {
    const direction = this.lanes.markHeard(lane, atMs);
    if (direction === 'in') this.control.handlePeerHeard(atMs);
    if (direction === 'out') this.control.handlePeerReached(atMs);
  }

  /** Returns the messages that the frame completes. */
  handleFrame(lane: Lane, frame: Frame, nowMs: number): Message[] {
    if (frame.failure) throw this.peerFailure(frame.failure);
    this.handleProgress(lane, nowMs);
    const wasStalled = !this.outbox.canSend;
    this.outbox.handleReport(frame.acked, frame.released);
    const messages = this.inbox.handleParts(frame.firstSeq, frame.parts);
    if (frame.reply) this.control.handleReply(frame.reply.id, frame.reply.code, nowMs);
    // Calls can overtake each other across lanes, and only the latest is awaited.
    if (frame.call && frame.call.id > (this.latestReply?.id ?? 0)) {
      this.latestReply = { id: frame.call.id, code: this.control.handleCall(frame.call.type, nowMs) };
      this.owesReply = true;
    }
    this.isSettled ||= hasConnected(this.control.state) || this.inbox.received > 0;
    if (frame.parts.length > 0) this.flushBy(nowMs + RIDE_WAIT_MS);
    if (frame.ackNow || this.owesReply || this.inbox.owesCredit) this.flushBy(nowMs);
    if (wasStalled && this.outbox.canSend) this.flushBy(nowMs);
    this.advanceClose(nowMs);
    return messages;
  }

  /** Returns the lanes that have gone silent, for the driver to close. */
  handleTime(nowMs: number): Lane[] {
    if (nowMs >= this.giveUpCloseAtMs) this.control.end('DONE');
    try {
      this.control.handleTime(nowMs);
    } catch (error) {
      // Once the peer has acknowledged everything, its leaving is no failure.
      if (!hasCode(error, 'PEER_LOST') || !this.isFinished) throw error;
      this.control.end('DONE');
    }
    return this.lanes.silent(nowMs);
  }

  /** The next frame for the lane, if it has one. A lane that cannot be written to skips its keepalive. */
  pollFrame(lane: Lane, canWrite: boolean, nowMs: number): Frame | undefined {
    const needsKeepalive = this.lanes.needsKeepalive(lane, nowMs);
    const frame = canWrite && lane === this.lanes.current ? this.pollData(nowMs) : undefined;
    if (frame || needsKeepalive) this.lanes.markWritten(lane, nowMs);
    return frame ?? (needsKeepalive && canWrite ? this.report() : undefined);
  }

  private get isFinished(): boolean {
    return hasPeerClosed(this.control.state) || (this.wantsClose && this.outbox.queuedMessages === 0);
  }

  private report(): Frame {
    return { acked: this.inbox.received, released: this.inbox.released, firstSeq: 0, parts: [] };
  }

  private pollData(nowMs: number): Frame | undefined {
    const call = this.control.pollCall(nowMs);
    if (!call && nowMs < this.flushAtMs) return undefined;
    const reply = this.owesReply ? this.latestReply : undefined;
    const { firstSeq, parts } = hasPeerClosed(this.control.state)
      ? { firstSeq: 0, parts: [] }
      : this.outbox.pollParts();
    const hasParts = parts.length > 0;
    const ackNow = hasParts && (this.wantsClose || this.outbox.isHalfFull);
    const isNeeded = call || reply || hasParts || this.inbox.hasNews;
    this.flushAtMs = hasParts && this.outbox.canSend ? nowMs : Infinity;
    this.owesReply = false;
    this.inbox.markReported();
    const { received: acked, released } = this.inbox;
    return isNeeded ? { acked, released, firstSeq, parts, ackNow, call, reply } : undefined;
  }

  private flushBy(dueMs: number): void {
    this.flushAtMs = Math.min(this.flushAtMs, dueMs);
  }

  private changeLanes(nowMs: number, change: () => void): void {
    const before = this.lanes.current;
    change();
    if (this.lanes.current === before) return;
    this.control.handleCallFailure(nowMs);
    // The caller may have given up on the old lane before we wrote our reply to it.
    this.owesReply = this.latestReply !== undefined;
    this.inbox.forgetReports();
    this.outbox.rewind();
    this.flushBy(nowMs);
  }

  private advanceClose(nowMs: number): void {
    if (!hasConnected(this.control.state) || !this.isFinished) return;
    this.control.beginClose(nowMs);
    if (hasPeerClosed(this.control.state)) {
      this.giveUpCloseAtMs = Math.min(this.giveUpCloseAtMs, nowMs + LAST_REPLY_WAIT_MS);
    }
  }

  private peerFailure({ code, reason }: NonNullable<Frame['failure']>): FedbridgeError {
    this.hasPeerFailed = true;
    const message = `The ${this.peer.role} stopped: ${printable(reason, 1000).replace(/\.?$/, '.')}`;
    return new FedbridgeError(SHARED_FAILURES.get(code) ?? 'PEER_FAILED', message);
  }
}
