// The run whose losses PyTorch has computed, for the tests of each engine.
import path from 'node:path';
import { expect } from 'vitest';
import { metricsOf, readJson } from '../support/cli.js';
import { fixture, scratch } from '../support/scratch.js';

const { epochs, batchSize, runs } = readJson(fixture('parity', 'expected.json'));

/** Each party's flags but for the link's, and a check to make once both have ended. */
export function parityRun(optimizer = 'adam') {
  const dir = scratch();
  const own = (role) => ({
    data: fixture('parity', `${role}.csv`),
    model: fixture('parity', `${role}.onnx`),
    preprocess: 'none',
    out: path.join(dir, role),
  });
  const plan = { epochs, batchSize, noShuffle: true, validFraction: 0, optimizer, lr: runs[optimizer].optimizer.lr };
  return {
    leader: { ...own('leader'), ...plan },
    follower: own('follower'),
    expectLosses() {
      const losses = metricsOf(own('leader').out).map(({ loss }) => loss);
      expect(losses).toEqual(runs[optimizer].losses.map((loss) => expect.closeTo(loss, 4)));
    },
  };
}
