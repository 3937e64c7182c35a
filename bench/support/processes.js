// Child processes and scratch files, none of which outlives the benchmark.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort } from '../../dist/core/net/free-port.js';

export const LOOPBACK = '127.0.0.1';
const LONGEST_LIFE_MS = 600_000;
/** Anything else, such as a proxy, a StatsD server or NODE_OPTIONS, would change what is measured. */
const INHERITED_VARIABLES = ['PATH', 'HOME', 'TMPDIR', 'TEMP', 'SystemRoot', 'LD_LIBRARY_PATH'];

const children = new Set();
const usedPorts = new Set();
let scratchRoot;

process.on('exit', () => {
  for (const child of children) child.kill('SIGKILL');
  if (scratchRoot) rmSync(scratchRoot, { recursive: true, force: true, maxRetries: 3 });
});

export function scratchDirectory() {
  scratchRoot ??= mkdtempSync(join(tmpdir(), 'fedbridge-bench-'));
  return mkdtempSync(join(scratchRoot, 'part-'));
}

export async function unusedPort() {
  for (;;) {
    const port = await freePort(LOOPBACK);
    if (usedPorts.has(port)) continue;
    usedPorts.add(port);
    return port;
  }
}

/** `ended` resolves to what the process printed, and rejects unless its exit code is among `exitCodes`. */
export function startProcess(
  program,
  args,
  { env = {}, exitCodes = [0], withMessages = false, lifeMs = LONGEST_LIFE_MS } = {},
) {
  const inherited = Object.fromEntries(INHERITED_VARIABLES.map((name) => [name, process.env[name]]));
  const child = spawn(program, args.map(String), {
    env: { ...inherited, ORT_DISABLE_TELEMETRY: '1', ...env },
    stdio: ['ignore', 'pipe', 'pipe', ...(withMessages ? ['ipc'] : [])],
  });
  children.add(child);
  const limit = setTimeout(() => child.kill('SIGKILL'), lifeMs);
  const output = { stdout: '', stderr: '' };
  for (const name of Object.keys(output)) child[name].setEncoding('utf8').on('data', (text) => (output[name] += text));
  const ended = once(child, 'close')
    .then(([code, signal]) => {
      if (exitCodes.includes(code)) return output;
      throw new Error(`${[program, ...args].join(' ')} ended with ${signal ?? code}:\n${output.stderr}`);
    })
    .finally(() => {
      clearTimeout(limit);
      children.delete(child);
    });
  return { child, ended };
}
