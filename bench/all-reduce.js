// The bytes that each worker sends for one all-reduce, counted on the wire by a proxy in front of every ring link.
import { Ring } from '../dist/cluster/ring.js';
import { freePort } from '../dist/core/net/free-port.js';
import { silentLogger } from '../dist/core/logger.js';
import { FaultProxy } from '../test/support/fault-proxy.js';

const WEIGHTS = 250_000;
const STEPS = 20;
const SETTINGS = {
  token: 'bench',
  startTimeoutMs: 30_000,
  heartbeatTimeoutMs: 30_000,
  limits: {},
  logger: silentLogger,
};

/** The most that any worker's link carried in a step, both ways, over the model's bytes. */
async function measure(size) {
  const proxies = Array.from({ length: size }, () => new FaultProxy({}));
  const ports = [];
  while (ports.length < size) ports.push(await freePort('127.0.0.1'));
  const dialled = await Promise.all(ports.map((port, rank) => proxies[rank].via(port)));
  const rings = await Promise.all(
    ports.map((ownPort, rank) => {
      const members = dialled.map((port, at) => ({ rank: at, address: `127.0.0.1:${at === rank ? ownPort : port}` }));
      return Ring.form({ ...SETTINGS, rank }, { key: 'bench', members }, new AbortController().signal);
    }),
  );
  const before = proxies.map(({ bytes }) => bytes);
  const gradients = () => ({ dense: new Float32Array(WEIGHTS), statistics: new Float32Array(), sparse: [] });
  for (let step = 0; step < STEPS; step++)
    await Promise.all(rings.map((ring) => ring.combine(gradients(), 1 / size, 0)));
  const most = Math.max(...proxies.map(({ bytes }, rank) => bytes - before[rank]));
  await Promise.all(rings.map((ring) => ring.close()));
  await Promise.all(proxies.map((proxy) => proxy.stop()));
  return most / STEPS / (4 * WEIGHTS);
}

export async function run() {
  let overheadPerMessage = 0;
  for (const size of [2, 3, 4, 6, 8]) {
    const ratio = await measure(size);
    overheadPerMessage = (ratio - (2 * (size - 1)) / size) / (2 * (size - 1));
    console.log(`${size} workers: ${ratio.toFixed(3)} times the model's size for each worker (target: under 2.1)`);
  }
  const projected = (2 * 63) / 64 + 2 * 63 * overheadPerMessage;
  console.log(`64 workers, a projection from the overhead of a message at 8: ${projected.toFixed(3)}`);
}
