// The link's options, with their checks and defaults. The rest of this folder is what lies below gRPC: the listening
// socket, TLS, name lookups and the route to the peer.
import type { CommonSettings, Protocol } from '../../channel/link.js';
import { formatAddress, isLoopback, parseAddress } from '../../../core/net/address.js';
import type { Address } from '../../../core/net/address.js';
import { FedbridgeError, invalidArgument } from '../../../core/errors.js';
import { ANY_HOST } from '../../../core/net/listen.js';
import { silentLogger } from '../../../core/logger.js';
import type { Logger } from '../../../core/logger.js';
import type { Role } from '../../../core/role.js';
import { noStats } from '../../../core/stats.js';
import type { Stats } from '../../../core/stats.js';
import { flagOf } from '../../../core/text.js';
import { routeTo } from './route.js';
import type { Gateway, Route } from './route.js';
import type { ConnectionSource } from './shared-port.js';
import { loadTls } from './tls.js';
import type { Tls, TlsOptions } from './tls.js';

export interface LinkOptions {
  role: Role;
  /** `HOST:PORT` to dial. Left out, this party only listens. */
  peer?: string;
  /** `[HOST:]PORT`, or false to only dial. Default: port 50051 for the leader, 50052 for the follower. */
  listen?: string | number | false;
  /** A shared secret. Default: `test_trainer-0`, as in Fedlearner. */
  token?: string;
  /** Default: `auto`, which uses our own protocol if the peer has it. */
  protocol?: Protocol | 'auto';
  tls?: TlsOptions;
  /** Allows clear text beyond loopback. */
  insecure?: boolean;
  /** Default: 10 minutes. */
  startTimeoutMs?: number;
  /** Default: 30 s, or 120 s with a Fedlearner peer. */
  heartbeatTimeoutMs?: number;
  /** The longest wait for a tensor, or for room to send one. Default: 20 minutes. */
  receiveTimeoutMs?: number;
  /** Messages that may be unacknowledged. Default: 1024. */
  streamQueueSize?: number;
  /** Bytes held in each direction, beyond which one more tensor still passes. Default: 64 MiB. */
  maxBufferedBytes?: number;
  /** Default: 1 GiB. */
  maxTensorBytes?: number;
  logger?: Logger;
  stats?: Stats;
  /** Aborting it fails the link, and tells the peer. */
  signal?: AbortSignal;
  /** @internal A token made from names that are no secret, used when `token` is absent. */
  publicToken?: string;
  /** @internal */
  gateway?: Gateway;
  /** @internal See `Hello`. */
  runKey?: string;
  /** @internal */
  expectedRunKey?: string;
  /** @internal */
  restartRules?: RestartRules;
  /** @internal Under a job server, the connections come from here, and `listen` only names its port. */
  sharedPort?: ConnectionSource;
  /** @internal Under a job server, the job to ask the peer's server for. */
  jobId?: string;
}

/** @internal For a job whose run may change while it is linked, so that one `runKey` does not identify its peer. */
export interface RestartRules {
  /** Whether a caller with this key is our peer, restarted. `isPeerConnected` is false once the peer has no lane. */
  isRestart(runKey: string, isPeerConnected: boolean): boolean;
  /** What to tell a party that is refused for having another run. */
  advice: string;
}

export interface LinkSettings extends CommonSettings {
  route?: Route;
  listen?: Address;
  token: string;
  protocol: Protocol | 'auto';
  tls?: Tls;
  startTimeoutMs: number;
  heartbeatTimeoutsMs: Record<Protocol, number>;
  receiveTimeoutMs: number;
  signal?: AbortSignal;
  runKey: string;
  expectedRunKey: string;
  /** @internal */
  restartRules?: RestartRules;
  /** @internal */
  sharedPort?: ConnectionSource;
}

const DEFAULT_PORTS = { leader: 50051, follower: 50052 };
export const DEFAULT_START_TIMEOUT_MS = 600_000;
export const DEFAULT_HEARTBEAT_TIMEOUT_MS = 30_000;
export const SHORTEST_HEARTBEAT_TIMEOUT_MS = 100;
const MAX_TOKEN_BYTES = 1024;

function atLeast(least: number, value: number, name: string): number {
  if (typeof value === 'number' && value >= least && value <= Number.MAX_SAFE_INTEGER) return Math.ceil(value);
  throw invalidArgument(`${name} must be a finite number of at least ${least}, not ${String(value)}.`);
}

