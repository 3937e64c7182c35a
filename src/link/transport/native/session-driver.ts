// Our own protocol on the network. The `SessionDriver` feeds frames and the time into a pure `Session` and writes what
// comes out. `GrpcLanes` supplies its streams, `PeerAdmission` decides who may open one, and frame-codec.ts gives the
// bytes.
import type { Frame } from '../../channel/frame.js';
import type { Hello } from '../../channel/identity.js';
import type { Direction } from '../../channel/lanes.js';
import { LinkTotals } from '../../channel/link.js';
import type { Link, LinkListener, LinkState } from '../../channel/link.js';
import type { Message } from '../../channel/message.js';
import { Session, silenceLimitMs } from '../../channel/session.js';
import type { SessionSettings } from '../../channel/session.js';
import { hasConnected, hasPeerClosed } from '../../channel/states.js';
import { Alarm } from '../../../core/clock.js';
import type { Clock } from '../../../core/clock.js';
import { deferred } from '../../../core/deferred.js';
import { hasCode, toFedbridgeError } from '../../../core/errors.js';
import type { FedbridgeError } from '../../../core/errors.js';

/** How long a failing party stays to tell its peer why. */
const FAREWELL_MS = 1000;

/** One stream of frames on a connection of its own. */
export interface Lane {
  readonly direction: Direction;
  readonly origin: 'dialled' | 'accepted';
  canWrite(): boolean;
  /** Every byte that has arrived on its connection, whole frames or not. */
  bytesRead(): number;
  write(frame: Frame): void;
  /** Sends what has been written, and then closes. */
  end(): void;
  destroy(): void;
}

/** What a lane's owner reports to the driver. */
export interface LaneEvents {
  onFrame(decode: () => Frame): void;
  onWritable(): void;
  onClosed(): void;
}

/** Runs a session on real lanes and a real clock, or on simulated ones. */
export class SessionDriver implements Link {
  private readonly connected = deferred();
  private readonly finished = deferred();
  /** Resolves once both parties have connected. */
  readonly ready = this.connected.promise;
  readonly ended = this.finished.promise;
  private readonly totals: LinkTotals;
  private readonly alarm: Alarm;
  /** Each lane, with its byte count when it was last looked at. */
  private readonly lanes = new Map<Lane, number>();
  private readonly slotsUsed = new Set<string>();
  private session?: Session<Lane>;
  private failure?: FedbridgeError;
  private phase: 'running' | 'leaving' | 'ended' = 'running';
  private isFlushPlanned = false;
  private hasReportedReady = false;
  private hasReportedClose = false;
  private wokeAtMs = 0;
  private hasDeferredDeadlines = false;

  constructor(
    private readonly settings: SessionSettings,
    private readonly clock: Clock,
    private readonly listener: LinkListener,
  ) {
    this.totals = new LinkTotals(settings.stats);
    this.alarm = new Alarm(clock, () => this.wake());
  }

  /** The peer, once no other caller may take its place. */
  get settledPeer(): Hello | undefined {
    return this.session?.isSettled ? this.session.peer : undefined;
  }

  /** Whether a new caller should come back for the next channel. */
  get isOver(): boolean {
    return this.phase !== 'running' || this.hasReportedClose;
  }

  /** How long a lane, or the answer to opening one, may stay silent. */
  get silenceLimitMs(): number {
    return this.session?.silenceLimitMs ?? silenceLimitMs(this.settings.heartbeatTimeoutMs);
  }

  get laneCount(): number {
    return this.lanes.size;
  }

  get hasRoom(): boolean {
    return this.session?.hasRoom ?? false;
  }

  state(): LinkState {
    const { state = 'CONNECTING_UNCONNECTED', roundTripMs = 0 } = this.session?.control ?? {};
    return { protocol: 'fedbridge', state, roundTripMs, ...this.totals.counters };
  }

  send(message: Message): void {
    this.run((session, nowMs) => session.send(message, nowMs));
  }

  release(cost: number): void {
    this.run((session, nowMs) => session.release(cost, nowMs));
  }

  close(): void {
    this.run((session, nowMs) => session.close(nowMs));
  }

  fail(error: FedbridgeError): void {
    if (this.phase !== 'running') return;
    this.failure = error;
    this.session?.control.end('ERROR');
    this.leave();
    this.listener.onFailure(error);
  }

  /** Takes on a lane to a peer that has been admitted. */
  attach(lane: Lane, peer: Hello): LaneEvents {
    if (this.phase === 'running') this.open(lane, peer);
    else if (this.phase === 'leaving') this.bidFarewell(lane);
    else lane.destroy();
    return {
      onFrame: (decode) => this.handleFrame(lane, decode),
      onWritable: () => this.planFlush(),
      onClosed: () => this.drop(lane),
    };
  }

  private open(lane: Lane, peer: Hello): void {
    const isNewPeer = this.session?.peer.identifier !== peer.identifier;
    for (const other of [...this.lanes.keys()]) {
      // A caller redials only when it has lost a lane, whether or not we have noticed.
      if (isNewPeer || (other.origin === lane.origin && other.direction === lane.direction)) this.drop(other);
    }
    if (isNewPeer) {
      this.session = new Session(this.settings, peer, this.totals);
      this.slotsUsed.clear();
    }
    const slot = `${lane.origin} ${lane.direction}`;
    if (this.slotsUsed.has(slot)) this.totals.add('reconnects');
    this.slotsUsed.add(slot);
    this.lanes.set(lane, lane.bytesRead());
    this.run((session, nowMs) => session.handleLaneOpened(lane, lane.direction, nowMs));
  }

