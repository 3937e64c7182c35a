import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, test } from 'vitest';
import { TrainableModel, train } from '../../../src/index.js';
import { chooseSizes, sizingFeatures } from '../../../src/methods/network/sizing.js';
import { QUICK, abortedAt, aloneFailure, attempt, expectError, predictBoth, trainBoth } from '../../jobs/support.js';
import { fixture, scratch } from '../../support/scratch.js';
import { customers, resultOf, writeTables } from '../../support/tables.js';

const chosen = (blockSizes, leader = {}, follower = {}) =>
  chooseSizes(
    sizingFeatures(leader).filter((feature) => sizingFeatures(follower).includes(feature)),
    blockSizes.map((trainCount) => ({ trainCount })),
    leader.batchSize ?? 64,
  );

// Both parties work this out for themselves, so a change here needs new feature names.
test.each([
  [[19_999], {}, undefined],
  [[20_000], {}, { batchSize: 254, lr: 0.006, pipelineDepth: 1, patience: 10 }],
  [[40_000], {}, { batchSize: 507, lr: 0.0084, pipelineDepth: 12, codec: 'bf16', patience: 10 }],
  [[80_000], {}, { batchSize: 1013, lr: 0.01, pipelineDepth: 12, codec: 'bf16', patience: 5 }],
  [[800_000], {}, { batchSize: 4082, lr: 0.01, pipelineDepth: 12, codec: 'bf16', patience: 3 }],
  [[40_000, 0, 40_000], {}, { batchSize: 1024, lr: 0.01, pipelineDepth: 12, codec: 'bf16', patience: 5 }],
  [new Array(4000).fill(20), {}, { batchSize: 1024, lr: 0.003, pipelineDepth: 1, patience: 5 }],
  [[80_000], { batchSize: 64 }, { lr: 0.003, pipelineDepth: 1, patience: 5 }],
  [[80_000], { batchSize: 20_000 }, { lr: 0.01, pipelineDepth: 1, patience: 5 }],
  [[80_000], { lr: 0.001, pipelineDepth: 1 }, { batchSize: 1013, patience: 5 }],
  [[80_000], { codec: 'none' }, { batchSize: 1013, lr: 0.01, pipelineDepth: 12, patience: 5 }],
  [[80_000], { pipelineDepth: 4 }, undefined],
  [[80_000], { optimizer: 'sgd' }, undefined],
])('the sizes for blocks %#', (blockSizes, options, expected) => expect(chosen(blockSizes, options)).toEqual(expected));

test("nothing is chosen for a follower's own model, or with a peer that offers no choice", () => {
  expect(chosen([80_000], {}, { model: 'own.onnx' })).toBeUndefined();
  expect(chooseSizes([], [{ trainCount: 80_000 }], 64)).toBeUndefined();
});

test('a run with chosen sizes says so, learns, and resumes to the same bytes', async () => {
  const rows = customers({ count: 40_100 }).map((row, at) => ({ ...row, latest: at >= 40_000 }));
  const columns = { leader: { columns: ['id', 'label', 'tenure', 'region', 'latest'] } };
  const calm = writeTables(rows, columns);
  const own = { epochs: 1, validFraction: 0.02, checkpointEvery: 20, testColumn: 'latest' };
  const settings = { align: 'ordered', leader: own };
  const { leader, logs } = await trainBoth(calm, settings);
  for (const log of Object.values(logs))
    expect(log).toContain('--batch-size 510, --lr 0.0085, --pipeline-depth 12, --codec bf16,');
  expect(leader).toMatchObject({
    steps: 77,
    settings: { 'batch-size': 510, lr: 0.0085, 'pipeline-depth': 12, codec: 'bf16' },
  });
  expect(leader.valid.auc).toBeGreaterThan(0.99);

  // The test rows did not go through the codec.
  const metrics = path.join(scratch(), 'metrics.json');
  await predictBoth(calm, writeTables(rows.slice(40_000), columns), { leader: { metrics } });
  expect(JSON.parse(fs.readFileSync(metrics, 'utf8')).loss).toBeCloseTo(leader.test.loss, 6);

  const again = { leader: { ...calm.leader, out: scratch() }, follower: { ...calm.follower, out: scratch() } };
  await attempt(train, again, settings, abortedAt(55));
  const changed = await aloneFailure(train, 'leader', again, settings, { batchSize: 64 });
  expectError(changed, 'INVALID_ARGUMENT', /--batch-size \(510 then, 64 now\)/);
  expect((await trainBoth(again, settings)).logs.follower).toContain('Resuming from step 40');
  expect(resultOf(again)).toEqual(resultOf(calm));
});

describe('--hidden and --cut-width', () => {
  test('size the built-in network', async () => {
    const tables = writeTables();
    await trainBoth(tables, QUICK, { leader: { hidden: [7] }, follower: { hidden: [9, 5], cutWidth: 3 } });
    const pathOf = (role) => path.join(tables[role].out, 'model.onnx');
    const model = await TrainableModel.load(pathOf('follower'));
    await model.close();
    expect(model.outputs).toMatchObject([{ name: 'activation', shape: [null, 3] }]);
    expect(fs.readFileSync(pathOf('follower'), 'latin1')).toContain('hidden2.weight');
    expect(fs.statSync(pathOf('leader')).size).toBeLessThan(1000);
    expect((await predictBoth(tables, tables)).leader.scored).toBe(100);
  });

  test.each([
    ['leader', { cutWidth: 4 }, /--cut-width is for the follower/],
    ['follower', { hidden: [0] }, /--hidden must be a list of 1 to 8 whole numbers/],
    ['follower', { hidden: [8], model: fixture('parity', 'follower.onnx') }, /--hidden sizes the built-in network/],
  ])('are refused on the %s with %o', async (role, options, pattern) => {
    expectError(await aloneFailure(train, role, writeTables(), options), 'INVALID_ARGUMENT', pattern);
  });
});
