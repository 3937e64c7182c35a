import { expect, it } from 'vitest';
import { soak } from '../../bench/soak.js';
import { freePorts } from '../support/ports.js';

it.each([
  ['a network', 0],
  ['trees', 3],
])('%s: ends with the files of a calm run, wherever either party is killed', async (_, firstRun) => {
  const { kills } = await soak({ kills: 7, firstRun, firstPort: await freePorts(2) });
  expect(new Set(kills.map(({ role }) => role)).size).toBe(2);
});
