import net from 'node:net';
import { syncBuiltinESMExports } from 'node:module';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Connection, DialError, TIMED_OUT } from '../../../src/link/transport/grpc/connection.js';
import { Dialler } from '../../../src/link/transport/grpc/dialler.js';
import { routeTo } from '../../../src/link/transport/net/route.js';
import { freeAddress, openConnection } from './support.js';

test('however long packets are dropped, a fresh attempt begins every 0.2 s, with six at once at most', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers().restoreAllMocks());
  const attempts = [];
  let mostAtOnce = 0;
  vi.spyOn(Connection, 'open').mockImplementation((_route, _tls, signal) => {
    attempts.push({ atMs: performance.now(), signal });
    mostAtOnce = Math.max(mostAtOnce, attempts.filter((attempt) => !attempt.signal.aborted).length);
    return new Promise((_resolve, reject) => signal.addEventListener('abort', () => reject(new DialError(TIMED_OUT))));
  });
  const stop = new AbortController();
  const dialling = new Dialler(routeTo('127.0.0.1:1'), undefined, stop.signal, () => {}).keepTrying(async () => true);
  await vi.advanceTimersByTimeAsync(60_000);
  stop.abort();
  await dialling;
  const gapsMs = attempts.slice(1).map(({ atMs }, index) => atMs - attempts[index].atMs);
  expect(Math.max(...gapsMs)).toBeLessThanOrEqual(205);
  expect([mostAtOnce, vi.getTimerCount()]).toEqual([6, 0]);
});

test('a distant path that returns is found by the first attempt after it', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers().restoreAllMocks());
  const [returnsAtMs, handshakeMs] = [performance.now() + 1100, 900];
  vi.spyOn(Connection, 'open').mockImplementation(
    (_route, _tls, signal) =>
      new Promise((resolve, reject) => {
        if (performance.now() >= returnsAtMs) setTimeout(resolve, handshakeMs, { destroy() {} });
        signal.addEventListener('abort', () => reject(new DialError(TIMED_OUT)));
      }),
  );
  const use = vi.fn(async () => true);
  void new Dialler(routeTo('127.0.0.1:1'), undefined, new AbortController().signal, () => {}).keepTrying(use);
  await vi.advanceTimersByTimeAsync(1100 + 200 + handshakeMs);
  expect(use).toHaveBeenCalledTimes(1);
});

test.runIf(process.platform === 'linux')('a socket that connects to itself counts as refused', async () => {
  const { connect } = net;
  const spy = vi.spyOn(net, 'connect').mockImplementation((to) => connect({ ...to, localPort: to.port }));
  syncBuiltinESMExports();
  onTestFinished(() => (spy.mockRestore(), syncBuiltinESMExports()));
  await expect(openConnection(await freeAddress())).rejects.toThrow(/refused/);
  expect(spy).toHaveBeenCalled();
});
