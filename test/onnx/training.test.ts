import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, test } from 'vitest';
import { computeGradients } from '../../src/onnx/compute-gradients.js';
import { decodeModel } from '../../src/onnx/format/messages.js';
import { floatsOf } from '../../src/onnx/format/tensors.js';
import { TrainableModel } from '../../src/onnx/trainable-model.js';
import { fixture, scratch, scratchFile } from '../support/scratch.js';
import {
  floats,
  fromJson,
  largestGap,
  load,
  longs,
  mapValues,
  modelFile,
  noise,
  plainSession,
  readJson,
  trainStep,
} from './support.js';

const weightsOf = (model) =>
  Object.fromEntries(decodeModel(model.toBytes()).graph.initializers.map((tensor) => [tensor.name, floatsOf(tensor)]));
const copied = (tensors) => mapValues(tensors, (tensor) => ({ ...tensor, data: tensor.data.slice() }));

/** A table, BatchNorm, Dropout and a peer's input. At a width of 256, a step is large enough to be cut into four runs. */
function everything(width) {
  return modelFile({
    inputs: { ids: { dtype: 'int64', shape: ['n', 2] }, act: ['n', width] },
    outputs: { y: ['n', 3] },
    weights: {
      table: noise([10, 3]),
      w1: noise([6, width]),
      w2: noise([width, width], 0, 0.1),
      scale: noise([width], 1),
      bias: noise([width], 2),
      mean: noise([width], 3),
      variance: floats([width], Array(width).fill(1)),
      w3: noise([width, 3], 0, 0.1),
    },
    nodes: [
      ['Gather', ['table', 'ids'], 'vectors'],
      ['Flatten', ['vectors'], 'flat'],
      ['MatMul', ['flat', 'w1'], 'h1'],
      ['MatMul', ['h1', 'w2'], 'h2'],
      ['BatchNormalization', ['h2', 'scale', 'bias', 'mean', 'variance'], 'normal'],
      ['Dropout', ['normal'], 'dropped'],
      ['Mul', ['dropped', 'act'], 'onGradientPath'],
      ['MatMul', ['onGradientPath', 'w3'], 'y'],
    ],
  });
}

function batchFor(width, step, rows = 128) {
  const ids = Array.from({ length: 2 * rows }, (_, at) => (at * at + step) % 10);
  return { ids: longs(ids, [rows, 2]), act: noise([rows, width], step) };
}

describe('optimizers', () => {
  /** PyTorch's documented updates of one value. */
  function reference({ optimizer, lr, weightDecay = optimizer === 'adamw' ? 0.01 : 0 }, state, gradient, step) {
    if (optimizer === 'adamw') state.w *= 1 - lr * weightDecay;
    else gradient += weightDecay * state.w;
    if (optimizer === 'sgd') state.w -= lr * gradient;
    else if (optimizer === 'adagrad') state.w -= (lr * gradient) / (Math.sqrt((state.v += gradient ** 2)) + 1e-10);
    else {
      state.m = 0.9 * state.m + 0.1 * gradient;
      state.v = 0.999 * state.v + 0.001 * gradient ** 2;
      state.w -= (lr * state.m) / (1 - 0.9 ** step) / (Math.sqrt(state.v / (1 - 0.999 ** step)) + 1e-8);
    }
  }

  const cases = ['sgd', 'adam', 'adamw', 'adagrad'].flatMap((optimizer) => [
    { optimizer, lr: 0.05 },
    { optimizer, lr: 0.05, weightDecay: 0.2, clipNorm: 3 },
  ]);

  test.each(cases)('%j updates dense weights, and only the rows of a table that were used', async (options) => {
    const [tableRows, width, rows] = [3000, 7, 900]; // More values than the scratch area holds.
    const weights = { table: noise([tableRows, width]), bias: noise([width]) };
    const file = modelFile({
      inputs: { ids: { dtype: 'int64', shape: ['n'] } },
      outputs: { y: ['n', width] },
      weights,
      nodes: [
        ['Gather', ['table', 'ids'], 'vectors'],
        ['Add', ['vectors', 'bias'], 'y'],
      ],
    });
    const model = await load(file, options);
    const states = [...weights.table.data, ...weights.bias.data].map((w) => ({ w, m: 0, v: 0 }));
    for (let step = 1; step <= 5; step++) {
      const ids = Array.from({ length: rows }, (_, row) => (row * row * step + row) % tableRows);
      const dy = noise([rows, width], step);
      const pass = await model.forward({ ids: longs(ids) });
      await model.backward(pass, { y: dy });
      await model.step(pass);

      const gradients = new Map();
      dy.data.forEach((value, at) => {
        for (const row of [ids[Math.floor(at / width)], tableRows]) {
          const place = row * width + (at % width);
          gradients.set(place, (gradients.get(place) ?? 0) + value);
        }
      });
      const scale = Math.min(1, (options.clipNorm ?? Infinity) / Math.hypot(...gradients.values()));
      for (const [place, gradient] of gradients) reference(options, states[place], scale * gradient, step);
    }
    const { table, bias } = weightsOf(model);
    expect(
      largestGap(
        [...table, ...bias],
        states.map(({ w }) => w),
      ),
    ).toBeLessThan(2e-5);
  });
});