function listenAddress({ listen, role, tls }: LinkOptions, route: Route | undefined): Address | undefined {
  if (listen === false) return undefined;
  const peerHost = route?.address.host ?? 'localhost';
  const loopback = peerHost === '::1' ? '::1' : '127.0.0.1';
  return parseAddress(
    String(listen ?? DEFAULT_PORTS[role]),
    flagOf('listen'),
    tls || !isLoopback(peerHost) ? ANY_HOST : loopback,
  );
}

function checkClearText(options: LinkOptions, addresses: (Address | undefined)[]): void {
  const exposed = addresses.find((address) => address && !isLoopback(address.host));
  if (options.tls || !exposed) return;
  if (!options.insecure) {
    throw invalidArgument(
      `${formatAddress(exposed)} is beyond this machine, and the link would be in clear text. ` +
        `Turn on TLS (see fedbridge keygen), or accept that with ${flagOf('insecure')}.`,
    );
  }
  if (options.token === undefined && options.protocol !== 'fedlearner') {
    throw invalidArgument(
      `${flagOf('insecure')} beyond this machine needs a token of your own: ${flagOf('tokenFile')}, ${flagOf('token')} or FEDBRIDGE_TOKEN.`,
    );
  }
}

/** Checks the options and fills in their defaults. */
export function linkSettings(options: LinkOptions): LinkSettings {
  const { role, protocol = 'auto', heartbeatTimeoutMs } = options;
  const token = options.token ?? options.publicToken ?? 'test_trainer-0';
  if (role !== 'leader' && role !== 'follower') throw invalidArgument(`${flagOf('role')} must be leader or follower.`);
  if (!['auto', 'fedbridge', 'fedlearner'].includes(protocol)) {
    throw invalidArgument(`${flagOf('protocol')} must be auto, fedbridge or fedlearner.`);
  }
  if (typeof token !== 'string' || token === '' || Buffer.byteLength(token) > MAX_TOKEN_BYTES) {
    throw invalidArgument(`The token must be text of 1 to ${MAX_TOKEN_BYTES} bytes.`);
  }
  const route = options.peer === undefined ? undefined : routeTo(String(options.peer), options.gateway);
  const listen = listenAddress(options, route);
  if (!route && !listen)
    throw invalidArgument(`${flagOf('noListen')} needs ${flagOf('peer')}: a party must either listen or dial.`);
  if (protocol === 'fedlearner' && !(route && listen)) {
    throw invalidArgument(
      `In Fedlearner's protocol both parties listen and dial: give ${flagOf('peer')}, and leave out ${flagOf('noListen')}.`,
    );
  }
  checkClearText(options, [route?.address, listen]);
  const heartbeat = (defaultMs: number): number =>
    atLeast(
      SHORTEST_HEARTBEAT_TIMEOUT_MS,
      heartbeatTimeoutMs ?? defaultMs,
      `${flagOf('heartbeatTimeoutMs')}, in ms (heartbeatTimeoutMs),`,
    );
  return {
    role,
    route: route && { ...route, jobId: options.jobId },
    listen,
    token,
    protocol,
    tls: options.tls && loadTls(options.tls, route?.address.host),
    startTimeoutMs: atLeast(1, options.startTimeoutMs ?? DEFAULT_START_TIMEOUT_MS, 'startTimeoutMs'),
    heartbeatTimeoutsMs: { fedbridge: heartbeat(DEFAULT_HEARTBEAT_TIMEOUT_MS), fedlearner: heartbeat(120_000) },
    receiveTimeoutMs: atLeast(1, options.receiveTimeoutMs ?? 1_200_000, 'receiveTimeoutMs'),
    streamQueueSize: atLeast(1, options.streamQueueSize ?? 1024, 'streamQueueSize'),
    maxBufferedBytes: atLeast(1, options.maxBufferedBytes ?? 2 ** 26, 'maxBufferedBytes'),
    maxTensorBytes: atLeast(1, options.maxTensorBytes ?? 2 ** 30, 'maxTensorBytes'),
    logger: options.logger ?? silentLogger,
    stats: options.stats ?? noStats,
    signal: options.signal,
    runKey: options.runKey ?? '',
    expectedRunKey: options.expectedRunKey ?? '',
    restartRules: options.restartRules,
    sharedPort: options.sharedPort,
  };
}

/** The failure that an aborted `signal` stands for. */
export function abortError(reason: unknown): FedbridgeError {
  return reason instanceof FedbridgeError ? reason : new FedbridgeError('ABORTED', 'Aborted.', { cause: reason });
}
