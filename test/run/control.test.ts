import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import path from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { abortJob, readStatus, wasAborted } from '../../src/run/control/control-client.js';
import { serveControl } from '../../src/run/control/control-server.js';
import { formatStatus } from '../../src/run/control/job-status.js';
import { scratch } from '../support/scratch.js';
import { startJob } from '../support/fixture-process.js';

const serve = (dir) => serveControl(dir, { onAbort() {} });
const stepEvent = (step) => ({ kind: 'step', step, epoch: 2, epochs: 9, rows: 64, computeMs: 1, waitMs: 3, loss: 0.5 });
const link = {
  ...{ peer: 'localhost:50052', protocol: 'fedbridge', encrypted: true, state: 'ready', roundTripMs: 0.4 },
  ...{ reconnects: 1, resends: 2, duplicates: 3, bytesSent: 2048, bytesReceived: 10 },
};

async function runToEnd(dir, ending, ...events) {
  const control = await serve(dir);
  events.forEach(control.observe);
  await control.close(ending);
}

describe('status', () => {
  test('shows a live job, and then its ending, from a deep path', async () => {
    const dir = path.join(scratch(), 'd'.repeat(200));
    const control = await serve(dir);
    control.observe({ kind: 'phase', phase: 'training' });
    control.observe({ kind: 'connected', status: () => link });
    control.observe(stepEvent(1200));
    for (let i = 0; i < 8; i++) control.noteError(`cut ${i}\x1b[2J`);

    const live = await readStatus(dir);
    expect(live).toMatchObject({ state: 'running', step: 1200, rowsPerSecond: 16_000, link, pid: process.pid });
    expect(live.errors.map(({ message }) => message)).toEqual([3, 4, 5, 6, 7].map((i) => `cut ${i}?[2J`));
    expect(formatStatus(live)).toMatch(/running, training.*1,200, epoch 2 of 9.*16,000 rows.*localhost:50052.*cut 7/s);
    expect(fs.statSync(path.join(dir, '.live')).mode & 0o777).toBe(0o700);

    control.observe({ ...stepEvent(1201), loss: NaN });
    await control.close({ state: 'failed', message: 'It diverged.' });
    await control.close({ state: 'done' });
    expect(formatStatus(await readStatus(dir))).toMatch(/failed while training.*It diverged.*1,201/s);
    expect(JSON.parse(fs.readFileSync(path.join(dir, 'status.json'), 'utf8')).formatVersion).toBe(1);
    expect(fs.readdirSync(path.join(dir, '.live'))).toEqual([]);
  });

  test("keeps a finished job's record when it is run again, unless it trains further", async () => {
    const dir = scratch();
    const stamp = () => fs.statSync(path.join(dir, 'status.json'), { bigint: true }).ctimeNs;
    await runToEnd(dir, { state: 'done' }, stepEvent(5));
    const before = stamp();
    await runToEnd(dir, { state: 'done' }, { kind: 'resumed', step: 5 });
    expect(stamp()).toBe(before);
    await runToEnd(dir, { state: 'done' }, stepEvent(6));
    expect(await readStatus(dir)).toMatchObject({ state: 'done', step: 6 });
  });

  test('tells a suspended job, and then a dead one, from the ending of an earlier job', async () => {
    const dir = scratch();
    await runToEnd(dir, { state: 'done' });
    const job = await startJob(dir);
    const stored = () => JSON.parse(fs.readFileSync(path.join(dir, '.live', 'running.json'), 'utf8')).step;
    await expect.poll(stored, { timeout: 30_000 }).toBe(7);
    job.child.kill('SIGSTOP');
    expect(await readStatus(dir)).toMatchObject({ state: 'unresponsive', step: 7 });
    job.child.kill('SIGKILL');
    await job.closed;
    expect(await readStatus(dir)).toMatchObject({ state: 'died', step: 7, pid: job.child.pid });
  });

  test('refuses a directory with no job, and a newer format', async () => {
    const dir = scratch();
    const refusal = (message) => ({ code: 'INVALID_ARGUMENT', message: expect.stringMatching(message) });
    await expect(readStatus(dir)).rejects.toMatchObject(refusal(/No job/));
    await expect(abortJob(path.join(dir, 'absent'), { graceMs: 1 })).rejects.toMatchObject(refusal(/No job/));
    fs.writeFileSync(path.join(dir, 'status.json'), '{"formatVersion":99}');
    await expect(readStatus(dir)).rejects.toMatchObject(refusal(/formatVersion 99/));
  });

  test('shows or refuses a damaged status.json, and never crashes on it', async () => {
    const dir = scratch();
    await runToEnd(dir, { state: 'done' }, stepEvent(1), { kind: 'connected', status: () => link });
    const file = path.join(dir, 'status.json');
    const whole = JSON.parse(fs.readFileSync(file, 'utf8'));
    const edited = fc.tuple(fc.constantFrom(...Object.keys(whole)), fc.jsonValue());
    const text = fc.oneof(
      fc.string(),
      fc.json(),
      edited.map(([key, value]) => JSON.stringify({ ...whole, [key]: value })),
    );
    const property = fc.asyncProperty(text, async (content) => {
      fs.writeFileSync(file, content);
      expect(await readStatus(dir).then(formatStatus, ({ code }) => code)).toMatch(/^(State|INVALID_ARGUMENT)/);
    });
    await fc.assert(property, { seed: 1, numRuns: 150 });
  });

  test('hangs up on an unknown or endless request, and goes on answering', async () => {
    const dir = scratch();
    const control = await serve(dir);
    for (const request of ['help\n', 'x'.repeat(100)]) {
      const socket = net.connect(path.join(dir, '.live', 'control'));
      socket.write(request);
      await once(socket.resume(), 'close');
    }
    expect((await readStatus(dir)).state).toBe('running');
    await control.close({ state: 'done' });
  });
});

describe('abort', () => {
  test('asks the job, and waits for its ending', async () => {
    const dir = scratch();
    const job = await startJob(dir);
    expect(await abortJob(dir, { graceMs: 60_000 })).toBe('The job was aborted at step 7.');
    expect(await job.closed).toBe(1);
    expect(await abortJob(dir, { graceMs: 60_000 })).toMatch(/No job is running.*aborted/);
  });

  test('kills a job that outlasts the grace period; the next job starts clean', async () => {
    const dir = scratch();
    const job = await startJob(dir, 'stuck');
    expect(await abortJob(dir, { graceMs: 100 })).toContain(`killed (pid ${job.child.pid})`);
    expect(await job.closed).toBe('SIGKILL');
    expect((await readStatus(dir)).state).toBe('aborted');
    expect([await wasAborted(dir, 0), await wasAborted(dir, Date.now() + 1)]).toEqual([true, false]);
    await startJob(dir);
    expect(await wasAborted(dir, 0)).toBe(false);
  });

  test("does not kill by a pid from another container's numbering", async () => {
    const dir = scratch();
    const job = await startJob(dir, 'stuck');
    const file = path.join(dir, '.live', 'running.json');
    fs.writeFileSync(file, JSON.stringify({ ...JSON.parse(fs.readFileSync(file, 'utf8')), pidNamespace: 'other' }));
    await expect(abortJob(dir, { graceMs: 50 })).rejects.toThrow(/another container/);
    expect(job.child.signalCode).toBeNull();
  });
});
