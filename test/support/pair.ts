import { onTestFinished } from 'vitest';
import { Bridge } from '../../src/link/connect.js';
import { freePorts } from './ports.js';

/** A logger that keeps its lines as "level: message". */
export function memoryLogger() {
  const lines = [];
  const at = (level) => (message) => lines.push(`${level}: ${message}`);
  return { lines, debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') };
}

/**
 * The options of two parties on loopback. `dials` is `both`, `leader` or `follower`; `leader` and `follower` hold
 * options for one party, and the rest are for both.
 */
export async function pairOptions({ proxy, dials = 'both', leader, follower, ...shared } = {}) {
  const first = await freePorts(2);
  const party = async (role, ownPort, peerPort, own) => ({
    role,
    listen: dials === role ? false : `127.0.0.1:${ownPort}`,
    peer: dials === role || dials === 'both' ? `127.0.0.1:${proxy ? await proxy.via(peerPort) : peerPort}` : undefined,
    startTimeoutMs: 20_000,
    logger: memoryLogger(),
    ...shared,
    ...own,
  });
  return {
    leader: await party('leader', first, first + 1, leader),
    follower: await party('follower', first + 1, first, follower),
  };
}

/** Connects one party, and aborts it when the current test ends. */
export function connectParty(options, Kind = Bridge) {
  const stop = new AbortController();
  const connecting = Kind.connect({ signal: stop.signal, ...options });
  onTestFinished(async () => {
    stop.abort();
    await connecting.then((party) => party.close()).catch(() => {});
  });
  return connecting;
}

/** Two connected bridges in this process. Takes what `pairOptions` takes. */
export async function connectPair(settings = {}, Kind = Bridge) {
  const options = await pairOptions(settings);
  const [leader, follower] = await Promise.all(
    [options.leader, options.follower].map((own) => connectParty(own, Kind)),
  );
  return { leader, follower, options };
}

/** A uint8 tensor whose bytes follow from the seed. */
export function patterned(length, seed = 0) {
  const period = Uint8Array.from({ length: 251 }, (_, index) => index * 7 + seed);
  return { dtype: 'uint8', shape: [length], data: new Uint8Array(Buffer.alloc(length, period)) };
}

/** Much quicker than `toEqual` on a large tensor. */
export const sameBytes = (one, other) => Buffer.compare(one.data, other.data) === 0;

/** One iteration in which each party sends a tensor and checks the other's. */
export async function exchange({ leader, follower }, length = 100, seed = 0) {
  const step = async (bridge, ownSeed, peerSeed) => {
    await bridge.start();
    await bridge.send('x', patterned(length, ownSeed));
    const received = await bridge.receive('x');
    await bridge.commit();
    if (!sameBytes(received, patterned(length, peerSeed))) throw new Error(`Exchange ${seed} arrived damaged.`);
  };
  await Promise.all([step(leader, seed, seed + 1), step(follower, seed + 1, seed)]);
}

/** The error that a promise rejects with. */
export const failureOf = (promise) =>
  promise.then(
    () => Promise.reject(new Error('It did not fail.')),
    (error) => error,
  );
