// Set intersection beside the curve library on its own. Usage: node bench/psi.js [IDS_A_SIDE]
import { hash } from 'node:crypto';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';
import { formatBytes, formatCount } from '../dist/core/text.js';
import { intersect } from '../dist/matching/ecdh/psi.js';

const ROUNDS = 3;
/** The library's rate does not depend on the size, so it is never given more than this. */
const MAX_LIBRARY_IDS = 10_000;

/** What the protocol asks of the library for each id: one hash to the curve, and a multiplication by either key. */
async function libraryThread({ idCount }) {
  const { default: sodium } = await import('libsodium-wrappers-sumo');
  await sodium.ready;
  const key = sodium.crypto_core_ristretto255_scalar_random();
  const digest = hash('sha512', 'id', 'buffer');
  parentPort.postMessage('ready');
  await once(parentPort, 'message');
  for (let i = 0; i < idCount; i++) {
    const point = sodium.crypto_core_ristretto255_from_hash(digest);
    sodium.crypto_scalarmult_ristretto255(key, sodium.crypto_scalarmult_ristretto255(key, point));
  }
  parentPort.postMessage('done');
}

/** Ids a second, by the clock and by CPU time. The second is the one to trust on a busy machine. */
async function measure(idCount, work) {
  const [beganMs, beganCpu] = [performance.now(), process.cpuUsage()];
  await work();
  const { user, system } = process.cpuUsage(beganCpu);
  return { wall: (idCount * 1e3) / (performance.now() - beganMs), cpu: (idCount * 1e6) / (user + system) };
}

async function measureLibrary(idsASide, threadCount) {
  const idCount = Math.ceil((2 * idsASide) / threadCount);
  const start = () => new Worker(import.meta.filename, { workerData: { idCount } });
  const workers = Array.from({ length: threadCount }, start);
  const allAnswer = () => Promise.all(workers.map((worker) => once(worker, 'message')));
  await allAnswer();
  return measure(idCount * threadCount, () => {
    for (const worker of workers) worker.postMessage('go');
    return allAnswer();
  });
}

/** Two parties joined in memory. The protocol reads tensors in the order that they were sent. */
function exchangePair() {
  const streams = [0, 1].map(() => new TransformStream({}, {}, { highWaterMark: 16 }));
  return streams.map((stream, i) => {
    const [writer, reader] = [stream.writable.getWriter(), streams[1 - i].readable.getReader()];
    return {
      start: async () => {},
      send: (_name, tensor) => writer.write(tensor),
      receive: async () => (await reader.read()).value,
      commit: async () => {},
    };
  });
}

function measureIntersection(idsASide, threads) {
  const unsharedCount = Math.floor(idsASide / 10);
  const lists = [0, unsharedCount].map((first) => Array.from({ length: idsASide }, (_, i) => `customer-${first + i}`));
  const exchanges = exchangePair();
  return measure(2 * idsASide, async () => {
    const parties = ['leader', 'follower'].map((role, i) => intersect(exchanges[i], { role, ids: lists[i], threads }));
    for (const { rows } of await Promise.all(parties)) {
      if (rows.length !== idsASide - unsharedCount) throw new Error(`Found ${rows.length} shared ids.`);
    }
  });
}

export async function run(idsASide = 10_000) {
  const threadsASide = Math.max(1, Math.floor(availableParallelism() / 2));
  const delay = monitorEventLoopDelay();
  delay.enable();
  const library = [];
  const ours = [];
  for (let round = 0; round < (idsASide > MAX_LIBRARY_IDS ? 1 : ROUNDS); round++) {
    library.push(await measureLibrary(Math.min(idsASide, MAX_LIBRARY_IDS), 2 * threadsASide));
    ours.push(await measureIntersection(idsASide, threadsASide));
  }
  delay.disable();

  console.log(`Set intersection: ${formatCount(idsASide)} ids and ${threadsASide} thread(s) a side, start-up included`);
  for (const [kind, unit] of Object.entries({ wall: 'a second', cpu: 'a CPU second' })) {
    const median = (samples) => samples.map((sample) => sample[kind]).sort((a, b) => a - b)[samples.length >> 1];
    const [ourRate, libraryRate] = [ours, library].map((samples) => formatCount(Math.round(median(samples))));
    const ratio = (median(ours) / median(library)).toFixed(2);
    console.log(`  ${ourRate} ids ${unit}; libsodium alone ${libraryRate}; ratio ${ratio}`);
  }
  const peak = formatBytes(process.resourceUsage().maxRSS * 1024);
  console.log(
    `  peak memory of both parties ${peak}; longest stall of the main thread ${Math.round(delay.max / 1e6)} ms`,
  );
}

if (!isMainThread) await libraryThread(workerData);
else if (process.argv[1] === import.meta.filename) await run(Number(process.argv[2] ?? 10_000));
