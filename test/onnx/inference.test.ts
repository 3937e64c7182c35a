import { expect, onTestFinished, test } from 'vitest';
import { loadForInference } from '../../src/onnx/inference-model.js';
import { floats, longs, modelPath, noise } from './support.js';

async function open(description) {
  const model = await loadForInference(modelPath(description), {});
  onTestFinished(() => model.close());
  return model;
}

test('a graph without weights runs, with several outputs that are not float32', async () => {
  const model = await open({
    inputs: { x: { dtype: 'float64', shape: ['n', 2] }, cuts: { dtype: 'float64', shape: ['n', 2] } },
    outputs: { isBelow: { dtype: 'bool', shape: ['n', 2] }, last: { dtype: 'uint8', shape: ['n', 'open'] } },
    weights: { column: longs([1]) },
    nodes: [
      ['Less', ['x', 'cuts'], 'isBelow'],
      ['Cast', ['isBelow'], 'bits', { to: 2 }],
      ['Gather', ['bits', 'column'], 'last', { axis: 1 }],
    ],
  });
  const doubles = (...values) => ({ dtype: 'float64', shape: [1, 2], data: Float64Array.from(values) });
  const { isBelow, last } = await model.infer({ x: doubles(1, 1), cuts: doubles(1, 1 + 1e-12) });
  expect([[...isBelow.data], [...last.data], model.outputs[1].shape]).toEqual([[0, 1], [1], [null, 1]]);
});

test('an index outside its table is refused, and so is a call after close', async () => {
  const model = await open({
    inputs: { ids: { dtype: 'int64', shape: ['n', 1] } },
    outputs: { y: ['n', 1, 2] },
    weights: { table: noise([5, 2]) },
    nodes: [['Gather', ['table', 'ids'], 'y']],
  });
  await expect(model.infer({ ids: longs([-1], [1, 1]) })).rejects.toThrow('its embedding table takes 0 to 4');
  await model.close();
  await expect(model.infer({ ids: longs([1], [1, 1]) })).rejects.toMatchObject({ code: 'CLOSED' });
});

test.each([
  [
    'zero padding before a MaxPool',
    { pads: longs([0, 0, 1, 0, 0, 1]) },
    [
      ['Pad', ['x', 'pads'], 'padded'],
      ['MaxPool', ['padded'], 'y', { kernel_shape: [2] }],
    ],
    [0, -1, 0],
  ],
  [
    'a transposed matrix times a vector',
    { rows: longs([2, 2]), w: floats([2], [1, 0]) },
    [
      ['Expand', ['x', 'rows'], 'matrix'],
      ['Transpose', ['matrix'], 't', { perm: [0, 2, 1] }],
      ['MatMul', ['t', 'w'], 'y'],
    ],
    [-1, -3],
  ],
  [
    'a normalization whose epsilon is a weight',
    { two: floats([], [2]), epsilon: floats([1], [3]), scale: floats([2], [1, 1]) },
    [
      ['ReduceMean', ['x'], 'mean', { axes: [-1] }],
      ['Sub', ['x', 'mean'], 'centered'],
      ['Pow', ['centered', 'two'], 'squares'],
      ['ReduceMean', ['squares'], 'variance', { axes: [-1] }],
      ['Add', ['variance', 'epsilon'], 'padded'],
      ['Sqrt', ['padded'], 'deviation'],
      ['Div', ['centered', 'deviation'], 'normalized'],
      ['Mul', ['normalized', 'scale'], 'y'],
    ],
    [0.5, -0.5],
  ],
])("the runtime's rewrites do not change %s", async (_, weights, nodes, expected) => {
  const model = await open({ inputs: { x: ['n', 1, 2] }, outputs: { y: undefined }, weights, nodes, opset: 17 });
  expect([...(await model.infer({ x: floats([1, 1, 2], [-1, -3]) })).y.data]).toEqual(expected);
});
