import { expect, test } from 'vitest';
import { verifySameIds } from '../../src/matching/same-ids.js';
import { exchangePair } from '../support/exchange-pair.js';

const verify = (a, b, pair = exchangePair()) =>
  Promise.all([verifySameIds(pair.leader, a), verifySameIds(pair.follower, b)]);
const many = Array.from({ length: 40_000 }, (_, i) => String(i));

test.each([
  ['equal lists', ['a', 'b'], ['a', 'b'], true],
  ['empty lists', [], [], true],
  ['long equal lists', many, many, true],
  ['another order', ['a', 'b'], ['b', 'a'], false],
  ['another split of the same text', ['ab', 'c'], ['a', 'bc'], false],
  ['a list cut short', ['a', 'b'], ['a'], false],
  ['a difference in the last of many', many, many.with(-1, 'x'), false],
])('%s', async (_, a, b, same) => {
  expect(await verify(a, b)).toEqual([
    { same, peerCount: b.length },
    { same, peerCount: a.length },
  ]);
});

test('takes one iteration, and never sends the same bytes for the same list', async () => {
  const pairs = [exchangePair(), exchangePair()];
  for (const pair of pairs) await verify(['a'], ['a'], pair);
  expect(pairs[0].iterations.leader).toHaveLength(1);
  const secrets = pairs.flatMap(({ sent }) => sent.filter(({ name }) => name !== 'ids_count'));
  expect(new Set(secrets.map(({ tensor }) => String(tensor.data))).size).toBe(8);
});

test.each([
  ['zero', (data) => data.fill(0)],
  ['one', (data) => data.fill(0).fill(1, data.length - 1)],
  ['a number past the prime', (data) => data.fill(255)],
])('refuses %s as the blinded list', async (_, change) => {
  const pair = exchangePair((_from, name, tensor) => void (name === 'ids_blinded' && change(tensor.data)));
  await expect(verify(['a'], ['a'], pair)).rejects.toMatchObject({ code: 'PROTOCOL_VIOLATION' });
});

test('is not fooled by a peer that echoes it', async () => {
  const sent = new Map();
  const echo = {
    start: async () => {},
    send: async (name, tensor) => void sent.set(name, tensor),
    receive: async (name) => sent.get(name),
    commit: async () => {},
  };
  await expect(verifySameIds(echo, ['a'])).rejects.toMatchObject({ code: 'PROTOCOL_VIOLATION' });
});
