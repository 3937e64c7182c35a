import type { BridgeOptions } from '../link/connect.js';
import type { Address } from '../core/net/address.js';
import type { Logger } from '../core/logger.js';

/** How the workers of one party find and trust each other. None of it is shared with the peer. */
export interface ClusterSettings {
  rank: number;
  /** How many to wait for before starting. */
  workers: number;
  minWorkers: number;
  maxWorkers: number;
  master: Address;
  token: string;
  /** The party's own certificate and key, in PEM. Its workers accept no other. */
  tls?: { cert: string; key: string };
  startTimeoutMs: number;
  heartbeatTimeoutMs: number;
  limits: Pick<BridgeOptions, 'receiveTimeoutMs' | 'maxBufferedBytes' | 'maxTensorBytes'>;
  logger: Logger;
}

/** A link between two workers of one party. Only the process that was given the same `key` is accepted. */
export function workerLink(
  { token, tls, startTimeoutMs, heartbeatTimeoutMs, limits }: ClusterSettings,
  end: { listen: string } | { peer: string },
  key: string,
  signal: AbortSignal | undefined,
): BridgeOptions {
  return {
    ...('peer' in end ? { role: 'leader', peer: end.peer, listen: false } : { role: 'follower', listen: end.listen }),
    ...limits,
    protocol: 'fedbridge',
    token,
    tls: tls && { ...tls, ca: tls.cert },
    // Whether clear text is allowed has been settled with the master's address.
    insecure: true,
    startTimeoutMs,
    heartbeatTimeoutMs,
    runKey: key,
    expectedRunKey: key,
    signal,
  };
}
