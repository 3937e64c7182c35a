import { test } from 'vitest';
import { expectSeedsToPass } from '../link/channel/simulation/seeds.js';

// SIMULATION_SEEDS=100000 runs more, and SIMULATION_FIRST_SEED=N with SIMULATION_SEEDS=1 repeats one.
const SEEDS = Number(process.env.SIMULATION_SEEDS ?? 2000);
const FIRST_SEED = Number(process.env.SIMULATION_FIRST_SEED ?? 0);

test('every seed delivers once and in order, within its bounds, and finishes', { timeout: 3_600_000 }, () =>
  expectSeedsToPass(FIRST_SEED, SEEDS),
);
