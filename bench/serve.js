// The latency of `fedbridge serve` at a steady rate of requests, on loopback.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import http from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { Random } from '../dist/core/random.js';
import { ROLES, linkFlags, startCommand, trainPair } from './support/commands.js';
import { bankData, idOf } from './support/datasets.js';
import { LOOPBACK, unusedPort } from './support/processes.js';
import { interleave, isQuick, quantile } from './support/rounds.js';
import { printFigure, printHeading, under } from './support/table.js';

const REQUESTS_PER_SECOND = 200;
const REQUESTS_PER_ROUND = isQuick ? 300 : 600;
const SCHEDULE = { rounds: isQuick ? 1 : 5, warmUpRounds: 1 };
const START_TIMEOUT_MS = 60_000;
/** Done; stopped by SIGTERM; or told that the peer was stopped. */
const STOP_CODES = [0, 143, 138, 1];

async function request(server, method, path, body) {
  const headers = { 'content-type': 'application/json' };
  const [response] = await once(http.request({ ...server, method, path, headers }).end(body), 'response');
  return { status: response.statusCode, body: await text(response) };
}

async function untilHealthy(server) {
  for (const startMs = performance.now(); performance.now() - startMs < START_TIMEOUT_MS; await sleep(50)) {
    const response = await request(server, 'GET', '/healthz').catch(() => undefined);
    if (response?.status === 200) return;
  }
  throw new Error('fedbridge serve did not become healthy');
}

async function timeRequestMs(server, id) {
  const startMs = performance.now();
  const { status, body } = await request(server, 'POST', '/v1/predict', JSON.stringify({ ids: [id] }));
  const elapsedMs = performance.now() - startMs;
  assert.equal(status, 200, body);
  assert.equal(typeof JSON.parse(body).predictions[0].score, 'number', body);
  return elapsedMs;
}

/** Requests leave by the clock, whether or not earlier ones were answered, so a stall counts for all that it delays. */
async function steadyLoad(server, nextId) {
  const startMs = performance.now();
  const latenciesMs = [];
  for (let i = 0; i < REQUESTS_PER_ROUND; i++) {
    const earlyMs = startMs + (1000 * i) / REQUESTS_PER_SECOND - performance.now();
    if (earlyMs > 0) await sleep(earlyMs);
    latenciesMs.push(timeRequestMs(server, nextId()));
  }
  return Promise.all(latenciesMs);
}

export async function run() {
  const { files, rowCount } = bankData();
  const trained = await trainPair(files, ['--align', 'ordered', '--epochs', 2]);
  const server = { host: LOOPBACK, port: await unusedPort(), agent: new http.Agent({ keepAlive: true }) };
  const link = await linkFlags();
  const parties = ROLES.map((role) => {
    const httpFlags = role === 'leader' ? ['--http', `${server.host}:${server.port}`] : [];
    const args = ['serve', ...link[role], '--from', trained[role].dir, '--data', files[role].data, ...httpFlags];
    return startCommand(args, { exitCodes: STOP_CODES });
  });
  await untilHealthy(server);
  const random = new Random('bench requests');
  const { load } = await interleave(['load'], SCHEDULE, () => steadyLoad(server, () => idOf(random.below(rowCount))));
  server.agent.destroy();
  for (const { child } of parties) child.kill('SIGTERM');
  await Promise.all(parties.map(({ ended }) => ended));

  const percentile = (fraction) => load.map((latenciesMs) => quantile(latenciesMs, fraction));
  printHeading(`One id a request. Medians of ${SCHEDULE.rounds} rounds of ${REQUESTS_PER_ROUND} requests.`);
  printFigure(`p50 at ${REQUESTS_PER_SECOND} requests a second`, 'ms', percentile(0.5));
  printFigure(`p99 at ${REQUESTS_PER_SECOND} requests a second`, 'ms', percentile(0.99), under(10));
}
