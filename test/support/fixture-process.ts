import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { expect, onTestFinished } from 'vitest';
import { fixture } from './scratch.js';

/** Runs a script of `fixtures/ops` in a process group of its own, as a shell would. */
export function startFixture(script, ...args) {
  const child = spawn(process.execPath, [fixture('ops', script), ...args], {
    stdio: ['ignore', 'pipe', 'inherit'],
    detached: true,
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  const lines = [];
  createInterface({ input: child.stdout }).on('line', (line) => lines.push(line));
  return {
    child,
    lines,
    /** Settles once every process that shares its output is gone too. */
    closed: new Promise((resolve) => child.on('close', (code, signal) => resolve(code ?? signal))),
    printed: (count) =>
      expect.poll(() => lines.length, { timeout: 30_000, interval: 10 }).toBeGreaterThanOrEqual(count),
  };
}

export async function startJob(dir, ...args) {
  const job = startFixture('job.js', dir, ...args);
  await job.printed(1);
  expect(job.lines).toEqual([`ready ${job.child.pid}`]);
  return job;
}
