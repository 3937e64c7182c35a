import { expect, test } from 'vitest';
import { connectPair, exchange } from '../support/pair.js';
import { faultProxy } from '../support/proxy.js';

test('data flows again after the proxy restarts', async () => {
  const proxy = faultProxy({ rttMs: 4, mbit: 500 });
  const pair = await connectPair({ proxy });
  await exchange(pair, 100_000);
  proxy.stop();
  await Promise.all([exchange(pair, 100_000, 1), proxy.restart()]);
  expect(pair.leader.state().reconnects).toBeGreaterThan(0);
  await Promise.all([pair.leader.close(), pair.follower.close()]);
});