describe.each([8, 256])('passes in flight, at width %i', (width) => {
  const options = { peerInputs: ['act'], seed: 7 };

  /** Steps `from` up to `to`, three batches deep. `flying` holds the passes whose steps are still to come. */
  async function pipeline(model, flying, from, to) {
    const sent = [];
    for (let step = from; step < to; step++) {
      const { ids, act } = batchFor(width, step, step === 4 ? 100 : 128);
      flying.push(await model.forward({ ids, act: new Promise((resolve) => setImmediate(resolve, act)) }));
      if (flying.length < 3) continue;
      const pass = flying.shift();
      sent.push((await model.backward(pass, pass.outputs)).act.data);
      await model.step(pass);
    }
    return sent;
  }

  test('a late gradient comes from the weights that produced it', async () => {
    const [late, prompt] = [await load(everything(width), options), await load(everything(width), options)];
    const gradientsOf = async (model, pass) => {
      const seen = await model.backward(pass, pass.outputs);
      await model.step(pass, ({ dense, sparse }) => void Object.assign(seen, { dense: dense.slice(), sparse }));
      return seen;
    };
    const [waiting, same] = [await late.forward(batchFor(width, 0)), await prompt.forward(batchFor(width, 0))];
    for (const step of [1, 2]) await trainStep(late, batchFor(width, step));
    expect(await gradientsOf(late, waiting)).toEqual(await gradientsOf(prompt, same));
  });

  test('a restored model goes on bit for bit', async () => {
    const [steady, restored] = [await load(everything(width), options), await load(everything(width), options)];
    const flying = [];
    await pipeline(steady, flying, 0, 5);
    const [state, passes] = [copied(steady.state()), flying.map((pass) => copied(steady.savePass(pass)))];
    const sent = await pipeline(steady, flying, 5, 9);

    const dropped = await restored.forward(batchFor(width, 99));
    restored.restore(state);
    await expect(restored.backward(dropped, {})).rejects.toThrow('has ended');
    const resent = await pipeline(
      restored,
      passes.map((pass) => restored.restorePass(pass)),
      5,
      9,
    );
    expect(resent.map((data, at) => largestGap(data, sent[at]))).toEqual([0, 0, 0, 0]);
    expect(Buffer.compare(restored.toBytes(), steady.toBytes())).toBe(0);
  });
});

test('cutting a step into four runs leaves its gradients as they were', async () => {
  const [cut, whole] = [await load(everything(256), { peerInputs: ['act'] }), await load(everything(256))];
  const seen = [];
  for (const model of [cut, whole])
    await trainStep(model, batchFor(256, 0), ({ dense }) => void seen.push(dense.slice()));
  expect(largestGap(seen[0], seen[1])).toBeLessThan(1e-4);
  expect(
    largestGap(
      seen[0],
      seen[0].map(() => 0),
    ),
  ).toBeGreaterThan(1);
});

test("a step frees none of the caller's arrays", async () => {
  const model = await load(everything(256), { peerInputs: ['act'] });
  const inputs = batchFor(256, 0, 1024);
  const pass = await model.forward(inputs);
  const outputGrads = copied(pass.outputs);
  const held = [inputs, pass.outputs, outputGrads, await model.backward(pass, outputGrads)];
  const before = held.map(copied);
  await model.step(pass);
  const lengths = (list) => list.map((tensors) => mapValues(tensors, ({ data }) => data.length));
  expect(lengths(held)).toEqual(lengths(before));
});

