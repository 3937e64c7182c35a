import { expect, test } from 'vitest';
import { buildNetwork } from '../../src/methods/network/built-in.js';
import { analyzeGraph } from '../../src/onnx/analysis/analyzed-graph.js';
import { computeGradients } from '../../src/onnx/compute-gradients.js';
import { isPlainlySmall } from '../../src/onnx/execution/trial-limits.js';
import { loadForInference } from '../../src/onnx/inference-model.js';
import { inspectModel } from '../../src/onnx/inspect.js';
import { TrainableModel } from '../../src/onnx/trainable-model.js';
import { endlessModel, longs, modelFile, modelPath, noise } from './support.js';

const greedy = (weights, nodes, width = 1) => ({
  inputs: { x: ['n', width] },
  outputs: { y: ['n', 1] },
  weights,
  nodes: [...nodes, ['ReduceSum', ['huge'], 'sum'], ['Add', ['x', 'sum'], 'y']],
});
const filling = (width) => greedy({ size: longs([40_000, 40_000]) }, [['ConstantOfShape', ['size'], 'huge']], width);
const tooGreedy = { code: 'INVALID_MODEL', message: expect.stringMatching(/a trial run on zeros.* of memory/) };

test.each([
  ['inspect', () => inspectModel(modelPath(filling()))],
  ['inference', () => loadForInference(modelPath(filling()), {})],
  ['gradients, with an open width', () => computeGradients(modelPath(filling('width')), { x: noise([2, 1]) }, {})],
  ['a declared input', () => TrainableModel.load(modelFile(filling(2 ** 30)))],
])('a model that asks for gigabytes is refused: %s', async (_, use) => {
  await expect(use()).rejects.toMatchObject(tooGreedy);
});

test('the built-in network needs no child process, and a product of two long vectors does', () => {
  const isSmall = (file) =>
    isPlainlySmall(
      analyzeGraph(file, { gradientInputs: [] }),
      file.inputs.map((input) => ({ ...input, shape: input.shape.with(0, 2) })),
    );
  const inputs = [{ name: 'x', dtype: 'float32', shape: [null, 100] }];
  expect(
    isSmall(buildNetwork({ inputs, received: [], output: { name: 'y', width: 16 }, seed: new Uint8Array(32) })),
  ).toBe(true);
  const weights = { column: noise([40_000, 1]), row: noise([1, 40_000]) };
  for (const operator of ['Add', 'MatMul', 'Gemm']) {
    expect(isSmall(modelFile(greedy(weights, [[operator, ['column', 'row'], 'huge']])))).toBe(false);
  }
});

test('a signal stops a trial run that never ends', async () => {
  const signal = AbortSignal.timeout(300);
  await expect(loadForInference(endlessModel(), { signal })).rejects.toMatchObject({ name: 'TimeoutError' });
});
