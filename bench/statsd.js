// The CPU that metrics add to a training step: recording, flushing and sending over UDP.
import dgram from 'node:dgram';
import { setTimeout as sleep } from 'node:timers/promises';
import { silentLogger } from '../dist/core/logger.js';
import { jobMetrics } from '../dist/observe/statsd/job-metrics.js';
import { openStats } from '../dist/observe/statsd/statsd.js';

/** The pace at which steps are fed. It decides how many of them share the cost of a flush. */
const STEP_MS = 0.7;
const STEPS_PER_BURST = 100;
const BURSTS = 60;
const ROUNDS = 5;

/** What the link and the job record in one step: 15 values. */
function recordStep(stats, observe, step) {
  const ms = 0.3 + (step % 97) / 311;
  stats.record('trainer.bridge.receive_timing', ms, 'embedding');
  stats.record('channel.bytes_received', 16_384);
  stats.record('channel.bytes_sent', 16_384);
  for (const messages of [1, 0]) {
    stats.record('channel.queue_messages', messages);
    stats.record('channel.queue_bytes', messages * 16_384);
  }
  stats.record('channel.status', 4);
  stats.record('trainer.bridge.iterator_step', step);
  stats.record('trainer.bridge.iterator_timing', 2 * ms);
  observe({ kind: 'step', step, epoch: 1, epochFraction: 0.5, rows: 256, computeMs: ms, waitMs: ms, loss: ms });
}

async function cpuMicrosecondsPerStep(url) {
  const tags = { job: 'bench', role: 'leader', rank: 0 };
  const stats = await openStats({ url, tagFormat: 'telegraf', tags, logger: silentLogger });
  const metrics = jobMetrics(stats);
  const before = process.cpuUsage();
  for (let burst = 0; burst < BURSTS; burst++) {
    for (let i = 0; i < STEPS_PER_BURST; i++) recordStep(stats, metrics.observe, burst * STEPS_PER_BURST + i);
    await sleep(STEP_MS * STEPS_PER_BURST);
  }
  metrics.close();
  await stats.close();
  const { user, system } = process.cpuUsage(before);
  return (user + system) / (BURSTS * STEPS_PER_BURST);
}

export async function run() {
  // The server shares this process, so its cost of receiving is counted against us.
  let packets = 0;
  const server = dgram.createSocket('udp4').on('message', () => packets++);
  await new Promise((resolve) => server.bind(0, '127.0.0.1', resolve));
  const costs = [];
  for (let round = 0; round < ROUNDS; round++) {
    const off = await cpuMicrosecondsPerStep(undefined);
    costs.push((await cpuMicrosecondsPerStep(`udp://127.0.0.1:${server.address().port}`)) - off);
  }
  server.close();
  const median = costs.toSorted((a, b) => a - b)[Math.floor(ROUNDS / 2)];
  const percent = (100 * median) / (1000 * STEP_MS);
  console.log(`StatsD adds ${median.toFixed(1)} µs of CPU to a step: ${percent.toFixed(1)}% of ${STEP_MS} ms`);
  console.log(`Rounds: ${costs.map((cost) => cost.toFixed(1)).join(', ')} µs; ${packets} packets arrived`);
}
