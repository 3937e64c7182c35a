import { CODES, Control } from '../../channel/control.js';
import type { Call, ControlSettings } from '../../channel/control.js';
import { CALL_TYPES, hasConnected } from '../../channel/states.js';
import type { CallType, State } from '../../channel/states.js';
import { Alarm, systemClock } from '../../../core/clock.js';
import { deferred } from '../../../core/deferred.js';
import type { Connection } from '../grpc/connection.js';
import type { Dialler } from '../grpc/dialler.js';
import { METHODS } from '../grpc/methods.js';
import type { CallRequest, CallResponse } from '../grpc/methods.js';

export interface ControlEvents {
  onChange(): void;
  /** The caller that had been remembered is not the peer after all. */
  onPeerForgotten(): void;
  onFault(caught: unknown): void;
}

const unixSeconds = (): number => Math.floor(Date.now() / 1000);

/** Runs the state machine on Fedlearner's unary `Call`, over a connection that no tensor can hold up. */
export class ControlCalls {
  peerIdentifier?: string;
  private control: Control;
  private readonly alarm = new Alarm(systemClock, () => this.step(() => this.control.handleTime(systemClock.nowMs())));
  /** Fedlearner names its export after these, so a repeated call must get the same time. */
  private firstAcceptedAt: Partial<Record<CallType, number>> = {};
  private line?: { connection: Connection; hangUp(isForGood: boolean): void };
  private isStopped = false;

  constructor(
    private readonly settings: ControlSettings & { token: string; identifier: string },
    private readonly events: ControlEvents,
  ) {
    this.control = new Control(settings);
  }

  get state(): State {
    return this.control.state;
  }

  get roundTripMs(): number {
    return this.control.roundTripMs;
  }

  get connection(): Connection | undefined {
    return this.line?.connection;
  }

  dial(dialler: Dialler): void {
    void dialler.keepTrying(async (connection) => {
      if (this.isStopped) return true;
      const done = deferred<boolean>();
      this.line = { connection, hangUp: done.resolve };
      connection.socket.once('close', () => done.resolve(false));
      this.step(() => this.control.handleCallFailure(systemClock.nowMs()));
      return done.promise.finally(() => (this.line = undefined));
    });
  }

  /** Answers a caller that holds the token. */
  answer({ type, identifier, peerIdentifier }: CallRequest): CallResponse {
    if (peerIdentifier && peerIdentifier !== this.settings.identifier) return { code: CODES.UNIDENTIFIED };
    if (identifier !== this.peerIdentifier) {
      // Unlike Fedlearner, we remember a caller only if it sends CONNECT, and let another replace it until our own
      // CONNECT is accepted.
      if (hasConnected(this.state) || this.state === 'ERROR') return { code: CODES.UNIDENTIFIED };
      if (type !== 'CONNECT') return { code: this.peerIdentifier ? CODES.UNIDENTIFIED : CODES.UNCONNECTED };
      if (this.peerIdentifier) this.startOver();
      this.peerIdentifier = identifier;
    }
    const known = CALL_TYPES.find((name) => name === type);
    if (!known) return { code: CODES.UNKNOWN_TYPE };
    const code = this.control.handleCall(known, systemClock.nowMs());
    this.step();
    if (code !== CODES.OK) return { code };
    return { timestamp: known === 'HEARTBEAT' ? unixSeconds() : (this.firstAcceptedAt[known] ??= unixSeconds()) };
  }

  beginClose(): void {
    this.step(() => this.control.beginClose(systemClock.nowMs()));
  }

  /** Fedlearner forgets a CLOSE that comes before it is ready, so we send ours once more at the end. */
  repeatClose(): void {
    if (this.line) this.request(this.line.connection, 'CLOSE').catch(() => {});
  }

  stop(): void {
    if (this.state !== 'DONE') this.control.end('ERROR');
    this.abandon();
  }

  /** Stops without reporting a state, when the other protocol has been chosen. */
  abandon(): void {
    this.isStopped = true;
    this.alarm.cancel();
    this.line?.hangUp(true);
  }

  private startOver(): void {
    this.control = new Control(this.settings);
    this.peerIdentifier = undefined;
    this.firstAcceptedAt = {};
    this.events.onPeerForgotten();
  }

  private request(connection: Connection, type: CallType): Promise<CallResponse> {
    const { token, identifier, callTimeoutMs } = this.settings;
    return connection.call(
      METHODS.call,
      { type, token, identifier, peerIdentifier: this.peerIdentifier },
      callTimeoutMs,
    );
  }

  private step(action?: () => void): void {
    if (this.isStopped) return;
    try {
      action?.();
      const call = this.line && this.control.pollCall(systemClock.nowMs());
      if (call && this.line) this.make(this.line, call);
      this.alarm.ringBy(this.control.nextWakeMs(this.line !== undefined));
      this.events.onChange();
    } catch (caught) {
      this.events.onFault(caught);
    }
  }

  private make(line: NonNullable<typeof this.line>, { id, type }: Call): void {
    const { control } = this;
    const handleAnswer = ({ code = CODES.OK }: CallResponse): void => {
      if (control !== this.control) return;
      // Fedlearner calls only every 20 s, which may be longer than our timeout, so its answers count as well.
      if (code === CODES.OK) control.handlePeerHeard(systemClock.nowMs());
      if (code === CODES.OK || hasConnected(this.state)) return control.handleReply(id, code, systemClock.nowMs());
      // The caller that we remembered is not the party at the peer's address, or that party has restarted.
      this.startOver();
      line.hangUp(false);
    };
    this.request(line.connection, type).then(
      (answer) => this.step(() => handleAnswer(answer)),
      () => line.hangUp(false),
    );
  }
}
