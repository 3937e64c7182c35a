import { expect, onTestFinished, test, vi } from 'vitest';
import { WorkerRegistry } from '../../src/cluster/worker-registry.js';
import { Worker } from '../../src/cluster/worker.js';
import { FedbridgeError } from '../../src/core/errors.js';
import { silentLogger } from '../../src/core/logger.js';
import { freePorts } from '../support/ports.js';

async function party(workers = 2) {
  const master = { host: '127.0.0.1', port: await freePorts(1) };
  const counts = { workers, minWorkers: 1, maxWorkers: workers };
  const settings = {
    ...counts,
    rank: 0,
    master,
    token: 'ours',
    startTimeoutMs: 20_000,
    heartbeatTimeoutMs: 20_000,
    logger: silentLogger,
  };
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const join = (own, work = async () => {}) => new Worker({ ...settings, ...own }, stop.signal).run(work, () => false);
  return { settings, join };
}

const waitFor = (check) => vi.waitFor(check, { timeout: 20_000 });

test('a worker may come before its master, and registers again when dismissed', async () => {
  const { settings, join } = await party();
  const keys = [];
  const worker = join({ rank: 1 }, async ({ key }) => void keys.push(key));
  const registry = await WorkerRegistry.open(settings);
  for (const key of ['first', 'second']) {
    await waitFor(() => expect(registry.waiting).toEqual([1]));
    registry.assign(1, { key, members: [] }, () => {});
    await waitFor(() => expect(keys.at(-1)).toBe(key));
    registry.dismiss(1);
  }
  await Promise.all([registry.close(), worker]);
  expect(keys).toEqual(['first', 'second']);
});

test('one that arrives after the end is told so', async () => {
  const { settings, join } = await party();
  const closing = (await WorkerRegistry.open(settings)).close(new FedbridgeError('ABORTED', 'Aborted.'));
  await expect(join({ rank: 1 })).rejects.toMatchObject({ code: 'ABORTED', message: 'Rank 0 ended the job: Aborted.' });
  await closing;
});

test('a wrong token or count is refused, and takes no seat', async () => {
  const { settings, join } = await party();
  const registry = await WorkerRegistry.open(settings);
  await expect(join({ rank: 1, token: 'theirs' })).rejects.toThrow('cluster tokens differ');
  await expect(join({ rank: 1, maxWorkers: 5 })).rejects.toThrow('it has 2 workers, and this one 5');
  expect(registry.waiting).toEqual([]);
  await Promise.all([join({ rank: 1 }), registry.close()]);
});

test("a worker's own failure reaches its master", async () => {
  const { settings, join } = await party();
  const registry = await WorkerRegistry.open(settings);
  const worker = join({ rank: 1 }, () => Promise.reject(new FedbridgeError('INVALID_DATA', 'Line 7 is short.')));
  await waitFor(() => expect(registry.waiting).toEqual([1]));
  registry.assign(1, { key: 'one', members: [] }, () => {});
  await expect(worker).rejects.toThrow('Line 7');
  expect(registry.failure).toMatchObject({ code: 'INVALID_DATA', message: 'Worker 1 failed: Line 7 is short.' });
  await registry.close();
});

test('a worker whose master never comes says where it looked', async () => {
  const { settings, join } = await party();
  await expect(join({ rank: 1, startTimeoutMs: 50 })).rejects.toMatchObject({
    code: 'START_TIMEOUT',
    message: expect.stringContaining(`rank 0 at 127.0.0.1:${settings.master.port}`),
  });
});
