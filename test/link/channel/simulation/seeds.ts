import { setImmediate } from 'node:timers/promises';
import { expect } from 'vitest';
import { simulate } from './simulate.js';

export async function simulateSeeds(firstSeed, count) {
  const totals = { reconnects: 0, resends: 0, duplicates: 0, restarts: 0 };
  for (let seed = firstSeed; seed < firstSeed + count; seed++) {
    const { lives } = await simulate(seed);
    for (const { driver, hello } of lives.values()) {
      for (const name of ['reconnects', 'resends', 'duplicates']) totals[name] += driver.state()[name];
      if (hello.expectedRunKey) totals.restarts++;
    }
    if (seed % 100 === 0) await setImmediate();
  }
  return totals;
}

export async function expectSeedsToPass(firstSeed, count) {
  const totals = await simulateSeeds(firstSeed, count);
  // Each kind of fault must really have happened.
  for (const total of Object.values(totals)) expect(total).toBeGreaterThanOrEqual(Math.floor(count / 50));
}