test('where an input lies in memory does not change the bits', async () => {
  const model = await load(
    modelFile({ inputs: { x: ['n', 999] }, outputs: { y: [1, 1] }, nodes: [['ReduceSum', ['x'], 'y']] }),
  );
  const x = noise([3, 999]);
  const expected = await model.infer({ x });
  for (const offset of [1, 2, 3]) {
    const data = new Float32Array(x.data.length + offset).subarray(offset);
    data.set(x.data);
    expect(await model.infer({ x: { ...x, data } })).toEqual(expected);
  }
});

test('reduce decides what is applied, also on a worker that had no rows', async () => {
  const [busy, idle] = [await load(everything(8)), await load(everything(8))];
  let shared;
  await trainStep(busy, batchFor(8, 0), (gradients) => void (shared = structuredClone(gradients)));
  await idle.stepWithoutRows(async ({ dense, sparse, statistics }) => {
    expect([dense.some(Boolean), sparse[0].rows.length, sparse[0].width]).toEqual([false, 0, 3]);
    dense.set(shared.dense);
    statistics.set(shared.statistics);
    const { rows, values, width } = shared.sparse[0];
    sparse[0] = {
      rows: Int32Array.of(...rows, ...rows),
      values: Float32Array.of(...values, ...values).map((v) => v / 2),
      width,
    };
  });
  expect(idle.toBytes()).toEqual(busy.toBytes());
  const stray = ({ sparse }) => void (sparse[0] = { rows: Int32Array.of(10), values: new Float32Array(3), width: 3 });
  await expect(idle.stepWithoutRows(stray)).rejects.toThrow('does not fit that table');
});

test('the best weights can be kept and put back', async () => {
  const model = await load(everything(8));
  await trainStep(model, batchFor(8, 0));
  const [best, bytes] = [model.weights(), model.toBytes()];
  await trainStep(model, batchFor(8, 1));
  expect(model.toBytes()).not.toEqual(bytes);
  model.setWeights(best);
  expect(model.toBytes()).toEqual(bytes);
  const other = await load(everything(12));
  expect(() => other.setWeights(best)).toThrow('does not fit this model');
});

describe('training mode', () => {
  test("BatchNorm keeps PyTorch's running statistics, unless they are frozen or the batch is one row", async () => {
    const folder = fixture('gradients', 'mlp_batchnorm_train-ts');
    const expected = readJson(path.join(folder, 'expected.json'));
    const model = await load(path.join(folder, 'model.onnx'));
    const { y } = await trainStep(model, fromJson(expected.inputs));
    expect(largestGap(y.data, expected.outputs.y.data)).toBeLessThan(1e-5);
    await trainStep(model, { x: noise([1, 8]) });
    // The first channels of 0.9 * running + 0.1 * batch, with the unbiased variance; computed with NumPy.
    const { '1.running_mean': mean, '1.running_var': variance } = weightsOf(model);
    expect(largestGap(mean.slice(0, 4), [-0.01851304, -0.03150713, 0.06166666, 0.28915626])).toBeLessThan(1e-6);
    expect(largestGap(variance.slice(0, 4), [1.20312796, 1.26264502, 0.72360222, 0.72793271])).toBeLessThan(1e-6);

    const frozen = await load(path.join(folder, 'model.onnx'), { freeze: ['1.*'] });
    const before = weightsOf(frozen);
    await trainStep(frozen, fromJson(expected.inputs));
    const changed = Object.keys(before).filter((name) => largestGap(weightsOf(frozen)[name], before[name]) > 0);
    expect(changed).toEqual(['0.weight', '0.bias', '3.weight', '3.bias']);
  });

  test('Dropout follows the seed, differs from step to step, and is off in inference', async () => {
    const file = modelFile({
      inputs: { x: ['n', 100] },
      outputs: { y: ['n', 100] },
      weights: { ratio: floats([], [0.75]) },
      nodes: [['Dropout', ['x', 'ratio'], 'y']],
    });
    const x = floats([100, 100], Array(10_000).fill(1));
    const [model, twin, other] = await Promise.all([1, 1, 2].map((seed) => load(file, { seed, peerInputs: ['x'] })));
    const pass = await model.forward({ x });
    const mask = pass.outputs.y.data;
    expect(new Set(mask)).toEqual(new Set([0, 4]));
    expect(mask.filter(Boolean).length / 10_000).toBeCloseTo(0.25, 1);
    expect((await model.backward(pass, { y: x })).x.data).toEqual(mask);
    expect((await twin.forward({ x })).outputs.y.data).toEqual(mask);
    expect((await twin.forward({ x })).outputs.y.data).not.toEqual(mask);
    expect((await other.forward({ x })).outputs.y.data).not.toEqual(mask);
    expect((await model.infer({ x })).y).toEqual(x);
  });

  test('the saved file runs in inference mode', async () => {
    const model = await load(fixture('export-traps', 'batchnorm_dropout_train-ts.onnx'));
    const inputs = { x: noise([6, 8]) };
    await trainStep(model, inputs);
    const saved = path.join(scratch(), 'model.onnx');
    await model.save(saved);
    const { y } = await model.infer(inputs);
    expect(largestGap((await (await plainSession(fs.readFileSync(saved)))(inputs)).y.data, y.data)).toBeLessThan(1e-6);
    expect(largestGap((await computeGradients(saved, inputs, {})).outputs.y.data, y.data)).toBeLessThan(1e-6);
  });
});

