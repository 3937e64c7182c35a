// How soon the link recovers from each kind of fault, or reports it. Both parties run in this process, on loopback.
import { once } from 'node:events';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { Bridge, FedbridgeError } from '../dist/index.js';
import { FaultProxy } from '../test/support/fault-proxy.js';

const TRIALS = 10;
const HEARTBEAT_TIMEOUT_MS = 3000;
const TENSOR = { dtype: 'uint8', shape: [1024], data: new Uint8Array(1024) };

async function freePort() {
  const server = net.createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

/** Only the follower dials, so there is no second path to fall back on. */
async function withPair(measure, { rttMs = 0, heartbeatTimeoutMs = 30_000 } = {}) {
  const proxy = new FaultProxy({ rttMs });
  const listen = await freePort();
  const port = await proxy.via(listen);
  const stop = new AbortController();
  const shared = { heartbeatTimeoutMs, signal: stop.signal };
  const [leader, follower] = await Promise.all([
    Bridge.connect({ ...shared, role: 'leader', listen }),
    Bridge.connect({ ...shared, role: 'follower', listen: false, peer: `127.0.0.1:${port}` }),
  ]);
  await Promise.all([leader.start(), follower.start()]);
  try {
    return await measure({ leader, follower, proxy, port });
  } finally {
    stop.abort();
    await Promise.all([leader.ended, follower.ended]);
    proxy.stop();
  }
}

async function timed(action) {
  const sinceMs = performance.now();
  await action();
  return performance.now() - sinceMs;
}

const exchange = ({ leader, follower }) =>
  Promise.all([leader, follower].flatMap((bridge) => [bridge.send('x', TENSOR), bridge.receive('x')]));

const untilFailure = (bridge) => bridge.receive('never').catch(() => {});

/** Has the kernel drop SYNs to the port, by filling the backlog of a listener whose thread is asleep. */
async function dropSyns(port) {
  const awake = new Int32Array(new SharedArrayBuffer(4));
  const source = `
    const { parentPort, workerData: { port, awake } } = require('node:worker_threads');
    const server = require('node:net').createServer().listen({ port, host: '127.0.0.1', backlog: 1 }, () => {
      parentPort.postMessage('listening');
      Atomics.wait(awake, 0, 0);
      server.close(() => parentPort.postMessage('closed'));
    });`;
  const worker = new Worker(source, { eval: true, workerData: { port, awake } });
  await once(worker, 'message');
  const fillers = [1, 2, 3].map(() => net.connect(port, '127.0.0.1').on('error', () => {}));
  return async () => {
    for (const filler of fillers) filler.destroy();
    Atomics.store(awake, 0, 1);
    Atomics.notify(awake, 0);
    await once(worker, 'message');
  };
}

/** `begin` starts the outage, and may return what ends it. Trials differ in length, to meet every phase of the backoff. */
const outage = (begin) => (trial) =>
  withPair(async (pair) => {
    const end = await begin(pair);
    const exchanged = exchange(pair);
    await sleep(1200 + trial * 437);
    await end?.();
    await pair.proxy.restart();
    return timed(() => exchanged);
  });

const silence = (begin, awaited) => async (trial) =>
  withPair(
    async (pair) => {
      await sleep(trial * 29);
      begin(pair.proxy);
      return timed(() => awaited(pair));
    },
    { heartbeatTimeoutMs: HEARTBEAT_TIMEOUT_MS },
  );

const close = (rttMs) => () =>
  withPair(
    async (pair) => {
      await exchange(pair);
      return timed(() => Promise.all([pair.leader.close(), pair.follower.ended]));
    },
    { rttMs },
  );

const MEASUREMENTS = {
  'cut, until data flows': () => withPair((pair) => timed(() => (pair.proxy.cut(), exchange(pair)))),
  'path returns after refusing': outage(({ proxy }) => proxy.stop()),
  'path returns after swallowing': outage(({ proxy }) => (proxy.swallow(), proxy.cut())),
  'path returns after dropping SYNs': outage(({ proxy, port }) => (proxy.stop(), dropSyns(port))),
  'silence, until data flows (timeout 3 s)': silence((proxy) => proxy.silence(), exchange),
  'peer gone, until PEER_LOST (timeout 3 s)': silence(
    (proxy) => proxy.stop(),
    ({ leader }) => untilFailure(leader),
  ),
  'failure, until the peer has ended': () =>
    withPair(({ leader, follower }) =>
      timed(() => Promise.all([leader.fail(new FedbridgeError('ABORTED', 'Aborted.')), follower.ended])),
    ),
  'close, until both have ended': close(0),
  'close at a round trip of 40 ms': close(40),
};

export async function run() {
  for (const [name, measure] of Object.entries(MEASUREMENTS)) {
    const timesMs = [];
    for (let trial = 0; trial < TRIALS; trial++) timesMs.push(await measure(trial));
    timesMs.sort((a, b) => a - b);
    console.log(
      `${name.padEnd(42)} median ${timesMs[TRIALS >> 1].toFixed(0)} ms, worst ${timesMs.at(-1).toFixed(0)} ms`,
    );
  }
}
