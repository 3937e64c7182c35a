// Two parties of our own that speak Fedlearner's protocol to each other.
import { describe, expect, it } from 'vitest';
import { FedbridgeError } from '../../../../src/core/errors.js';
import { generateKeyPair } from '../../../../src/jobs/keygen.js';
import { connectPair, exchange, failureOf, patterned } from '../../../support/pair.js';
import { faultProxy } from '../../../support/proxy.js';
import { scratch } from '../../../support/scratch.js';

const protocol = 'fedlearner';

describe("two parties in Fedlearner's protocol", () => {
  it('lose nothing to cuts at any point', async () => {
    const proxy = faultProxy();
    const pair = await connectPair({ protocol, proxy, follower: { acceptBlock: () => true } });
    for (let round = 0; round < 10; round++) {
      proxy.cutAfter(1 + ((round * 7919) % 40_000));
      await Promise.all([exchange(pair, 20_000, round), pair.leader.offerBlock(`block ${round}`)]);
      expect(await pair.follower.nextBlock()).toBe(`block ${round}`);
    }
    proxy.cut();
    await Promise.all([pair.leader.close(), pair.follower.close()]);
    for (const bridge of [pair.leader, pair.follower]) expect(bridge.state().resends).toBeGreaterThan(0);
  });

  it('offer blocks on a connection that is open already', async () => {
    let connections = 0;
    const proxy = faultProxy({ onData: (bytes) => (connections += Number(bytes.includes('PRI * HTTP/2.0'))) });
    const pair = await connectPair({ protocol, proxy, follower: { acceptBlock: () => true } });
    await exchange(pair);
    const before = connections;
    for (let block = 0; block < 5; block++) {
      expect(await pair.leader.offerBlock(`block ${block}`)).toBe(true);
      expect(await pair.follower.nextBlock()).toBe(`block ${block}`);
    }
    expect([before > 0, connections]).toEqual([true, before]);
  });

  it('replace connections that go silent', async () => {
    const proxy = faultProxy();
    const pair = await connectPair({ protocol, proxy, heartbeatTimeoutMs: 4000 });
    await exchange(pair);
    proxy.silence();
    await exchange(pair, 100, 1);
    await Promise.all([pair.leader.close(), pair.follower.close()]);
    for (const bridge of [pair.leader, pair.follower]) expect(bridge.state().reconnects).toBeGreaterThan(0);
  });

  it('send large tensors both ways at once under TLS, when only one asks for the protocol', async () => {
    const dir = scratch();
    const [one, other] = await Promise.all(['one', 'other'].map((name) => generateKeyPair(name, dir)));
    const tls = (own, peer) => ({ cert: own.certPath, key: own.keyPath, ca: peer.certPath });
    let sawClearText = false;
    const proxy = faultProxy({ onData: (bytes) => (sawClearText ||= bytes.includes('test_trainer')) });
    const pair = await connectPair({
      proxy,
      leader: { protocol, tls: tls(one, other) },
      follower: { tls: tls(other, one) },
    });
    await exchange(pair, 8 * 2 ** 20);
    expect([pair.leader.protocol, pair.follower.protocol, sawClearText]).toEqual([protocol, protocol, false]);
  });

  it('both end on an oversized tensor', async () => {
    const { leader, follower } = await connectPair({ protocol, follower: { maxTensorBytes: 1024 } });
    await Promise.all([leader.start(), follower.start()]);
    await leader.send('x', patterned(2 ** 20));
    const errors = await Promise.all([leader, follower].map((bridge) => failureOf(bridge.receive('x'))));
    expect(errors[1].code).toBe('LIMIT_EXCEEDED');
    expect(errors[0].message).toMatch(/too large|has failed/);
  });

  it('learn of a failure long before the heartbeat timeout', async () => {
    const { leader, follower } = await connectPair({ protocol, receiveTimeoutMs: 10_000 });
    const failed = follower.fail(new FedbridgeError('INVALID_DATA', 'A secret cell.'));
    await leader.start();
    const error = await failureOf(leader.receive('x'));
    expect(error).toMatchObject({ code: 'PEER_LOST', message: expect.not.stringContaining('secret') });
    await failed;
  });
});