test('several outputs, of which one feeds another and one gets no gradient', async () => {
  const file = modelFile({
    inputs: { a: ['n', 1], b: ['n', 1], unused: ['n', 2] },
    outputs: { sum: ['n', 1], square: ['n', 1], negative: ['n', 1] },
    nodes: [
      ['Add', ['a', 'b'], 'sum'],
      ['Mul', ['sum', 'sum'], 'square'],
      ['Neg', ['a'], 'negative'],
    ],
  });
  const model = await load(file, { peerInputs: ['a', 'b', 'unused'] });
  const one = floats([1, 1], [1]);
  const pass = await model.forward({ a: one, b: floats([1, 1], [2]), unused: noise([1, 2]) });
  const seven = floats([1, 1], [7]);
  expect(await model.backward(pass, { sum: one, square: one })).toEqual({
    a: seven,
    b: seven,
    unused: floats([1, 2], [0, 0]),
  });
  await model.step(pass);
});

test('any number of batch sizes and sequence lengths', async () => {
  const description = {
    inputs: { x: ['n', 'length', 4] },
    outputs: { y: ['n', 2] },
    weights: { w: noise([4, 2]), axes: longs([1]) },
    nodes: [
      ['MatMul', ['x', 'w'], 'h'],
      ['ReduceMean', ['h', 'axes'], 'y', { keepdims: 0 }],
    ],
  };
  const model = await load(modelFile(description), { optimizer: 'sgd' });
  const first = { x: noise([1, 1, 4]) };
  const waiting = await model.forward(first);
  const original = scratchFile(model.toBytes(), 'model.onnx');
  for (let size = 2; size < 80; size++) await trainStep(model, { x: noise([size, size % 23 || 1, 4], 0, 0.1) });
  await model.backward(waiting, waiting.outputs);
  const { paramGrads } = await computeGradients(original, first, waiting.outputs);
  let applied;
  await model.step(waiting, ({ dense }) => void (applied = dense.slice()));
  expect(applied).toEqual(paramGrads.w.data);
});

