import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test, vi } from 'vitest';
import { FedbridgeError } from '../../../src/core/errors.js';
import {
  connectPair,
  connectParty,
  exchange,
  failureOf,
  pairOptions,
  patterned,
  sameBytes,
} from '../../support/pair.js';
import { faultProxy } from '../../support/proxy.js';
import { MiB, spawnParty } from './support.js';

/** Resolves to the error that ends a wait for a tensor that never comes. */
const waitInVain = (bridge) => failureOf(bridge.start().then(() => bridge.receive('never')));

describe.each(['both', 'leader', 'follower'])('when %s dials', (dials) => {
  test("a close waits for nothing from the peer's program, and drops nothing", async () => {
    const { leader, follower } = await connectPair({ dials, proxy: faultProxy({ rttMs: 10 }) });
    await leader.start();
    await leader.send('x', patterned(3 * MiB));
    await leader.close();
    await follower.ended;
    await follower.start();
    expect(sameBytes(await follower.receive('x'), patterned(3 * MiB))).toBe(true);
    await expect(follower.receive('y')).rejects.toMatchObject({ code: 'NOT_SENT' });
    await follower.send('unread', patterned(10));
    await follower.close();
    expect([leader.state().state, follower.state().state]).toEqual(['DONE', 'DONE']);
  });

  test('a party that fails tells its peer the public reason alone', async () => {
    const { leader, follower } = await connectPair({ dials });
    const failure = waitInVain(follower);
    await leader.fail(new FedbridgeError('INVALID_DATA', '/srv/rows.csv: the id 4711 is repeated.'));
    expect(await failure).toMatchObject({
      code: 'PEER_FAILED',
      message: 'The leader stopped: its data could not be used.',
    });
    await expect(follower.close()).rejects.toMatchObject({ code: 'PEER_FAILED' });
    await expect(leader.start()).rejects.toMatchObject({ code: 'INVALID_DATA' });
  });

  test.each([
    ['and the party has noticed', () => sleep(50)],
    ['and the party has yet to notice', () => undefined],
  ])('the reason arrives though every connection has just been cut, %s', async (_, pause) => {
    const proxy = faultProxy();
    const { leader, follower } = await connectPair({ dials, proxy });
    const failure = waitInVain(follower);
    proxy.stop();
    await pause();
    await Promise.all([leader.fail(new FedbridgeError('DIVERGED', 'NaN')), proxy.restart()]);
    expect((await failure).message).toBe('The leader stopped: training diverged.');
  });
});

test('both parties can close at once, each with a full buffer', async () => {
  const { leader, follower } = await connectPair({ maxBufferedBytes: 1000 });
  const flood = (bridge) => [bridge.start(), ...[...'abcdef'].map((name) => bridge.send(name, patterned(2000)))];
  await Promise.all([...flood(leader), ...flood(follower), leader.close(), follower.close()]);
  expect([leader.state().state, follower.state().state]).toEqual(['DONE', 'DONE']);
});

test('a close that is cut still delivers', async () => {
  const proxy = faultProxy();
  const { leader, follower } = await connectPair({ proxy });
  proxy.cutAfter(5000);
  await Promise.all([leader.start(), leader.send('x', patterned(10_000)), leader.close(), follower.start()]);
  expect(sameBytes(await follower.receive('x'), patterned(10_000))).toBe(true);
});

test('a failure overtakes the data that is queued on a slow link', async () => {
  const { leader, follower } = await connectPair({ proxy: faultProxy({ mbit: 5 }) });
  await Promise.all([leader.start(), leader.send('x', patterned(8 * MiB))]);
  const failure = waitInVain(follower);
  await sleep(50);
  void leader.fail(new FedbridgeError('ABORTED', 'Aborted.'));
  expect((await failure).code).toBe('ABORTED');
  expect(follower.state().bytesReceived).toBe(0);
});

test('a party that gives up because it lost another still tells its peer', async () => {
  const { leader, follower } = await connectPair();
  const failure = waitInVain(follower);
  await leader.fail(new FedbridgeError('PEER_LOST', 'Lost a worker.'));
  expect(await failure).toMatchObject({ code: 'PEER_LOST', message: 'The leader stopped: it lost the connection.' });
});

test('aborting the signal fails both parties', async () => {
  const stop = new AbortController();
  const { leader, follower } = await connectPair({ leader: { signal: stop.signal } });
  const failures = Promise.all([waitInVain(leader), waitInVain(follower)]);
  stop.abort();
  expect((await failures).map(({ code }) => code)).toEqual(['ABORTED', 'ABORTED']);
});

test.each([0, 50])('aborting after %i ms ends the wait for a peer, and frees the port', async (delayMs) => {
  const options = await pairOptions();
  const signal = delayMs ? AbortSignal.timeout(delayMs) : AbortSignal.abort();
  await expect(connectParty({ ...options.leader, signal })).rejects.toMatchObject({ code: 'ABORTED' });
  const [leader, follower] = await Promise.all([connectParty(options.leader), connectParty(options.follower)]);
  await exchange({ leader, follower });
});

