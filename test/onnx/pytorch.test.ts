// Small modules with PyTorch's own results, which test/fixtures/pytorch/generate.py wrote.
import fs from 'node:fs';
import { expect, test } from 'vitest';
import { toModelFile } from '../../src/onnx/analysis/model-file.js';
import { computeGradients } from '../../src/onnx/compute-gradients.js';
import { decodeModel } from '../../src/onnx/format/messages.js';
import { floatsOf } from '../../src/onnx/format/tensors.js';
import { inspectModel } from '../../src/onnx/inspect.js';
import { fixture, scratchFile } from '../support/scratch.js';
import { fromJson, largestGap, load, makeModel, noise, plainSession, readJson, trainStep } from './support.js';

const pathOf = (file) => fixture('pytorch', file);
const expectedFor = (file) => readJson(pathOf(`${file.split('-')[0]}.json`));
const files = fs.readdirSync(fixture('pytorch')).filter((file) => file.endsWith('.onnx') && !file.startsWith('gate'));

function expectClose(actual, expected, about) {
  expect(largestGap(actual, expected), about).toBeLessThanOrEqual(1e-5 * Math.max(...expected.map(Math.abs)));
}

test.each(files)("%s has PyTorch's outputs and gradients, and trains without a warning", async (file) => {
  const { inputs: given, outputGrads, ...expected } = expectedFor(file);
  const inputs = fromJson(given);
  const actual = await computeGradients(pathOf(file), inputs, fromJson(outputGrads));
  // The optimizer renames and reorders a recurrent layer's weights.
  const isReordered = /^(lstm|gru).*optimized/.test(file);
  const valuesOf = (tensors) =>
    Object.keys(tensors)
      .sort()
      .flatMap((name) => [...tensors[name].data]);
  for (const [group, tensors] of Object.entries(expected)) {
    const lists = [actual[group], tensors].map(valuesOf);
    if (isReordered && group === 'paramGrads') for (const list of lists) list.sort((a, b) => a - b);
    if (lists.flat().length > 0) expectClose(...lists, group);
  }

  const warnings = [];
  const model = await load(pathOf(file), { logger: { warn: (text) => warnings.push(text) } });
  expectClose((await model.infer(inputs)).y.data, expected.outputs.y.data, 'inference');
  await trainStep(model, inputs);
  expect(warnings).toEqual([]);
  // In a plain runtime, logsigmoid is the Log of a Sigmoid that has rounded to zero.
  if (file.startsWith('logsigmoid')) return;
  // The runtime's optimizer breaks the dynamo exporter's EmbeddingBag, even in the file as exported.
  const saved = await (await plainSession(model.toBytes(), { graphOptimizationLevel: 'disabled' }))(inputs);
  expectClose((await model.infer(inputs)).y.data, [...saved.y.data], 'saved');
});

test.each(['bag_mean-torchscript', 'bag_padding-dynamo'])('the table of %s is updated by row', async (name) => {
  expect(await inspectModel(pathOf(`${name}.onnx`))).toMatch(/categories by column: 7, 7, 7, 7[^]*updated by row/);
});

test('a parameter that the exporter folded is named', async () => {
  expect(await inspectModel(pathOf('gate-optimized.onnx'))).toMatch(/^Warning: .*folded.*"gate".*optimize=False/m);
});

test("a plain GroupNorm's ones and zeros withstand weight decay, also once the model has been saved", async () => {
  const file = 'plain_groupnorm-optimized.onnx';
  const constantsIn = (bytes) =>
    decodeModel(bytes)
      .graph.initializers.filter(({ name }) => name.startsWith('val_'))
      .map((tensor) => [...floatsOf(tensor)]);
  let bytes = fs.readFileSync(pathOf(file));
  const before = constantsIn(bytes);
  for (let round = 0; round < 2; round++) {
    const model = await load(scratchFile(bytes), { weightDecay: 0.1 });
    await trainStep(model, fromJson(expectedFor(file).inputs));
    bytes = model.toBytes();
    expect(constantsIn(bytes)).toEqual(before);
  }
});

test('a restored pass that lacks what the backward pass reads is run again', async () => {
  const file = 'untracked_batchnorm-dynamo.onnx';
  const inputs = fromJson(expectedFor(file).inputs);
  const model = await load(pathOf(file), { peerInputs: ['x'] });
  const pass = await model.forward(inputs);
  const saved = Object.entries(model.savePass(pass)).filter(([key]) => /^(?!value)|^value\/[xy]$/.test(key));
  const restored = model.restorePass(Object.fromEntries(saved));
  expect(await model.backward(restored, pass.outputs)).toEqual(await model.backward(pass, pass.outputs));
});

test('a state that was saved while a recurrent layer was taken for constants is restored', async () => {
  const description = makeModel({
    inputs: { x: ['n', 2, 2] },
    outputs: { y: undefined },
    weights: { val_1: noise([1, 2, 2], 1), val_2: noise([1, 2, 2], 2), 'head.weight': noise([2, 1]) },
    nodes: [
      ['RNN', ['x', 'val_1', 'val_2'], 'h', { hidden_size: 2 }],
      ['MatMul', ['h', 'head.weight'], 'y'],
    ],
  });
  const file = toModelFile('test.onnx', { ...description, producer: 'pytorch' });
  const [older, model] = [await load(file, { freeze: ['val_*'] }), await load(file)];
  const inputs = { x: noise([3, 2, 2]) };
  await trainStep(older, inputs);
  model.restore(older.state());
  expect(await model.infer(inputs)).toEqual(await older.infer(inputs));
});
