import dns from 'node:dns';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { connectPair, connectParty, exchange, failureOf, memoryLogger, pairOptions } from '../../support/pair.js';
import { freePorts } from '../../support/ports.js';
import { freeAddress, openLane, serve, spawnParty, waitingLeader } from './support.js';

const dialOnly = (peer, options = {}) => connectParty({ role: 'follower', listen: false, peer, ...options });
const warningsOf = ({ lines }) => lines.filter((line) => line.startsWith('warn'));
const hasIPv6 = await new Promise((resolve) => {
  const server = net.createServer().on('error', () => resolve(false));
  server.listen(0, '::1', () => server.close(() => resolve(true)));
});

test.for(['localhost', '[::1]'])('parties pair over %s, whichever starts first', async (host, { skip }) => {
  skip(host === '[::1]' && !hasIPv6, 'This machine has no IPv6.');
  const port = await freePorts(2);
  const first = connectParty({ role: 'follower', listen: port, peer: `${host}:${port + 1}` });
  await sleep(100);
  const leader = await connectParty({ role: 'leader', listen: port + 1, peer: `${host}:${port}` });
  await exchange({ leader, follower: await first }, 200_000);
});

test('parties pair when only one of two diallers gets through', async () => {
  await exchange(await connectPair({ leader: { peer: await freeAddress() } }));
});

test('two parties can pair again and again on the same ports', async () => {
  const options = await pairOptions();
  const thrice = async (own) => {
    for (let round = 0; round < 3; round++) {
      const bridge = await connectParty(own);
      await bridge.start();
      await bridge.send('round', { dtype: 'uint8', shape: [], data: Uint8Array.of(round) });
      expect((await bridge.receive('round')).data[0]).toBe(round);
      await bridge.close();
    }
  };
  await Promise.all([thrice(options.leader), thrice(options.follower)]);
});

test('a peer that never comes is named, with what was tried and the flag', async () => {
  const { leader } = await pairOptions({ startTimeoutMs: 300 });
  const { code, message } = await failureOf(connectParty(leader));
  expect(code).toBe('START_TIMEOUT');
  expect(message).toMatch(/300 ms for the follower.*listening on .*dialling .*refused.*--start-timeout/);
});

test('a busy port is named', async () => {
  const failure = await failureOf(connectParty({ role: 'leader', listen: await serve(net.createServer()) }));
  expect(failure).toMatchObject({ code: 'IN_USE', message: expect.stringMatching(/Port \d+ is in use.*--listen/) });
});

test('attempts to dial share one slow lookup', async () => {
  const port = await freePorts(1);
  const spy = vi.spyOn(dns.promises, 'lookup');
  spy.mockImplementation(() => sleep(700, [{ address: '127.0.0.1', family: 4 }]));
  onTestFinished(() => spy.mockRestore());
  await failureOf(dialOnly(`localhost:${port}`, { startTimeoutMs: 650 }));
  expect(spy).toHaveBeenCalledTimes(1);
});

test('both parties learn of different tokens, and of two leaders', async () => {
  const refusals = async (changes) => {
    const options = await pairOptions(changes);
    const late = sleep(300).then(() => connectParty(options.follower));
    return Promise.all([connectParty(options.leader), late].map(failureOf));
  };
  const [tokens, roles] = await Promise.all([
    refusals({ leader: { token: 'secret-one' }, follower: { token: 'secret-two' } }),
    refusals({ follower: { role: 'leader' } }),
  ]);
  for (const { code, message } of tokens) expect(`${code} ${message}`).toMatch(/^REFUSED(?!.*secret).*tokens differ/);
  for (const { code, message } of roles) expect(`${code} ${message}`).toMatch(/^REFUSED.*both .* --role leader/);
});

test('a wrong token is refused and logged, and the real peer is then served', async () => {
  const { address, logger, connecting } = await waitingLeader({ token: 'secret-one' });
  await expect(dialOnly(address, { token: 'secret-two' })).rejects.toMatchObject({ code: 'REFUSED' });
  expect(warningsOf(logger)).toEqual([expect.stringMatching(/Refused a caller from 127.0.0.1: the tokens differ/)]);
  await exchange({ follower: await dialOnly(address, { token: 'secret-one' }), leader: await connecting });
  expect(logger.lines.join()).not.toContain('secret');
});

test('a stray call with the right token does not pin the peer', async () => {
  const { address, connecting } = await waitingLeader();
  expect((await openLane(address)).answer.code).toBe(0);
  await exchange({ follower: await dialOnly(address), leader: await connecting });
});

test('no stray caller disturbs a running pair', async () => {
  const pair = await connectPair();
  const address = pair.options.leader.listen;
  await expect(dialOnly(address)).rejects.toThrow(/has a peer already/);
  await expect(dialOnly(address, { token: 'other' })).rejects.toThrow(/tokens differ/);
  expect((await openLane(address, { token: 'other' })).answer).toMatchObject({ refusal: 'WRONG_TOKEN', hello: null });
  expect((await openLane(address, { hello: { versions: [2] } })).answer.refusal).toBe('NO_COMMON_VERSION');
  await expect(fetch(`http://${address}/`)).rejects.toThrow();
  await exchange(pair);
  expect(pair.leader.state().reconnects).toBe(0);
});

describe.each(['both', 'leader', 'follower'])('when %s dials', (dials) => {
  test('a restart is noticed at once, and the survivor then takes only the same run', async () => {
    const options = await pairOptions({ dials, heartbeatTimeoutMs: 600_000, follower: { runKey: 'run' } });
    const killed = spawnParty('wait', options.follower);
    const survivor = await connectParty(options.leader);
    killed.child.kill('SIGKILL');
    await killed.outcome;

    const restarted = connectParty(options.follower);
    await survivor.ended;
    await expect(survivor.start()).rejects.toMatchObject({ code: 'PEER_LOST' });
    const leader = await connectParty({ ...options.leader, expectedRunKey: survivor.peerRunKey });
    expect([survivor.peerRunKey, leader.peerRunKey]).toEqual(['run', 'run']);
    await exchange({ leader, follower: await restarted });
  });

  test('a survivor turns away the peer of another run, and goes on waiting', async () => {
    const options = await pairOptions({ dials, leader: { expectedRunKey: 'run' } });
    const survivor = connectParty(options.leader);
    const other = { ...options.follower, runKey: 'other', startTimeoutMs: 700, logger: memoryLogger() };
    const { message } = await failureOf(connectParty(other));
    expect(`${message} ${warningsOf(other.logger)}`).toContain('the peer of its own run');
    await exchange({ follower: await connectParty({ ...options.follower, runKey: 'run' }), leader: await survivor });
  });
});
