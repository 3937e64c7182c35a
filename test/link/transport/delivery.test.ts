import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test, vi } from 'vitest';
import { Random } from '../../../src/core/random.js';
import { arrayOf, bytesPerElement, dtypeOfCode } from '../../../src/core/tensor.js';
import { connectPair, exchange, patterned, sameBytes } from '../../support/pair.js';
import { faultProxy } from '../../support/proxy.js';
import { MiB } from './support.js';

const DIALS = ['both', 'leader', 'follower'];
const DTYPES = Array.from({ length: 32 }, (_, code) => dtypeOfCode(code)).filter(Boolean);

function sample(dtype, shape) {
  const count = shape.reduce((product, size) => product * size, 1);
  if (dtype !== 'string') return { dtype, shape, data: arrayOf(dtype, patterned(count * bytesPerElement(dtype)).data) };
  return { dtype, shape, data: Array.from({ length: count }, (_, index) => patterned(index % 9, index).data) };
}

test('every dtype arrives as it was sent, empty, scalar, small or large', async () => {
  const { leader, follower } = await connectPair();
  expect(DTYPES).toHaveLength(23);
  expect(leader.protocol).toBe('fedbridge');
  await Promise.all([leader.start(), follower.start()]);
  for (const dtype of DTYPES) {
    for (const shape of [[], [0, 3], [2, 3], dtype === 'string' ? [3000] : [17_000]]) {
      const name = `${dtype} ${shape} é`;
      await leader.send(name, sample(dtype, shape));
      const [received, sent] = [await follower.receive(name), sample(dtype, shape)];
      expect([received.dtype, received.shape]).toEqual([dtype, shape]);
      expect(received.data.constructor).toBe(sent.data.constructor);
      if (dtype === 'string') expect(received.data).toStrictEqual(sent.data);
      else expect(Buffer.copyBytesFrom(received.data).equals(Buffer.copyBytesFrom(sent.data))).toBe(true);
    }
  }
});

test('a sent array may be reused at once, and a received one kept', async () => {
  const proxy = faultProxy();
  const { leader, follower } = await connectPair({ proxy });
  await Promise.all([leader.start(), follower.start()]);
  const kept = [];
  const reused = patterned(100_000);
  for (let seed = 0; seed < 10; seed++) {
    reused.data.set(patterned(100_000, seed).data);
    await leader.send(`t${seed}`, reused);
    reused.data.fill(0);
    if (seed % 2) proxy.cut();
    kept.push(await follower.receive(`t${seed}`));
  }
  expect(kept.every((tensor, seed) => sameBytes(tensor, patterned(100_000, seed)))).toBe(true);
});

describe.each(DIALS)('when %s dials', (dials) => {
  test('nothing is lost to cuts at any byte, in handshakes too', async () => {
    const proxy = faultProxy();
    const pair = await connectPair({ proxy, dials });
    const random = new Random('cuts', dials);
    for (let round = 0; round < 12; round++) {
      const length = round % 4 ? random.below(3000) + 100 : random.below(2 * MiB);
      if (round % 3 === 0) proxy.cut();
      proxy.cutAfter(1 + random.below(2 * length));
      await exchange(pair, length, round);
    }
    expect(pair.leader.state().resends + pair.follower.state().resends).toBeGreaterThan(0);
    await Promise.all([pair.leader.close(), pair.follower.close()]);
  });

  test('half-open connections are replaced in time for the party with the shorter timeout', async () => {
    const proxy = faultProxy();
    const listener = dials === 'leader' ? 'follower' : 'leader';
    const pair = await connectPair({ proxy, dials, [listener]: { heartbeatTimeoutMs: 2000 } });
    proxy.silence();
    await exchange(pair, 100_000);
    expect(pair.leader.state().reconnects).toBeGreaterThan(0);
  });
});

test('data flows again after the proxy restarts', async () => {
  const proxy = faultProxy();
  const pair = await connectPair({ proxy });
  proxy.stop();
  await Promise.all([exchange(pair, 100_000), sleep(200).then(() => proxy.restart())]);
  expect(pair.leader.state().reconnects).toBeGreaterThan(0);
});

test('a connection that is accepted and never answered does not hold up the next', async () => {
  const proxy = faultProxy();
  const pair = await connectPair({ proxy, dials: 'follower', heartbeatTimeoutMs: 4000 });
  const before = proxy.connections;
  proxy.swallow();
  proxy.cut();
  await vi.waitFor(() => expect(proxy.connections).toBeGreaterThan(before + 2), 3000);
  await proxy.restart();
  await exchange(pair);
});

test('a chunk that takes longer than the heartbeat timeout is sent once', async () => {
  const proxy = faultProxy({ mbit: 3 });
  const { leader, follower } = await connectPair({ proxy, heartbeatTimeoutMs: 2000 });
  await Promise.all([leader.start(), follower.start(), leader.send('x', patterned(MiB))]);
  expect(sameBytes(await follower.receive('x'), patterned(MiB))).toBe(true);
  expect(leader.state().resends).toBe(0);
});

test('a receiver that sleeps holds the sender back, at the two buffers', async () => {
  const { leader, follower } = await connectPair({ maxBufferedBytes: MiB });
  await Promise.all([leader.start(), follower.start()]);
  let sent = 0;
  const sending = (async () => {
    for (; sent < 40; sent++) await leader.send(`t${sent}`, patterned(MiB / 4, sent));
  })();
  await vi.waitFor(() => expect(sent).toBe(8), 10_000);
  await sleep(100);
  expect([sent, follower.state().bytesReceived]).toEqual([8, MiB]);
  for (let i = 0; i < 40; i++) expect(sameBytes(await follower.receive(`t${i}`), patterned(MiB / 4, i))).toBe(true);
  await sending;
});

test('names can be read backwards within the limit', async () => {
  const { leader, follower } = await connectPair({ maxBufferedBytes: MiB, streamQueueSize: 2 });
  await Promise.all([leader.start(), follower.start()]);
  for (let i = 0; i < 8; i++) await leader.send(`t${i}`, patterned(MiB / 8, i));
  for (let i = 7; i >= 0; i--) expect(sameBytes(await follower.receive(`t${i}`), patterned(MiB / 8, i))).toBe(true);
});
