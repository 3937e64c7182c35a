import fs from 'node:fs';
import { describe, expect, test } from 'vitest';
import { computeGradients } from '../../src/onnx/compute-gradients.js';
import { computeLoss } from '../../src/metrics/loss.js';
import { fixture } from '../support/scratch.js';
import { floats, fromJson, largestGap, load, plainSession, readJson, trainStep } from './support.js';

describe.each(fs.readdirSync(fixture('gradients')))('%s', (name) => {
  const path = fixture('gradients', name, 'model.onnx');
  const expected = readJson(fixture('gradients', name, 'expected.json'));
  const inputs = fromJson(expected.inputs);

  test("has PyTorch's gradients", async () => {
    const actual = await computeGradients(path, inputs, fromJson(expected.outputGrads));
    for (const group of ['outputs', 'inputGrads', 'paramGrads']) {
      expect(Object.keys(actual[group]).sort()).toEqual(Object.keys(expected[group]).sort());
      const scale = Math.max(...Object.values(expected[group]).flatMap(({ data }) => data.map(Math.abs)));
      for (const [key, { shape, data }] of Object.entries(expected[group])) {
        expect(actual[group][key].shape, key).toEqual(shape);
        expect(largestGap(actual[group][key].data, data), key).toBeLessThanOrEqual(1e-5 * scale);
      }
    }
  });

  // One file is in training mode, where BatchNorm gives other outputs than in inference.
  if (!name.includes('_train'))
    test("infers PyTorch's outputs", async () => {
      const outputs = await (await load(path)).infer(inputs);
      for (const [key, { data }] of Object.entries(expected.outputs))
        expect(largestGap(outputs[key].data, data)).toBeLessThan(1e-5);
    });

  test('trains without a warning, and is saved as validation ran it', async () => {
    const warnings = [];
    const model = await load(path, { logger: { warn: (text) => warnings.push(text) } });
    const before = await model.infer(inputs);
    await trainStep(model, inputs);
    const after = await model.infer(inputs);
    const saved = await (await plainSession(model.toBytes()))(inputs);
    expect(after).not.toEqual(before);
    for (const key of Object.keys(after)) expect(largestGap(saved[key].data, after[key].data)).toBeLessThan(1e-5);
    expect(warnings).toEqual([]);
  });
});

test.each(['sgd', 'adam'])("two halves follow PyTorch's whole model, with %s", async (optimizer) => {
  const { batchSize, epochs, runs } = readJson(fixture('parity', 'expected.json'));
  const { losses, finalLogits, optimizer: settings } = runs[optimizer];
  const [followerRows, leaderRows] = ['follower', 'leader'].map((role) =>
    fs
      .readFileSync(fixture('parity', `${role}.csv`), 'utf8')
      .trim()
      .split('\n')
      .slice(1)
      .map((line) => line.split(',').slice(1).map(Number)),
  );
  const matrix = (rows, from) =>
    floats(
      [rows.length, rows[0].length - from],
      rows.flatMap((row) => row.slice(from)),
    );
  const follower = await load(fixture('parity', 'follower.onnx'), { optimizer, lr: settings.lr });
  const cut = follower.outputs[0].name;
  const leader = await load(fixture('parity', 'leader.onnx'), { optimizer, lr: settings.lr, peerInputs: [cut] });
  const followerInput = follower.inputs[0].name;
  const leaderInput = leader.inputs.find(({ name }) => name !== cut).name;
  const logits = leader.outputs[0].name;

  const seen = [];
  for (let epoch = 0; epoch < epochs; epoch++) {
    for (let start = 0; start < leaderRows.length; start += batchSize) {
      const rows = leaderRows.slice(start, start + batchSize);
      const bottom = await follower.forward({
        [followerInput]: matrix(followerRows.slice(start, start + batchSize), 0),
      });
      const top = await leader.forward({ [leaderInput]: matrix(rows, 1), ...bottom.outputs });
      const { loss, gradient } = computeLoss(
        'bce',
        top.outputs[logits],
        Float32Array.from(rows, ([label]) => label),
      );
      await follower.backward(bottom, await leader.backward(top, { [logits]: gradient }));
      await Promise.all([leader.step(top), follower.step(bottom)]);
      seen.push(loss);
    }
  }
  expect(largestGap(seen, losses)).toBeLessThan(1e-6);
  const activations = await follower.infer({ [followerInput]: matrix(followerRows, 0) });
  const outputs = await leader.infer({ [leaderInput]: matrix(leaderRows, 1), ...activations });
  expect(largestGap(outputs[logits].data, finalLogits.data)).toBeLessThan(1e-4);
});
