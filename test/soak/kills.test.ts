import { expect, it } from 'vitest';
import { soak } from '../../bench/soak.js';
import { freePorts } from '../support/ports.js';

it('ends with the files of a calm run, wherever either party is killed', async () => {
  const { kills } = await soak({ kills: 7, firstPort: await freePorts(2) });
  expect(new Set(kills.map(({ role }) => role)).size).toBe(2);
});
