import { expect, test } from 'vitest';
import { option, termsOf } from '../../src/options/option.js';
import { onOff, oneOf } from '../../src/options/values.js';
import { SCORING_DETAILS, shakeHands } from '../../src/protocol/handshake.js';
import { exchangePair } from '../support/exchange-pair.js';

function shake(leader, follower) {
  const links = exchangePair();
  const one = (role, own) =>
    shakeHands(links[role], { role, command: 'predict', layout: 'file', workers: 1, ...own }, SCORING_DETAILS, {
      pairing: role,
    }).catch((error) => error);
  return Promise.all([one('leader', leader), one('follower', follower)]);
}

test('agrees on the features that both parties have', async () => {
  expect(await shake({ features: ['a', 'b'] }, { features: ['c', 'b'] })).toEqual([
    { version: 1, features: ['b'], peer: { pairing: 'follower' } },
    { version: 1, features: ['b'], peer: { pairing: 'leader' } },
  ]);
  for (const { features } of await shake({ features: ['a'] }, {})) expect(features).toEqual([]);
});

test('ends both parties, naming a term that only one has', async () => {
  const table = {
    shape: option(oneOf('name', ['round', 'square']), '', { setBy: 'both', default: 'round' }),
    isQuick: option(onOff, '', { setBy: 'both' }),
  };
  expect(termsOf(table, { shape: 'round', isQuick: false })).toEqual([]);
  for (const error of await shake({ terms: termsOf(table, { shape: 'square', isQuick: true }) }, {})) {
    expect(error).toMatchObject({ code: 'MISMATCH' });
    expect(error.message).toContain('the leader has predict --is-quick --shape square, and the follower has predict.');
  }
});
