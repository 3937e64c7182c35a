import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test, vi } from 'vitest';
import { deferred } from '../../../src/core/deferred.js';
import { connectPair, failureOf, patterned } from '../../support/pair.js';
import { faultProxy } from '../../support/proxy.js';

const rejection = (code, cause) => ({ code, message: expect.stringMatching(cause) });

async function startedPair(options) {
  const pair = await connectPair(options);
  await Promise.all([pair.leader.start(), pair.follower.start()]);
  return pair;
}

test('a wrong call rejects, and leaves the bridge usable', async () => {
  const { leader, follower } = await connectPair();
  const refuses = (call, cause) => expect(call).rejects.toMatchObject(rejection('INVALID_ARGUMENT', cause));
  for (const call of [leader.send('x', patterned(1)), leader.receive('x'), leader.commit()])
    await refuses(call, /start\(\)/);
  await Promise.all([leader.start(), follower.start()]);
  await refuses(leader.start(), /still open/);
  await refuses(leader.send('x', { ...patterned(4), shape: [5] }), /needs 5 values, but holds 4/);
  await refuses(leader.send('x', { ...patterned(4), dtype: 'float32' }), /must be a Float32Array/);
  await refuses(leader.send('x', { ...patterned(4), dtype: 'toString' }), /unknown dtype/);
  await refuses(leader.send('x', { ...patterned(0), shape: [-1, 0] }), /none negative/);
  await refuses(leader.send('x', undefined), /unknown dtype/);
  for (const name of ['é'.repeat(513), '\ud800', 7]) await refuses(leader.send(name, patterned(1)), /A name must be/);
  await refuses(leader.sendAny('x', { typeUrl: 'example/T' }), /Uint8Array/);
  await refuses(leader.sendAny('x', { value: Uint8Array.of(1) }), /typeUrl/);
  await leader.send('x', patterned(4));
  await refuses(leader.send('x', patterned(4)), /sent already in iteration 0/);
  expect(await follower.receive('x')).toEqual(patterned(4));
  await refuses(follower.receive('x'), /received already in iteration 0/);
});

test('a receive rejects once the peer has committed or closed without sending', async () => {
  const { leader, follower } = await startedPair();
  const pending = failureOf(follower.receive('x'));
  await leader.commit();
  expect(await pending).toMatchObject(rejection('NOT_SENT', /leader committed iteration 0 without sending "x"/));
  await expect(follower.receive('y')).rejects.toMatchObject({ code: 'NOT_SENT' });
  await Promise.all([follower.commit(), follower.start()]);
  const [failure] = await Promise.all([failureOf(follower.receive('x')), leader.close()]);
  expect(failure).toMatchObject(rejection('NOT_SENT', /leader closed without sending "x"/));
});

test('pending receives outlive their commits, so that steps can overlap', async () => {
  const { leader, follower } = await connectPair();
  const pending = [];
  for (let i = 0; i < 3; i++) {
    await follower.start();
    pending.push(follower.receive('x'));
    await follower.commit();
  }
  for (let i = 0; i < 3; i++) await Promise.all([leader.start(), leader.send('x', patterned(5, i)), leader.commit()]);
  expect(await Promise.all(pending)).toEqual([0, 1, 2].map((i) => patterned(5, i)));
});

test('a commit frees the room of unread tensors, those still to come too', async () => {
  const { leader, follower } = await startedPair({ follower: { maxBufferedBytes: 100 } });
  for (const name of 'abc') await leader.send(name, patterned(1000));
  await vi.waitFor(() => expect(follower.state().bytesReceived).toBe(1000));
  await Promise.all([leader.commit(), leader.start(), leader.send('a', patterned(3))]);
  await Promise.all([follower.commit(), follower.start()]);
  expect(await follower.receive('a')).toEqual(patterned(3));
});

test('a send that finds no room ends at the receive timeout', async () => {
  const { leader } = await startedPair({ maxBufferedBytes: 1, leader: { receiveTimeoutMs: 200 } });
  const sends = Promise.all([...'abc'].map((name) => leader.send(name, patterned(10))));
  await expect(sends).rejects.toMatchObject(rejection('RECEIVE_TIMEOUT', /queue is full.*--receive-timeout/));
});

