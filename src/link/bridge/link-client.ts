import type { CommonSettings, Link, LinkListener } from '../channel/link.js';
import type { Message } from '../channel/message.js';
import type { Clock } from '../../core/clock.js';
import { FedbridgeError } from '../../core/errors.js';
import { SendGate } from './send-gate.js';
import type { Watchdog } from './watchdog.js';

export interface ClientSettings extends CommonSettings {
  receiveTimeoutMs: number;
}

/** What a bridge and a channel share: sending with back-pressure, closing and failing. Each receives in its own way. */
export abstract class LinkClient<OwnLink extends Link> implements LinkListener {
  readonly link: OwnLink;
  failure?: FedbridgeError;
  protected readonly gate: SendGate;
  protected closing?: { sinceMs: number; done: Promise<void> };
  protected abstract readonly watchdog: Watchdog;

  /** `makeLink` must not call its listener before it has returned. */
  constructor(
    private readonly kind: 'bridge' | 'channel',
    protected readonly clock: Clock,
    makeLink: (listener: LinkListener) => OwnLink,
  ) {
    this.link = makeLink(this);
    this.gate = new SendGate(this.link);
  }

  abstract onMessage(message: Message): void;
  abstract onPeerClosed(): void;
  /** Rejects every waiting receive, and discards what is unread. */
  protected abstract stopReceiving(error: FedbridgeError): void;
  /** Sends whatever must come before the close. */
  protected beforeClose?(): Promise<void> | undefined;

  close(): Promise<void> {
    this.closing ??= { sinceMs: this.clock.nowMs(), done: this.finish() };
    return this.closing.done;
  }

  onRoom(): void {
    this.gate.handleRoom(this.clock.nowMs());
  }

  onFailure(error: FedbridgeError): void {
    this.failure ??= error;
    this.watchdog.stop();
    this.gate.rejectWaits(error);
    this.stopReceiving(error);
  }

  protected async post(message: Message): Promise<void> {
    const nowMs = this.clock.nowMs();
    const turn = this.failure ? undefined : this.gate.pass(message, nowMs);
    if (turn) {
      this.watchdog.arm(nowMs);
      await turn;
    } else if (this.failure) throw this.failure;
  }

  protected checkUsable(): void {
    if (this.failure) throw this.failure;
    if (this.closing) throw new FedbridgeError('CLOSED', `The ${this.kind} has been closed.`);
  }

  private async finish(): Promise<void> {
    if (!this.failure) {
      const lastSend = this.beforeClose?.();
      // Nothing will be read from here on, so the peer must not be kept waiting for room.
      this.stopReceiving(new FedbridgeError('CLOSED', `The ${this.kind} was closed while this call was waiting.`));
      this.watchdog.arm(this.clock.nowMs());
      await Promise.allSettled([lastSend, this.gate.drained]);
      this.link.close();
    }
    await this.link.ended;
    this.watchdog.stop();
    if (this.failure) throw this.failure;
  }
}