  private drop(lane: Lane): void {
    if (!this.lanes.delete(lane)) return;
    lane.destroy();
    if (this.phase === 'leaving') this.finishIfAlone();
    this.run((session, nowMs) => session.handleLaneClosed(lane, nowMs));
  }

  private handleFrame(lane: Lane, decode: () => Frame): void {
    if (!this.lanes.has(lane)) return;
    if (this.phase === 'leaving') return this.awaitAnswer(decode);
    this.run((session, nowMs) => {
      const hadRoom = session.hasRoom;
      for (const message of session.handleFrame(lane, decode(), nowMs)) this.listener.onMessage(message);
      // Node reports each repeated resolve to its own handlers, at a cost.
      if (!this.hasReportedReady && hasConnected(session.control.state)) {
        this.hasReportedReady = true;
        this.connected.resolve();
      }
      if (hasPeerClosed(session.control.state) && !this.hasReportedClose) {
        this.hasReportedClose = true;
        this.listener.onPeerClosed();
      }
      if (!hadRoom && session.hasRoom) this.listener.onRoom();
    });
  }

  private wake(): void {
    if (this.phase === 'leaving') return this.finish();
    this.run((session, nowMs) => {
      for (const [lane, seen] of this.lanes) {
        const bytesRead = lane.bytesRead();
        this.lanes.set(lane, bytesRead);
        // The bytes came at some time since the last check, which was at most one keepalive interval ago.
        if (bytesRead > seen) session.handleProgress(lane, nowMs - session.keepaliveIntervalMs);
      }
      // If our own event loop stalled, the peer's bytes may be waiting unread, so read once more before applying
      // deadlines.
      this.hasDeferredDeadlines = !this.hasDeferredDeadlines && nowMs - this.wokeAtMs > 2 * session.keepaliveIntervalMs;
      this.wokeAtMs = nowMs;
      if (this.hasDeferredDeadlines) return;
      for (const lane of session.handleTime(nowMs)) {
        this.settings.logger.debug('Dropping a connection that has gone silent.');
        this.drop(lane);
      }
      this.settings.stats.record('channel.queue_messages', session.outbox.queuedMessages);
      this.settings.stats.record('channel.queue_bytes', session.outbox.queuedBytes);
    });
  }

  private run(action: (session: Session<Lane>, nowMs: number) => void): void {
    if (this.phase !== 'running' || !this.session) return;
    try {
      action(this.session, this.clock.nowMs());
      this.planFlush();
    } catch (caught) {
      this.fail(toFedbridgeError(caught));
    }
  }

  /** Writing waits for the caller's burst to end, so that a commit, a start and data share one frame. */
  private planFlush(): void {
    if (this.isFlushPlanned) return;
    this.isFlushPlanned = true;
    this.clock.soon(() => {
      this.isFlushPlanned = false;
      if (this.phase === 'running' && this.session) this.flush(this.session);
    });
  }

  private flush(session: Session<Lane>): void {
    const nowMs = this.clock.nowMs();
    for (const lane of this.lanes.keys()) {
      for (let frame; (frame = session.pollFrame(lane, lane.canWrite(), nowMs));) lane.write(frame);
    }
    if (session.control.state !== 'DONE') return this.alarm.ringBy(session.nextWakeMs((lane) => lane.canWrite()));
    this.leave();
  }

  private leave(): void {
    this.phase = 'leaving';
    this.alarm.cancel();
    this.alarm.ringBy(this.clock.nowMs() + FAREWELL_MS);
    for (const lane of [...this.lanes.keys()]) this.bidFarewell(lane);
    this.finishIfAlone();
  }

  /** A failure goes on every lane, since those that carry the peer's data have nothing of ours queued. */
  private bidFarewell(lane: Lane): void {
    this.lanes.set(lane, 0);
    if (!this.failure) return lane.end();
    const failure = { code: this.failure.code, reason: this.failure.publicReason };
    lane.write({ acked: 0, released: 0, firstSeq: 0, parts: [], failure });
  }

  /** The peer acknowledges our failure by sending its own, and then waits for us to hang up. */
  private awaitAnswer(decode: () => Frame): void {
    if (!this.failure || this.session?.hasPeerFailed) return;
    try {
      if (decode().failure) this.finish();
    } catch {
      // We have failed already.
    }
  }

  /** A lane that closes may have been cut before the peer read our failure, so that alone does not end the wait. */
  private finishIfAlone(): void {
    const { failure, session } = this;
    const owesReason = failure && session && !session.hasPeerFailed && !hasCode(failure, 'PEER_LOST');
    if (this.lanes.size === 0 && !owesReason) this.finish();
  }

  private finish(): void {
    this.phase = 'ended';
    this.alarm.cancel();
    for (const lane of this.lanes.keys()) lane.destroy();
    this.lanes.clear();
    this.finished.resolve();
  }
}
