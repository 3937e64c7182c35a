import { expect, test } from 'vitest';
import { Channel } from '../../../src/link/connect.js';
import { connectPair, failureOf, patterned } from '../../support/pair.js';
import { faultProxy } from '../../support/proxy.js';

test.each(['fedbridge', 'fedlearner'])('messages come in order through a cut and a close (%s)', async (protocol) => {
  const proxy = faultProxy();
  const { leader, follower } = await connectPair({ protocol, proxy, maxBufferedBytes: 1000 }, Channel);
  expect([leader.state, leader.protocol]).toEqual(['READY', protocol]);
  const sent = Array.from({ length: 20 }, (_, seed) => ({ name: `m${seed % 2}`, tensor: patterned(500, seed) }));
  proxy.cutAfter(4000);
  const sending = Promise.all([...sent.map(({ name, tensor }) => leader.send(name, tensor)), leader.close()]);
  const received = [];
  for (let message; (message = await follower.receive());) received.push(message);
  expect(received).toEqual(sent);
  await Promise.all([sending, follower.close()]);
  expect([leader.state, follower.state]).toEqual(['DONE', 'DONE']);
});

test('both parties can close with their buffers full of unread messages', async () => {
  const { leader, follower } = await connectPair({ maxBufferedBytes: 1 }, Channel);
  const flood = (channel) => [...[1, 2, 3, 4].map(() => channel.send('m', patterned(10))), channel.close()];
  await Promise.all([...flood(leader), ...flood(follower)]);
  await expect(leader.receive()).rejects.toMatchObject({ code: 'CLOSED' });
});

test('a wait has a deadline, and the peer learns of it', async () => {
  const { leader, follower } = await connectPair({ leader: { receiveTimeoutMs: 100 } }, Channel);
  for (const { code, message } of await Promise.all([leader.receive(), follower.receive()].map(failureOf))) {
    expect(`${code} ${message}`).toMatch(/^RECEIVE_TIMEOUT.*for the follower to send a message/);
  }
  expect(leader.state).toBe('ERROR');
});

test("a wrong tensor is refused alone, and one over the peer's limit ends the channel", async () => {
  const { leader, follower } = await connectPair({ follower: { maxTensorBytes: 5 } }, Channel);
  await expect(leader.send('m', { ...patterned(2), shape: [3] })).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
  await leader.send('m', patterned(5));
  expect((await follower.receive()).tensor).toEqual(patterned(5));
  await expect(leader.send('m', patterned(6))).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
});
