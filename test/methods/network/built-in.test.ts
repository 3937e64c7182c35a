import { expect, test } from 'vitest';
import { packagePath } from '../../../src/core/package-path.js';
import { computeLoss } from '../../../src/metrics/loss.js';
import { readModel } from '../../../src/onnx/analysis/model-file.js';
import { buildNetwork } from '../../../src/methods/network/built-in.js';
import { load, longs, noise } from '../../onnx/support.js';

const numbers = { name: 'numbers', dtype: 'float32', shape: [null, 3] };
const categories = { name: 'categories', dtype: 'int64', shape: [null, 2], tableRows: [50, 7] };
const activation = { name: 'activation', dtype: 'float32', shape: [null, 2, 4] };
const request = {
  inputs: [numbers, categories],
  received: [activation],
  output: { name: 'logits', width: 1 },
  seed: Uint8Array.of(1),
};

test('the network has the tensors asked for, and follows from its seed', () => {
  const file = buildNetwork(request);
  expect(file.inputs).toEqual([numbers, categories, activation]);
  expect(file.outputs).toEqual([{ name: 'logits', dtype: 'float32', shape: [null, 1] }]);
  expect(buildNetwork(request).digest).toBe(file.digest);
  expect(buildNetwork({ ...request, seed: Uint8Array.of(2) }).digest).not.toBe(file.digest);
});

test.each([
  ['categories', request, ({ categories }, row) => categories.data[2 * row] % 2n === 0n],
  ['the activation alone', { ...request, inputs: [] }, ({ activation }, row) => activation.data[8 * row] > 0],
])('it learns from %s', async (_, given, labelOf) => {
  const model = await load(buildNetwork(given), { lr: 0.02, peerInputs: ['activation'] });
  let last;
  for (let step = 0; step < 150; step++) {
    const ids = Array.from({ length: 128 }, (_, at) => (at % 2 ? at % 7 : (at / 2 + step) % 50));
    const all = { numbers: noise([64, 3], step), categories: longs(ids, [64, 2]), activation: noise([64, 2, 4], step) };
    const pass = await model.forward(Object.fromEntries(model.inputs.map(({ name }) => [name, all[name]])));
    last = computeLoss(
      'bce',
      pass.outputs.logits,
      Float32Array.from({ length: 64 }, (_, row) => labelOf(all, row)),
    );
    await model.backward(pass, { logits: last.gradient });
    await model.step(pass);
  }
  expect(last.loss).toBeLessThan(0.1);
});

test('what it cannot take is refused', () => {
  expect(() => buildNetwork({ ...request, inputs: [], received: [] })).toThrow('nothing to learn from');
  expect(() => buildNetwork({ ...request, received: [{ ...activation, shape: [null, null] }] })).toThrow('--model');
  expect(() => buildNetwork({ ...request, received: [numbers] })).toThrow('already has a tensor "numbers"');
});

test("the example's models fit together, and load without a warning", async () => {
  const [follower, leader] = await Promise.all(
    ['follower', 'leader'].map((role) => readModel(packagePath(`models/${role}.onnx`))),
  );
  const shapes = (specs) => Object.fromEntries(specs.map(({ name, shape }) => [name, shape]));
  expect([shapes(follower.inputs), shapes(follower.outputs)]).toEqual([
    { features: [null, 26] },
    { activation: [null, 16] },
  ]);
  expect(shapes(leader.inputs)).toEqual({ features: [null, 4], activation: [null, 16] });
  expect(shapes(leader.outputs)).toEqual({ logits: [null, 1] });
  for (const file of [follower, leader]) await load(file, { logger: { warn: expect.fail } });
});

test.each([[[50, 0]], [[0, -1]]])(
  "the categories %j would read another column's rows, and are refused",
  async (ids) => {
    const model = await load(buildNetwork({ ...request, inputs: [categories], received: [] }));
    await expect(model.infer({ categories: longs(ids, [1, 2]) })).rejects.toThrow(
      /Column . of the input "categories" holds/,
    );
  },
);
