import { Alarm } from '../../core/clock.js';
import type { Clock } from '../../core/clock.js';
import { publicError } from '../../core/errors.js';
import type { FedbridgeError } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { otherRole } from '../../core/role.js';
import type { Role } from '../../core/role.js';
import { flagOf, formatBytes, formatDuration, quoted } from '../../core/text.js';

const LOOK_EVERY_MS = 250;
const LONG_WAIT_MS = 10_000;
/** How long a receive may wait behind a full buffer, in case another part of the program is about to read. */
const FULL_BUFFER_GRACE_MS = 2000;

export interface AwaitedTensor {
  iteration: number;
  name: string;
}

/** The oldest thing that a bridge is waiting for, of one kind. */
export interface Wait {
  sinceMs: number;
  /** Completes "Waited 10 s for the leader ...". */
  purpose: string;
  tensor?: AwaitedTensor;
}

/** What the watchdog asks of a bridge. Only one that waits for named tensors needs the optional members. */
export interface WaitSource {
  waits(): Wait[];
  /** The unread bytes, if they leave no room for more. */
  fullBufferBytes?(): number | undefined;
  /** What the peer has said it is waiting for, if we have still not sent it. */
  owedToPeer?(): AwaitedTensor | undefined;
  tellPeer?(wanted: AwaitedTensor): void;
  fail(error: FedbridgeError): void;
}

export interface WatchdogSettings {
  role: Role;
  receiveTimeoutMs: number;
  maxBufferedBytes: number;
  logger: Logger;
}

export const describeAwaited = ({ iteration, name }: AwaitedTensor): string =>
  `${quoted(name)} in iteration ${iteration}`;

/** Logs each long wait of a bridge, and fails it at its deadline. One timer serves all, and runs only during a wait. */
export class Watchdog {
  private readonly alarm: Alarm;
  private readonly peer: string;
  private said = new Set<string>();
  private fullSinceMs = Infinity;

  constructor(
    private readonly settings: WatchdogSettings,
    private readonly clock: Clock,
    private readonly watched: WaitSource,
  ) {
    this.alarm = new Alarm(clock, () => this.look());
    this.peer = `the ${otherRole(settings.role)}`;
  }

  /** Call whenever a wait begins. */
  arm(nowMs: number): void {
    this.alarm.ringBy(nowMs + Math.min(LOOK_EVERY_MS, this.settings.receiveTimeoutMs / 8));
  }

  stop(): void {
    this.alarm.cancel();
  }

  private look(): void {
    const nowMs = this.clock.nowMs();
    const waits = this.watched.waits();
    const error = this.blockedByBuffer(waits, nowMs) ?? this.overdue(waits, nowMs);
    if (error) return this.watched.fail(error);
    const longWaitMs = Math.min(LONG_WAIT_MS, this.settings.receiveTimeoutMs / 4);
    this.speak(
      waits.filter(({ sinceMs }) => nowMs - sinceMs >= longWaitMs),
      nowMs,
    );
    if (waits.length > 0) this.arm(nowMs);
  }

  private blockedByBuffer(waits: Wait[], nowMs: number): FedbridgeError | undefined {
    const wait = waits.find(({ tensor }) => tensor);
    const heldBytes = this.watched.fullBufferBytes?.();
    this.fullSinceMs = wait && heldBytes !== undefined ? Math.min(this.fullSinceMs, nowMs) : Infinity;
    if (!wait?.tensor || heldBytes === undefined) return undefined;
    const graceMs = Math.min(FULL_BUFFER_GRACE_MS, this.settings.receiveTimeoutMs / 2);
    if (nowMs - Math.max(this.fullSinceMs, wait.sinceMs) < graceMs) return undefined;
    const { role, maxBufferedBytes } = this.settings;
    return publicError(
      'LIMIT_EXCEEDED',
      `The ${role} is waiting for ${describeAwaited(wait.tensor)}, but ${formatBytes(heldBytes)} of unread tensors fill ` +
        `its buffer of ${formatBytes(maxBufferedBytes)}. Read them first, or raise ${flagOf('maxBufferedBytes')} (maxBufferedBytes).`,
    );
  }

  private overdue(waits: Wait[], nowMs: number): FedbridgeError | undefined {
    const { receiveTimeoutMs, role } = this.settings;
    const wait = waits.find(({ sinceMs }) => nowMs - sinceMs >= receiveTimeoutMs);
    if (!wait) return undefined;
    return publicError(
      'RECEIVE_TIMEOUT',
      `The ${role} waited ${formatDuration(receiveTimeoutMs)} for ${this.peer} ${wait.purpose}. ` +
        (this.deadlock(wait) ?? `If it is only slow, raise ${flagOf('receiveTimeoutMs')} (receiveTimeoutMs).`),
    );
  }

  /** Logs a message once, and not again for as long as its cause lasts. */
  private speak(longWaits: Wait[], nowMs: number): void {
    const saidBefore = this.said;
    this.said = new Set();
    const isNews = (topic: string): boolean => this.said.add(topic) && !saidBefore.has(topic);
    for (const wait of longWaits) {
      if (isNews(wait.purpose)) {
        this.settings.logger.info(
          `Waited ${formatDuration(nowMs - wait.sinceMs)} so far for ${this.peer} ${wait.purpose}.`,
        );
        if (wait.tensor) this.watched.tellPeer?.(wait.tensor);
      }
      const deadlock = this.deadlock(wait);
      if (deadlock && isNews(deadlock)) this.settings.logger.warn(deadlock);
    }
  }

  private deadlock({ tensor }: Wait): string | undefined {
    const owed = this.watched.owedToPeer?.();
    if (!tensor || !owed) return undefined;
    return (
      `The parties are waiting for each other: the ${this.settings.role} for ${describeAwaited(tensor)}, and ` +
      `${this.peer} for ${describeAwaited(owed)}. One must send first; ${flagOf('receiveTimeoutMs')} (receiveTimeoutMs) ends the wait.`
    );
  }
}