test('parties that wait for each other are warned, and then fail', async () => {
  const { leader, follower, options } = await connectPair({ receiveTimeoutMs: 1200 });
  await Promise.all([leader.start(), follower.start()]);
  const failures = await Promise.all([failureOf(leader.receive('act')), failureOf(follower.receive('act_grad'))]);
  for (const { code, message } of failures) expect(`${code} ${message}`).toMatch(/^RECEIVE_TIMEOUT.*--receive-timeout/);
  for (const { logger } of Object.values(options)) {
    const warnings = logger.lines.filter((line) => line.startsWith('warn'));
    expect(warnings).toEqual([expect.stringMatching(/waiting for each other(?=.*"act" )(?=.*"act_grad" )/)]);
  }
});

test('a receive behind a full buffer says which limit to raise, on both sides', async () => {
  const { leader, follower } = await connectPair({ follower: { maxBufferedBytes: 1000, receiveTimeoutMs: 600 } });
  await Promise.all([leader.start(), leader.send('first', patterned(2000)), leader.send('never', patterned(1))]);
  for (const failure of await Promise.all([waitInVain(follower), failureOf(leader.receive('x'))])) {
    expect(failure).toMatchObject({ code: 'LIMIT_EXCEEDED', message: expect.stringContaining('--max-buffered-bytes') });
  }
});

test('a tensor over either limit is refused before it is sent', async () => {
  const { leader, follower } = await connectPair({ follower: { maxTensorBytes: 1000 } });
  await Promise.all([leader.start(), follower.start()]);
  const refusal = { code: 'LIMIT_EXCEEDED', message: expect.stringMatching(/--max-tensor-bytes.*on the follower/) };
  await expect(follower.send('x', patterned(1001))).rejects.toMatchObject(refusal);
  await follower.send('x', patterned(1000));
  await leader.receive('x');
  await expect(leader.send('x', patterned(1001))).rejects.toMatchObject(refusal);
  await expect(follower.receive('x')).rejects.toMatchObject(refusal);
  expect(leader.state().bytesSent).toBe(0);
});

describe('a process ends by itself', () => {
  test('after both have closed', async () => {
    const options = await pairOptions();
    const parties = [spawnParty('exchange', options.leader), spawnParty('exchange', options.follower)];
    expect(await Promise.all(parties.map(({ outcome }) => outcome))).toEqual(['closed', 'closed']);
  });

  test('after its peer has failed', async () => {
    const options = await pairOptions();
    const { outcome } = spawnParty('wait', options.follower);
    await (await connectParty(options.leader)).fail(new FedbridgeError('DIVERGED', 'NaN'));
    expect(await outcome).toBe('PEER_FAILED');
  });

  test('after waiting in vain on connections that are never answered', async () => {
    const proxy = faultProxy();
    const options = await pairOptions({ proxy, startTimeoutMs: 500 });
    proxy.swallow();
    expect(await spawnParty('wait', options.leader).outcome).toBe('START_TIMEOUT');
  });

  test('after its peer was killed', async () => {
    const options = await pairOptions({ heartbeatTimeoutMs: 1000 });
    const [leader, follower] = [spawnParty('wait', options.leader), spawnParty('wait', options.follower)];
    await Promise.all([leader, follower].map(({ child }) => new Promise((done) => child.stdout.once('data', done))));
    leader.child.kill('SIGKILL');
    expect(await follower.outcome).toBe('PEER_LOST');
  });
});

describe('a party that blocks its event loop', () => {
  async function stallFollower(stallMs, leaderTimeoutMs, followerTimeoutMs) {
    const options = await pairOptions();
    const { outcome } = spawnParty('stall', { ...options.follower, heartbeatTimeoutMs: followerTimeoutMs });
    const leader = await connectParty({ ...options.leader, heartbeatTimeoutMs: leaderTimeoutMs });
    await leader.start();
    await leader.send('stallMs', { dtype: 'int32', shape: [], data: Int32Array.of(stallMs) });
    await leader.send('x', patterned(1));
    return { leader, outcome };
  }

  test('does not blame its peer for that', async () => {
    const { leader, outcome } = await stallFollower(1500, 30_000, 1000);
    await leader.receive('x');
    expect(await outcome).toBe('closed');
  });

  test("is lost once that outlasts the peer's timeout", async () => {
    const { leader } = await stallFollower(20_000, 600, 600);
    await vi.waitFor(() => expect(leader.state().state).toBe('ERROR'), 10_000);
    await expect(leader.receive('x')).rejects.toThrow(/Lost the follower.*600 ms.*--heartbeat-timeout/);
  });
});
