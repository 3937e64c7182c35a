// What a bridge needs of a channel, in either protocol.
import type { FedbridgeError } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import type { Role } from '../../core/role.js';
import type { Stats } from '../../core/stats.js';
import type { Message } from './message.js';
import type { State } from './states.js';

export type Protocol = 'fedbridge' | 'fedlearner';

export interface Limits {
  streamQueueSize: number;
  maxBufferedBytes: number;
  maxTensorBytes: number;
}

/** The settings that every part of a link needs. */
export interface CommonSettings extends Limits {
  role: Role;
  logger: Logger;
  stats: Stats;
}

export interface LinkListener {
  /** A data message counts against the buffer until it is released. */
  onMessage(message: Message): void;
  /** `hasRoom` may have become true. */
  onRoom(): void;
  /** Every message of the peer's has been delivered. */
  onPeerClosed(): void;
  onFailure(error: FedbridgeError): void;
}

export interface LinkCounters {
  reconnects: number;
  resends: number;
  duplicates: number;
  bytesSent: number;
  bytesReceived: number;
}

const METRIC_OF_COUNTER = {
  reconnects: 'channel.reconnects',
  resends: 'channel.resends',
  duplicates: 'channel.duplicates',
  bytesSent: 'channel.bytes_sent',
  bytesReceived: 'channel.bytes_received',
} as const;

/** Keeps a link's totals, and reports each addition. */
export class LinkTotals {
  readonly counters: LinkCounters = { reconnects: 0, resends: 0, duplicates: 0, bytesSent: 0, bytesReceived: 0 };

  constructor(private readonly stats: Stats) {}

  add(name: keyof LinkCounters, amount = 1): void {
    this.counters[name] += amount;
    this.stats.record(METRIC_OF_COUNTER[name], amount);
  }
}

export interface LinkState extends LinkCounters {
  protocol: Protocol;
  state: State;
  roundTripMs: number;
  /** In Fedlearner's protocol, set while there is no connection to the peer. */
  isUnreachable?: true;
}

export interface Link {
  /** Whether the send queue is under both of its limits. */
  readonly hasRoom: boolean;
  /** Settles once the link has ended and holds no handle. It never rejects. */
  readonly ended: Promise<void>;
  state(): LinkState;
  /** Copies and queues the message. The caller waits for `hasRoom` first. */
  send(message: Message): void;
  /** A received data message of this cost has left the buffer. */
  release(cost: number): void;
  /** Delivers what is queued, and then closes. */
  close(): void;
  /** Tells the peer why, as far as it can, and ends. The listener hears of it too. */
  fail(error: FedbridgeError): void;
}
