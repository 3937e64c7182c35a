import fs from 'node:fs';
import { expect, onTestFinished } from 'vitest';
import { Random } from '../../src/core/random.js';
import { elementCount } from '../../src/core/tensor.js';
import { toModelFile } from '../../src/onnx/analysis/model-file.js';
import { encodeModel } from '../../src/onnx/format/messages.js';
import { makeNode } from '../../src/onnx/format/nodes.js';
import { makeTensor, makeValueInfo } from '../../src/onnx/format/tensors.js';
import { loadRuntime } from '../../src/onnx/runtime/load-runtime.js';
import { TrainableModel } from '../../src/onnx/trainable-model.js';
import { scratchFile } from '../support/scratch.js';

export const floats = (shape, values) => ({ dtype: 'float32', shape, data: Float32Array.from(values) });
export const longs = (values, shape = [values.length]) => ({
  dtype: 'int64',
  shape,
  data: BigInt64Array.from(values, BigInt),
});
export const mapValues = (record, convert) =>
  Object.fromEntries(Object.entries(record).map(([key, value]) => [key, convert(value, key)]));
export const readJson = (path) => JSON.parse(fs.readFileSync(path, 'utf8'));
export const fromJson = (record) =>
  mapValues(record, ({ dtype, shape, data }) => (dtype === 'int64' ? longs(data, shape) : floats(shape, data)));

export function noise(shape, seed = 0, scale = 1) {
  const random = new Random(seed, ...shape);
  return floats(
    shape,
    Array.from({ length: elementCount(shape) }, () => (2 * random.next() - 1) * scale),
  );
}

export function largestGap(actual, expected) {
  expect(actual.length).toBe(expected.length);
  return Array.from(actual).reduce((gap, value, at) => Math.max(gap, Math.abs(value - expected[at])), 0);
}

/** `inputs` and `outputs` give shapes, or `{ dtype, shape }`; a node is `[operator, inputs, outputs, attributes]`. */
export function makeModel({ inputs, outputs, weights = {}, nodes, opset = 20 }) {
  const declare = (record) =>
    Object.entries(record).map(([name, spec]) => makeValueInfo(name, spec?.dtype ?? 'float32', spec?.shape ?? spec));
  const graph = {
    name: 'test',
    nodes: nodes.map(([operator, reads, makes, attributes]) => ({
      ...makeNode(operator, reads, [makes].flat(), attributes),
      name: `the ${operator} for ${makes}`,
    })),
    initializers: Object.entries(weights).map(([name, { shape, data }]) => makeTensor(name, shape, data)),
    inputs: declare(inputs),
    outputs: declare(outputs),
  };
  return { irVersion: 10, opsets: [{ version: opset }], graph };
}

export const modelFile = (description) => toModelFile('test.onnx', makeModel(description));
export const modelPath = (description) => scratchFile(encodeModel(makeModel(description)), 'model.onnx');

export async function load(source, options) {
  const model = await TrainableModel.load(source, options);
  onTestFinished(() => model.close());
  expect(model.runtime).toBe('native');
  return model;
}

/** ONNX Runtime on the bytes as they are. */
export async function plainSession(bytes, options) {
  const { ort } = loadRuntime();
  const session = await ort.InferenceSession.create(bytes, { intraOpNumThreads: 1, logSeverityLevel: 4, ...options });
  onTestFinished(() => session.release());
  return async (inputs) => {
    const outputs = await session.run(
      mapValues(inputs, ({ dtype, data, shape }) => new ort.Tensor(dtype, data, shape)),
    );
    return mapValues(outputs, ({ type, dims, data }) => ({ dtype: type, shape: dims, data }));
  };
}

/** One step towards outputs of zero. */
export async function trainStep(model, inputs, reduce) {
  const pass = await model.forward(inputs);
  await model.backward(pass, pass.outputs);
  await model.step(pass, reduce);
  return pass.outputs;
}

/** A model that adds to its input the result of a Loop of 2^60 turns. With `byData`, zeros make it no turns at all. */
export function endlessModel({ byData = false } = {}) {
  const scalar = (dtype) => ({ dtype, shape: [] });
  const { graph: body } = makeModel({
    inputs: { turn: scalar('int64'), going: scalar('bool'), value: [] },
    outputs: { stillGoing: scalar('bool'), next: [] },
    nodes: [
      ['Identity', ['going'], 'stillGoing'],
      ['Neg', ['value'], 'next'],
    ],
  });
  return modelPath({
    inputs: { x: ['n', 1] },
    outputs: { y: ['n', 1] },
    weights: { turns: longs([2 ** 60], []), start: floats([], [0]) },
    nodes: [
      ['ReduceMax', ['x'], 'largest', { keepdims: 0 }],
      [byData ? 'Greater' : 'Equal', ['largest', 'start'], 'isGoing'],
      ['Loop', ['turns', 'isGoing', 'start'], 'last', { body }],
      ['Add', ['x', 'last'], 'y'],
    ],
  });
}
