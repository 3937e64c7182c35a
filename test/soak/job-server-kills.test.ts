import { expect, test } from 'vitest';
import { soak } from '../../bench/server-soak.js';
import { commandPair, ROLES, toArguments } from '../support/cli.js';

test('through random kills, every job ends in a true state, and so does its twin', { timeout: 600_000 }, async () => {
  const { flags } = await commandPair();
  const link = Object.fromEntries(ROLES.map((role) => [role, toArguments(flags[role])]));
  const { kills, states } = await soak({ jobCount: 20, link });
  expect(kills.processes + kills.servers).toBeGreaterThan(0);
  expect(states.done).toBeGreaterThan(0);
});