describe('misuse', () => {
  const { ids, act } = batchFor(8, 0, 2);

  test.each([
    [{ ids }, 'The input "act" is missing'],
    [{ ids, act, extra: act }, 'The model has no input "extra". It has "ids", "act"'],
    [{ ids, act: noise([2, 9]) }, 'The input "act" must be float32 [?, 8], but is float32 [2, 9]'],
    [{ ids: noise([2, 2]), act }, 'must be int64 [?, 2], but is float32 [2, 2]'],
    [{ ids, act: { ...act, shape: [3, 8] } }, 'needs 24 values, but holds 16'],
    [
      { ids: longs([0, 1, 2, 10], [2, 2]), act },
      'Column 1 of the input "ids" holds 10, but its embedding table takes 0 to 9',
    ],
    [{ ids, act: noise([3, 8]) }, 'The inputs have different numbers of rows'],
  ])('bad inputs are refused, and the model stays usable (%#)', async (inputs, message) => {
    const model = await load(everything(8), { peerInputs: ['act'] });
    for (const call of ['forward', 'infer']) {
      await expect(model[call](inputs)).rejects.toMatchObject({
        code: 'INVALID_ARGUMENT',
        message: expect.stringContaining(message),
      });
      await trainStep(model, { ids, act });
    }
  });

  test.each([
    [{ optimizer: 'lion' }, 'There is no optimizer "lion"'],
    [{ lr: NaN }, 'lr must be 0 or more'],
    [{ clipNorm: 0 }, 'clipNorm must be above 0'],
    [{ threads: 0 }, 'threads must be'],
    [{ peerInputs: ['other'] }, 'no input "other"'],
    [{ peerInputs: ['ids'] }, 'has no gradient to send back'],
    [{ freeze: ['nothing*'] }, '--freeze "nothing*" matches none'],
  ])('the options %j are refused', async (options, message) => {
    await expect(TrainableModel.load(everything(8), options)).rejects.toThrow(message);
  });

  test('calls out of order', async () => {
    const model = await load(everything(8), { peerInputs: ['act'] });
    await expect(model.forward({ ids, act: Promise.reject(new Error('peer lost')) })).rejects.toThrow('peer lost');
    await expect(model.forward(batchFor(8, 0, 0))).rejects.toThrow('at least one row');
    const pass = await model.forward({ ids, act });
    await expect(model.step(pass)).rejects.toThrow('Call backward before step');
    await expect(model.backward(pass, { y: noise([2, 4]) })).rejects.toThrow(
      'The gradient of "y" must be float32 [2, 3]',
    );
    await expect(model.backward(pass, { z: act })).rejects.toThrow('no output "z"');
    await model.backward(pass, {});
    await expect(model.backward(pass, {})).rejects.toThrow('already called');
    await model.step(pass);
    await expect(model.step(pass)).rejects.toThrow('has ended');
    await model.close();
    await expect(model.infer({ ids, act })).rejects.toMatchObject({ code: 'CLOSED' });
  });

  test('close does not wait for a peer that never answers', async () => {
    const model = await load(everything(8), { peerInputs: ['act'] });
    const late = { resolve: undefined };
    const pending = model.forward({ ids, act: new Promise((resolve) => (late.resolve = resolve)) });
    await new Promise(setImmediate);
    await model.close();
    late.resolve(act);
    await expect(pending).rejects.toMatchObject({ code: 'CLOSED' });
  });
});

test('indices that the model changes before it looks them up are left to the runtime to check', async () => {
  const file = modelFile({
    inputs: { ids: { dtype: 'int64', shape: ['n'] } },
    outputs: { y: ['n', 2] },
    weights: { table: noise([4, 2]), ten: longs([10]) },
    nodes: [
      ['Div', ['ids', 'ten'], 'bucket'],
      ['Gather', ['table', 'bucket'], 'y'],
    ],
  });
  const model = await load(file);
  expect((await trainStep(model, { ids: longs([39]) })).y.data).toEqual(noise([4, 2]).data.slice(6));
  await expect(model.forward({ ids: longs([40]) })).rejects.toMatchObject({
    code: 'INVALID_ARGUMENT',
    message: expect.stringContaining('An index is out of range'),
  });
});

test('a weight that is updated in several slices is updated once everywhere', async () => {
  const length = 2 ** 21 + 6;
  const w = { shape: [length], data: new Float32Array(length).fill(1) };
  const model = await load(
    modelFile({
      inputs: { x: ['n', length] },
      outputs: { y: ['n', length] },
      weights: { w },
      nodes: [['Add', ['x', 'w'], 'y']],
    }),
    { optimizer: 'sgd', lr: 0.5 },
  );
  const x = { dtype: 'float32', shape: [1, length], data: new Float32Array(length).map((_, at) => at % 7) };
  await trainStep(model, { x });
  expect(weightsOf(model).w.findIndex((value, at) => value !== 1 - 0.5 * (1 + (at % 7)))).toBe(-1);
});

test('changing the returned gradient does not change the update', async () => {
  const file = modelFile({
    inputs: { x: ['n', 2] },
    outputs: { y: ['n', 2] },
    weights: { w: floats([1, 2], [0, 0]) },
    nodes: [['Add', ['x', 'w'], 'y']],
  });
  const model = await load(file, { optimizer: 'sgd', lr: 1, peerInputs: ['x'] });
  const pass = await model.forward({ x: noise([1, 2]) });
  (await model.backward(pass, { y: floats([1, 2], [1, 2]) })).x.data.fill(9);
  await model.step(pass);
  expect([...weightsOf(model).w]).toEqual([-1, -2]);
});
