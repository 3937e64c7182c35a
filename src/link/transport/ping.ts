import { once } from 'node:events';
import type { ClientDuplexStream, Metadata } from '@grpc/grpc-js';
import { CHUNK_BYTES } from '../channel/frame.js';
import { tokensMatch } from '../../core/net/token.js';
import type { Refusal } from '../channel/identity.js';
import type { Protocol } from '../channel/link.js';
import { formatAddress } from '../../core/net/address.js';
import { pause, systemClock } from '../../core/clock.js';
import { deferred } from '../../core/deferred.js';
import { FedbridgeError, hasCode } from '../../core/errors.js';
import { flagOf, formatDuration } from '../../core/text.js';
import { DialError, TIMED_OUT } from './grpc/connection.js';
import type { Connection } from './grpc/connection.js';
import { Dialler } from './grpc/dialler.js';
import { CALL_HEADER, answerIn, explain, fromWire, refusalIn, refusing } from './native/greeting.js';
import { METHODS } from './grpc/methods.js';
import { serveProbes } from './probe.js';
import type { ProbeOptions } from './probe.js';
import type { Route } from './net/route.js';
import { Server } from './grpc/server.js';
import { abortError } from './net/settings.js';
import type { LinkSettings } from './net/settings.js';

const ROUND_TRIPS = 9;
const CALL_TIMEOUT_MS = 5000;
const MEASURE_FOR_MS = 500;
const MAX_BURST_BYTES = 2 ** 26;
const MAX_MEASURE_MS = 30_000;
/** How long to stay so that a ping on the other side can finish too. */
const LINGER_MS = 3000;
const PING_IDENTIFIER = 'ping';

export interface Measurement {
  protocol: Protocol;
  encrypted: boolean;
  roundTripMs: number;
  /** Towards the peer. Unknown for Fedlearner, which cannot be measured without disturbing its job. */
  bytesPerSecond?: number;
}

/** Measures the link without disturbing a job. A party that only listens answers one ping, and has no figures. */
export async function ping(settings: LinkSettings): Promise<Measurement | undefined> {
  const stop = new AbortController();
  const { signal } = settings;
  signal?.addEventListener('abort', () => stop.abort(), { signal: stop.signal });
  if (signal?.aborted) stop.abort();
  const visit = deferred<{ finished: Promise<void> }>();
  const server = await answerPings(settings, (finished) => visit.resolve({ finished }));
  const stay = (ms: number): Promise<boolean> => waitForPeerPing(visit.promise, ms, stop.signal);
  try {
    if (!settings.route) {
      if (await stay(settings.startTimeoutMs)) return undefined;
      throw timedOut(settings, 'No ping came');
    }
    const { measurement, isPeerPinging } = await measure(settings, settings.route, stop.signal);
    if (server && isPeerPinging) await stay(LINGER_MS);
    return measurement;
  } catch (caught) {
    if (server && hasCode(caught, 'REFUSED')) await stay(LINGER_MS / 2);
    throw signal?.aborted ? abortError(signal.reason) : caught;
  } finally {
    stop.abort();
    await server?.close();
  }
}

/** Resolves to whether the other side's ping began within the wait. One that has begun may finish. */
async function waitForPeerPing(
  visit: Promise<{ finished: Promise<void> }>,
  waitMs: number,
  signal: AbortSignal,
): Promise<boolean> {
  const visitor = await Promise.race([visit, pause(waitMs, signal)]);
  if (visitor) await Promise.race([visitor.finished, pause(MAX_MEASURE_MS, signal)]);
  return visitor !== undefined;
}

function timedOut({ startTimeoutMs }: LinkSettings, what: string): FedbridgeError {
  return new FedbridgeError(
    'START_TIMEOUT',
    `${what}. Waited ${formatDuration(startTimeoutMs)} (${flagOf('startTimeoutMs')}).`,
  );
}

async function answerPings(settings: LinkSettings, onProbe: ProbeOptions['onProbe']): Promise<Server | undefined> {
  if (!settings.listen) return undefined;
  const server = new Server(settings.tls, settings.logger);
  // A job that dials in the meantime is asked to come back.
  server.serveUnary(METHODS.call, ({ request }) =>
    refusing(tokensMatch(settings.token, request.token) ? 'TRY_AGAIN' : 'WRONG_TOKEN'),
  );
  serveProbes(server, settings, { identifier: PING_IDENTIFIER, onProbe });
  try {
    await server.listen(settings.listen);
    return server;
  } catch (caught) {
    await server.close();
    // This party's own job may hold the port, and then answers the other side's ping itself.
    if (settings.route && hasCode(caught, 'IN_USE')) return undefined;
    throw caught;
  }
}

