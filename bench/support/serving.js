// A pair of `fedbridge serve` under load from wrk, which must be on the PATH. Each request holds one row of features.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { startCommand } from './commands.js';
import { idOf, madeUpRows, writeTables } from './datasets.js';
import { LOOPBACK, scratchDirectory, startProcess } from './processes.js';

const START_TIMEOUT_MS = 60_000;
/** Stopped by SIGTERM, or killed. */
const STOP_CODES = [143, null];

/** Made-up rows in the shape of the bank data, as files and as each party's JSON objects. */
export function servingData() {
  const rows = madeUpRows(4521, 4, 12);
  const objectsOf = (role) =>
    rows[role].map((values, row) => ({
      id: idOf(row),
      ...Object.fromEntries(values.map((value, at) => [role + at, value])),
    }));
  return { files: writeTables(rows), leaderRows: objectsOf('leader'), followerRows: objectsOf('follower') };
}

export const startServing = (flags, options) =>
  startCommand(['serve', ...flags], { exitCodes: STOP_CODES, ...options });

export async function stopAll(processes) {
  for (const { child } of processes) child.kill('SIGTERM');
  await Promise.all(processes.map(({ ended }) => ended));
}

export async function untilHealthy(port, isReady = () => true) {
  for (const startMs = performance.now(); performance.now() - startMs < START_TIMEOUT_MS; await sleep(50)) {
    const response = await fetch(`http://${LOOPBACK}:${port}/healthz`).catch(() => undefined);
    if (response?.ok && isReady(await response.json())) return;
  }
  throw new Error('The server did not become healthy');
}

/** A bare Node server. It answers a lookup from `rows` if it is given any, and otherwise echoes the JSON. */
export function startBareServer(port, rows, options) {
  const file = join(scratchDirectory(), 'rows.json');
  writeFileSync(file, JSON.stringify(rows ?? null));
  return startProcess(process.execPath, [join(import.meta.dirname, 'bare-server.js'), port, file], {
    exitCodes: STOP_CODES,
    ...options,
  });
}

/**
 * Without `pauseMs`, each connection sends its next request at once. With it, each waits for a random time of that mean.
 * `lua` is more of wrk's script. Resolves to `{ rate, p50Ms, p99Ms, badStatuses, socketErrors, stdout }`.
 */
export async function runWrk(port, rows, { seconds, connections, pauseMs, lua = '' }) {
  const script = join(scratchDirectory(), 'load.lua');
  const lines = [
    `local bodies = {${rows.map((row) => `[==[${JSON.stringify({ rows: [row] })}]==]`).join(',\n')}}`,
    'local requests = {}',
    'function init()',
    '  local headers = {["Content-Type"] = "application/json"}',
    '  for at, body in ipairs(bodies) do requests[at] = wrk.format("POST", "/v1/predict", headers, body) end',
    'end',
    'function request() return requests[math.random(#requests)] end',
    pauseMs ? `function delay() return math.random(0, ${2 * pauseMs}) end` : '',
    'function done(summary, latency)',
    '  local errors = summary.errors',
    '  print("figures", summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3,',
    '    latency:percentile(99) / 1e3, errors.status, errors.connect + errors.read + errors.write + errors.timeout)',
    'end',
  ];
  writeFileSync(script, [...lines, lua].join('\n'));
  const args = ['-t', 1, '-c', connections, '-d', seconds, '--timeout', 10, '-s', script, `http://${LOOPBACK}:${port}`];
  const { stdout } = await startProcess('wrk', args, { lifeMs: 1000 * (seconds + 60) }).ended;
  const [rate, p50Ms, p99Ms, badStatuses, socketErrors] = /^figures\t(.*)/m.exec(stdout)[1].split('\t').map(Number);
  return { rate, p50Ms, p99Ms, badStatuses, socketErrors, stdout };
}
