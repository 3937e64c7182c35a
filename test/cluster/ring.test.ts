import { expect, onTestFinished, test } from 'vitest';
import { Ring } from '../../src/cluster/ring.js';
import { silentLogger } from '../../src/core/logger.js';
import { freePorts } from '../support/ports.js';

async function ringOf(size) {
  const first = await freePorts(size);
  const members = Array.from({ length: size }, (_, rank) => ({ rank, address: `127.0.0.1:${first + rank}` }));
  const settings = {
    token: 'ours',
    startTimeoutMs: 30_000,
    heartbeatTimeoutMs: 30_000,
    limits: {},
    logger: silentLogger,
  };
  const form = ({ rank }) => Ring.form({ ...settings, rank }, { key: 'one', members }, new AbortController().signal);
  const rings = await Promise.all(members.map(form));
  onTestFinished(() => Promise.all(rings.map((ring) => ring.close())));
  return rings;
}

test.each([
  [2, 1000],
  [3, 1],
  [5, 10_007],
])('%i workers end with the same sum of %i values, each sending under twice them', async (size, length) => {
  const rings = await ringOf(size);
  const gradients = rings.map((_, worker) => ({
    dense: Float32Array.from({ length }, (_, at) => (worker + 1) * at),
    statistics: Float32Array.of(worker === 0 ? 8 : 4),
    sparse: [],
  }));
  const shares = rings.map((_, worker) => [0.25, 0.75][worker] ?? 0);
  const losses = await Promise.all(rings.map((ring, worker) => ring.combine(gradients[worker], shares[worker], 0.5)));

  expect(losses).toEqual(rings.map(() => size / 2));
  for (const { dense, statistics } of gradients) {
    expect(dense).toEqual(Float32Array.from({ length }, (_, at) => (at * size * (size + 1)) / 2));
    expect([...statistics]).toEqual([5]);
  }
  for (const ring of rings) expect(ring.bytesSent).toBeLessThanOrEqual(2 * 4 * (length + 2));
});

test('embedding rows travel sparsely, in the order of the workers', async () => {
  const rings = await ringOf(3);
  const rowsOf = [[7, 900_000], [], [7]];
  const gradients = rowsOf.map((rows, worker) => ({
    dense: new Float32Array(),
    statistics: new Float32Array(),
    sparse: [{ rows: Int32Array.from(rows), values: new Float32Array(2 * rows.length).fill(worker + 1), width: 2 }],
  }));
  await Promise.all(rings.map((ring, worker) => ring.combine(gradients[worker], 1 / 3, 0)));
  for (const { sparse } of gradients) {
    expect(sparse).toEqual([
      { rows: Int32Array.of(7, 900_000, 7), values: Float32Array.of(1, 1, 1, 1, 3, 3), width: 2 },
    ]);
  }
});

test('a broadcast of several pieces reaches every member', async () => {
  const rings = await ringOf(3);
  const bytes = Buffer.alloc(2 ** 24 + 5, 'abcdefg');
  const received = await Promise.all(rings.map((ring, worker) => ring.broadcast(worker === 0 ? bytes : undefined)));
  expect(received.map((copy) => copy.equals(bytes))).toEqual([true, true, true]);
});
