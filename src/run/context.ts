// What the runner (jobs/common/run-job.ts) gives a job, apart from its options.
import { FedbridgeError } from '../core/errors.js';
import type { Logger } from '../core/logger.js';
import type { Bridge, BridgeOptions } from '../link/connect.js';
import type { LinkOptions } from '../link/transport/net/settings.js';
import type { WorkerOptions } from '../options/workers.js';
import type { JobObserver } from './events.js';
import type { Hosting } from './hosting.js';
import type { StopRequest } from './stop-request.js';

/** The options that every job has. */
export type JobOptions = LinkOptions & WorkerOptions & { hosting?: Hosting };

export interface ReconnectOptions {
  /** Changes to the job's link options. It is asked before each attempt. */
  link?: () => Partial<BridgeOptions> | Promise<Partial<BridgeOptions>>;
  /** Whether to connect again after this failure, given how many came before it. By default the job fails. */
  reconnectsAfter?: (error: FedbridgeError, earlierFailures: number) => boolean;
}

export interface JobContext {
  logger: Logger;
  observe: JobObserver;
  stop: StopRequest;
  /** Calls the action whenever the job is told to read its files again. A job that never asks is ended by SIGHUP. */
  onReload(action: () => void): void;
  /** Connects, does the work, and closes. If the work fails, the peer is told why. */
  withPeer<Result>(work: (peer: Bridge) => Promise<Result>, reconnect?: ReconnectOptions): Promise<Result>;
}

/** Thrown by a job that wants a new link although nothing has failed. The wire says this only as a lost peer. */
export class PlannedReconnect extends FedbridgeError {
  constructor(reason: string) {
    super('PEER_LOST', reason);
  }
}