test('a close that the peer holds up by not reading ends at the receive timeout', async () => {
  const { leader } = await startedPair({ follower: { maxBufferedBytes: 1 }, leader: { receiveTimeoutMs: 200 } });
  for (const name of 'ab') await leader.send(name, patterned(10));
  await expect(leader.close()).rejects.toMatchObject(rejection('RECEIVE_TIMEOUT', /rest of the data and close/));
});

test('a long wait says whom it is for, once', async () => {
  const { leader, options } = await startedPair({ leader: { receiveTimeoutMs: 400 } });
  await expect(leader.receive('act')).rejects.toThrow(/waited 400 ms for the follower to send "act" in iteration 0/);
  expect(options.leader.logger.lines.filter((line) => line.includes('so far for the follower'))).toHaveLength(1);
});

test('a close rejects waiting and later calls, and may be repeated', async () => {
  const { leader } = await startedPair();
  const [failure] = await Promise.all([failureOf(leader.receive('x')), leader.close(), leader.close()]);
  expect(failure.code).toBe('CLOSED');
  await expect(leader.start()).rejects.toMatchObject({ code: 'CLOSED' });
});

test('an Any message travels beside tensors, and is not taken for one', async () => {
  const { leader, follower } = await startedPair();
  const messages = [
    { typeUrl: 'example/T', value: Uint8Array.of(1, 2) },
    { typeUrl: '', value: Uint8Array.of() },
  ];
  await Promise.all([leader.sendAny('a', messages[0]), leader.sendAny('b', messages[1])]);
  await Promise.all([leader.sendAny('c', messages[0]), leader.send('d', patterned(2))]);
  expect([await follower.receiveAny('a'), await follower.receiveAny('b')]).toEqual(messages);
  await expect(follower.receive('c')).rejects.toMatchObject(rejection('MISMATCH', /Use receiveAny/));
  await expect(follower.receiveAny('d')).rejects.toMatchObject(rejection('MISMATCH', /Use receive\./));
});

test('the follower queues the blocks that it has, through cuts, until the data ends', async () => {
  const proxy = faultProxy();
  const { leader, follower } = await connectPair({ proxy, follower: { acceptBlock: async (id) => id !== 'b' } });
  const verdicts = [];
  for (const id of ['a', 'b', 'c', '']) {
    proxy.cutAfter(1);
    verdicts.push(await leader.offerBlock(id));
  }
  await leader.close();
  expect(verdicts).toEqual([true, false, true, true]);
  expect([await follower.nextBlock(), await follower.nextBlock(), await follower.nextBlock()]).toEqual([
    'a',
    'c',
    undefined,
  ]);
});

test('a close while a block is being judged fails the offer, and not the link', async () => {
  const [asked, verdict] = [deferred(), deferred()];
  const acceptBlock = () => (asked.resolve(), verdict.promise);
  const { leader, follower } = await connectPair({ proxy: faultProxy({ rttMs: 60 }), follower: { acceptBlock } });
  const offer = failureOf(leader.offerBlock('a'));
  await asked.promise;
  await Promise.all([follower.close(), sleep(5).then(() => verdict.resolve(true))]);
  expect((await offer).code).toBe('NOT_SENT');
  await leader.close();
});

test('a judge of blocks that throws fails both parties, without its words', async () => {
  const acceptBlock = () => Promise.reject(new Error('/srv/blocks is gone'));
  const { leader } = await connectPair({ follower: { acceptBlock } });
  await expect(leader.offerBlock('a')).rejects.toThrow(/^The follower stopped: it hit an internal error\.$/);
});

test('the link and the bridge report their metrics', async () => {
  const names = new Set();
  const { leader, follower } = await startedPair({ stats: { record: (name) => names.add(name) } });
  await Promise.all([leader.send('x', patterned(1)), follower.receive('x'), follower.commit()]);
  const expected = ['status', 'round_trip', 'bytes_sent', 'bytes_received', 'queue_bytes'].map(
    (name) => `channel.${name}`,
  );
  expected.push('trainer.bridge.iterator_step', 'trainer.bridge.receive_timing');
  await vi.waitFor(() => expect([...names]).toEqual(expect.arrayContaining(expected)), 5000);
});