interface MeasuredLink {
  measurement: Measurement;
  isPeerPinging: boolean;
}

async function measure(settings: LinkSettings, route: Route, signal: AbortSignal): Promise<MeasuredLink> {
  const outcome = deferred<MeasuredLink>();
  const where = formatAddress(route.address);
  let fault = TIMED_OUT;
  let isMeasuring = false;
  let isOverdue = false;
  const giveUp = (): void => outcome.reject(timedOut(settings, `Cannot reach ${where}: ${fault}`));
  // A measurement that is under way may run past the start timeout, but a new attempt may not begin after it.
  void pause(settings.startTimeoutMs, signal).then(async () => {
    isOverdue = true;
    if (isMeasuring) await pause(MAX_MEASURE_MS, signal);
    giveUp();
  });
  const dialler = new Dialler(route, settings.tls, signal, ({ message, isFinal }) => {
    if (isFinal) outcome.reject(new FedbridgeError('REFUSED', `Cannot pair with ${where}: ${message}.`));
    else if (message !== fault) settings.logger.info(`No link to ${where} yet: ${message}.`);
    fault = message;
    isMeasuring = false;
    if (isOverdue) giveUp();
  });
  void dialler.keepTrying(async (connection) => {
    const roundTripMs = await timeCalls(settings, connection);
    isMeasuring = true;
    fault = 'it answers short calls, but the measurement did not finish';
    outcome.resolve(await probe(settings, connection, roundTripMs));
    return true;
  });
  return outcome.promise;
}

const refused = (refusal: Refusal, settings: LinkSettings): DialError =>
  new DialError(explain(refusal, settings) ?? refusal, true);

/**
 * Times calls that have no identifier. Both protocols refuse those without changing any state, so a job is not
 * disturbed.
 */
async function timeCalls(settings: LinkSettings, connection: Connection): Promise<number> {
  const timesMs: number[] = [];
  while (timesMs.length < ROUND_TRIPS) {
    const sinceMs = systemClock.nowMs();
    const answer = await connection.call(METHODS.call, { type: 'HEARTBEAT', token: settings.token }, CALL_TIMEOUT_MS);
    if (refusalIn(answer) === 'WRONG_TOKEN') throw refused('WRONG_TOKEN', settings);
    timesMs.push(systemClock.nowMs() - sinceMs);
  }
  return timesMs.sort((a, b) => a - b)[ROUND_TRIPS >> 1];
}

async function probe(settings: LinkSettings, connection: Connection, roundTripMs: number): Promise<MeasuredLink> {
  const basics = { encrypted: settings.tls !== undefined, roundTripMs };
  const header = METHODS.call.requestSerialize({ type: 'HEARTBEAT', token: settings.token });
  const stream = connection.stream(METHODS.probe, { [CALL_HEADER]: header });
  const answered = once(stream, 'metadata').then(([metadata]) => fromWire(answerIn(metadata as Metadata)?.hello));
  const peer = await answered.catch((error: Error) => {
    if (!/UNIMPLEMENTED/.test(error.message)) throw error;
  });
  if (!peer) return { measurement: { ...basics, protocol: 'fedlearner' }, isPeerPinging: false };
  if (peer.role === settings.role) throw refused('SAME_ROLE', settings);
  const bytesPerSecond = await bandwidth(stream, roundTripMs);
  return {
    measurement: { ...basics, protocol: 'fedbridge', bytesPerSecond },
    isPeerPinging: peer.identifier === PING_IDENTIFIER,
  };
}

/** Sends ever larger bursts until one lasts long enough to say something about the path. */
async function bandwidth(
  stream: ClientDuplexStream<{ content?: Buffer }, unknown>,
  roundTripMs: number,
): Promise<number> {
  const replies = stream[Symbol.asyncIterator]();
  const ballast = Buffer.alloc(CHUNK_BYTES);
  for (let burstBytes = 2 ** 16; ; burstBytes *= 4) {
    const sinceMs = systemClock.nowMs();
    const count = Math.ceil(burstBytes / CHUNK_BYTES);
    for (let i = 0; i < count; i++) stream.write({ content: ballast.subarray(0, burstBytes) });
    for (let i = 0; i < count; i++) if ((await replies.next()).done) throw new DialError('it hung up');
    const elapsedMs = systemClock.nowMs() - sinceMs;
    const sendingMs = Math.max(elapsedMs - roundTripMs, elapsedMs / 10);
    if (sendingMs >= MEASURE_FOR_MS || burstBytes >= MAX_BURST_BYTES) return (burstBytes / sendingMs) * 1000;
  }
}
