import { describe, expect, test } from 'vitest';
import { computeGradients } from '../../src/onnx/compute-gradients.js';
import { inspectModel } from '../../src/onnx/inspect.js';
import { readModel, toModelFile } from '../../src/onnx/analysis/model-file.js';
import { decodeModel } from '../../src/onnx/format/messages.js';
import { floatsOf } from '../../src/onnx/format/tensors.js';
import { TrainableModel } from '../../src/onnx/trainable-model.js';
import { fixture } from '../support/scratch.js';
import { floats, largestGap, load, longs, makeModel, modelFile, modelPath, noise, trainStep } from './support.js';

const trap = (name) => fixture('export-traps', `${name}.onnx`);
const weightsOf = (model) =>
  Object.fromEntries(decodeModel(model.toBytes()).graph.initializers.map((tensor) => [tensor.name, floatsOf(tensor)]));

/** Takes two steps, and tells what was warned of and which initializers changed. */
async function tryTraining(source, options, inputs = { x: noise([6, 8]) }) {
  const warnings = [];
  const model = await load(source, { ...options, logger: { warn: (text) => warnings.push(text) } });
  const before = weightsOf(model);
  for (let step = 0; step < 2; step++) await trainStep(model, inputs);
  const after = weightsOf(model);
  return {
    warnings,
    after,
    changed: Object.keys(after)
      .filter((name) => largestGap(after[name], before[name]) > 0)
      .sort(),
  };
}

describe('export traps', () => {
  test('LayerNorms that TorchScript merged train apart', async () => {
    const { warnings, changed, after } = await tryTraining(trap('merged_layernorms-ts'));
    expect([warnings, changed.length]).toEqual([[], 8]);
    expect(after['1.weight']).not.toEqual(after['4.weight']);
  });

  test("a fresh BatchNorm's statistics are parted from its weights", async () => {
    const { warnings, after } = await tryTraining(trap('fresh_batchnorm-ts'), { lr: 0 });
    expect([warnings, [...new Set(after['1.weight'])], [...new Set(after['1.bias'])]]).toEqual([[], [1], [0]]);
    expect(after['1.running_mean']).not.toContain(0);
    expect(after['1.running_var']).not.toContain(1);
  });

  test.each(['dropout_train-dynamo', 'batchnorm_dropout_train-ts'])(
    '%s drops out, and keeps its ratio',
    async (name) => {
      const { warnings, changed } = await tryTraining(trap(name));
      expect([warnings, changed.includes('val_0')]).toEqual([[], false]);
      const model = await load(trap(name));
      const inputs = { x: noise([6, 8]) };
      expect((await model.forward(inputs)).outputs).not.toEqual((await model.forward(inputs)).outputs);
      expect(await model.infer(inputs)).toEqual(await model.infer(inputs));
    },
  );

  test.each([
    ['merged_layernorms-dynamo', 'several layers share "1.weight", "1.bias"'],
    ['zero_biases-dynamo', 'there is no bias in Gemm'],
    ['fresh_batchnorm-dynamo', 'a BatchNorm was folded into Gemm'],
  ])('%s is warned of, with the option that mends it', async (name, text) => {
    expect((await tryTraining(trap(name))).warnings).toEqual([
      expect.stringMatching(new RegExp(`${text}.*optimize=False`)),
    ]);
    expect(await inspectModel(trap(name))).toContain('optimize=False');
  });

  test.each([['fixed_batch-dynamo', /batch size is fixed at 3.*dynamic_shapes/]])(
    '%s is refused',
    async (name, pattern) => {
      await expect(TrainableModel.load(trap(name))).rejects.toMatchObject({
        code: 'INVALID_MODEL',
        message: expect.stringMatching(pattern),
      });
      expect(await inspectModel(trap(name))).toMatch(pattern);
    },
  );

  test("an EmbeddingBag's table is trained, and a Loop in an old opset is refused", async () => {
    const file = await readModel(trap('embedding_bag-ts'));
    const [{ name, shape }] = file.inputs;
    const ids = longs(Array(2 * shape[1]).fill(1), [2, shape[1]]);
    expect((await tryTraining(file, {}, { [name]: ids })).changed).toHaveLength(file.model.graph.initializers.length);
    await expect(
      TrainableModel.load(toModelFile('old.onnx', { ...file.model, opsets: [{ version: 13 }] })),
    ).rejects.toThrow(/no gradient rule for Loop \(node ".+"\).*opset 18/);
  });

  test('constants that would be trained are named, until they are frozen or asked for', async () => {
    const file = modelFile({
      inputs: { x: ['n', 8] },
      outputs: { y: ['n', 8] },
      weights: { center: noise([8]), 'ConstantFolding/scale:0': noise([8], 1), w: noise([8, 8]) },
      nodes: [
        ['Sub', ['x', 'center'], 'c'],
        ['Mul', ['c', 'ConstantFolding/scale:0'], 'z'],
        ['MatMul', ['z', 'w'], 'y'],
      ],
    });
    expect((await tryTraining(file)).warnings).toEqual([
      expect.stringContaining('"center", "ConstantFolding/scale:0". Give --freeze'),
    ]);
    for (const options of [{ freeze: ['center', 'Constant*'] }, { trainOnly: ['*'] }])
      expect((await tryTraining(file, options)).warnings).toEqual([]);
  });

  test.each([
    ['Sigmoid', true],
    ['Softmax', true],
    ['Tanh', false],
  ])('a last %s draws a warning: %s', async (operator, isWarned) => {
    const nodes = [
      [operator, ['x'], 'p'],
      ['Flatten', ['p'], 'y'],
    ];
    const text = await inspectModel(modelPath({ inputs: { x: ['n', 2] }, outputs: { y: ['n', 2] }, nodes }));
    expect(/^Warning: if this is the leader's model.*logits/m.test(text)).toBe(isWarned);
  });

  const w = noise([8, 8]);
  const transposed = floats(
    [8, 8],
    Array.from(w.data, (_, at) => w.data[(at % 8) * 8 + (at >> 3)]),
  );
  const twice = (second) => [
    ['MatMul', ['x', 'onnx::MatMul_1'], 'h'],
    ['MatMul', ['h', second], 'y'],
  ];

  test.each([
    ['copied a tied weight', { 'onnx::MatMul_1': transposed, w }, twice('w')],
    [
      'would stay tied',
      { 'onnx::MatMul_1': w },
      [['Identity', ['onnx::MatMul_1'], 'onnx::MatMul_2'], ...twice('onnx::MatMul_2')],
    ],
    ['the exporter computed "val_3"', { val_3: noise([1, 8]) }, [['Add', ['x', 'val_3'], 'y']]],
    [
      'do not follow from the seed',
      {},
      [
        ['RandomNormalLike', ['x'], 'draw'],
        ['Add', ['x', 'draw'], 'y'],
      ],
    ],
  ])('a warning says: %s', async (text, weights, nodes) => {
    const model = {
      ...makeModel({ inputs: { x: ['n', 8] }, outputs: { y: ['n', 8] }, weights, nodes }),
      producer: 'pytorch',
    };
    model.graph.nodes.forEach((node, at) => (node.name = `${node.opType}_${at}`));
    expect((await tryTraining(toModelFile('test.onnx', model))).warnings).toEqual([expect.stringContaining(text)]);
  });

  test('statistics that share one initializer with a weight get their own', async () => {
    const file = modelFile({
      inputs: { x: ['n', 8] },
      outputs: { y: ['n', 8] },
      weights: { ones: floats([8], Array(8).fill(1)), zeros: floats([8], Array(8).fill(0)) },
      nodes: [['BatchNormalization', ['x', 'ones', 'zeros', 'zeros', 'ones'], 'y']],
    });
    expect((await tryTraining(file, { lr: 0 })).changed).toEqual(['y.running_mean', 'y.running_var']);
  });

  test.each([
    [longs([3], []), [0, 0, 0, 1, 1, 1, 0, 0]],
    [longs([2, 4, 2]), [0, 0, 1, 1, 1, 1, 0, 0]],
  ])('a split that was exported as a sequence has a gradient (%#)', async (sizes, expected) => {
    const path = modelPath({
      inputs: { x: ['n', 8] },
      outputs: { y: [1, 1] },
      weights: { sizes, second: longs([1], []) },
      nodes: [
        ['SplitToSequence', ['x', 'sizes'], 'parts', { axis: -1 }],
        ['SequenceAt', ['parts', 'second'], 'part'],
        ['ReduceSum', ['part'], 'y'],
      ],
    });
    const { inputGrads } = await computeGradients(path, { x: noise([1, 8]) }, { y: floats([1, 1], [1]) });
    expect([...inputGrads.x.data]).toEqual(expected);
  });
});

describe('what is trained', () => {
  const path = fixture('gradients', 'mlp_relu-ts', 'model.onnx');

  test('patterns overrule', async () => {
    const inputs = { x: noise([6, (await load(path)).inputs[0].shape[1]]) };
    const all = (await tryTraining(path, {}, inputs)).changed;
    expect((await tryTraining(path, { freeze: ['*.bias'] }, inputs)).changed).toEqual(
      all.filter((name) => name.endsWith('weight')),
    );
    expect((await tryTraining(path, { trainOnly: ['0.*'], freeze: ['?.bias'] }, inputs)).changed).toEqual(['0.weight']);
  });

  test('a scalar is a constant, unless it is asked for', async () => {
    const weights = { half: floats([], [0.5]), big: noise([8, 600]) };
    const file = modelFile({
      inputs: { x: ['n', 8] },
      outputs: { y: ['n', 600] },
      weights,
      nodes: [
        ['Mul', ['x', 'half'], 'h'],
        ['MatMul', ['h', 'big'], 'y'],
      ],
    });
    expect((await tryTraining(file)).changed).toEqual(['big']);
    expect((await tryTraining(file, { trainOnly: ['half'] })).changed).toEqual(['half']);
  });

  test("the exporter's mark of a buffer holds, also after saving", async () => {
    const weights = { positions: noise([8]), t: noise([8], 1) };
    const model = makeModel({
      inputs: { x: ['n', 8] },
      outputs: { y: ['n', 8] },
      weights,
      nodes: [['Sum', ['x', 'positions', 't'], 'y']],
    });
    const key = 'pkg.torch.export.graph_signature.InputSpec.kind';
    model.graph.valueInfos = Object.entries({ positions: 'BUFFER', t: 'PARAMETER' }).map(([name, value]) => ({
      name,
      metadata: [{ key, value }],
    }));
    const saved = decodeModel((await load(toModelFile('test.onnx', model))).toBytes());
    expect((await tryTraining(toModelFile('saved.onnx', saved))).changed).toEqual(['t']);
  });
});

describe('operators without a rule', () => {
  const around = (nodes, weights) => ({
    inputs: { x: ['n', 8] },
    outputs: { y: ['n', 8] },
    weights: { w: noise([8, 8]), ...weights },
    nodes,
  });
  const before = around([
    ['Atan', ['x'], 'h'],
    ['MatMul', ['h', 'w'], 'y'],
  ]);
  const after = around([
    ['MatMul', ['x', 'w'], 'h'],
    ['Atan', ['h'], 'y'],
  ]);

  test('are named at load, with their node', async () => {
    await expect(TrainableModel.load(modelFile(after))).rejects.toThrow(
      'no gradient rule for Atan (node "the Atan for y")',
    );
    await expect(computeGradients(modelPath(after), { x: noise([2, 8]) }, {})).rejects.toThrow(
      'no gradient rule for Atan',
    );
    await expect(TrainableModel.load(modelFile(before), { peerInputs: ['x'] })).rejects.toThrow(
      'no gradient rule for Atan',
    );
    expect(await inspectModel(modelPath(before))).toContain(
      'Warning: if its inputs come from the peer, there is no gradient rule for Atan',
    );
  });

  test('are fine where no gradient passes', async () => {
    expect((await tryTraining(modelFile(before))).changed).toEqual(['w']);
    expect((await tryTraining(modelFile(after), { freeze: ['w'] })).changed).toEqual([]);
    const { inputGrads, paramGrads } = await computeGradients(
      modelPath(before),
      { x: noise([2, 8]) },
      { y: noise([2, 8]) },
    );
    expect([Object.keys(inputGrads), Object.keys(paramGrads)]).toEqual([[], ['w']]);
  });

  test.each([
    [
      'depends on the data',
      around([
        ['NonZero', ['x'], 'at'],
        ['Gather', ['w', 'at'], 'y'],
      ]),
    ],
    ['opset_version=13', { ...after, opset: 11 }],
    ['model.float()', { ...after, inputs: { x: { dtype: 'float64', shape: ['n', 8] } } }],
    [
      'no gradient rule for Cast',
      around([
        ['MatMul', ['x', 'w'], 'h'],
        ['Cast', ['h'], 'wide', { to: 11 }],
        ['Cast', ['wide'], 'y', { to: 1 }],
      ]),
    ],
    [
      'If a batch size is built in',
      around(
        [
          ['Reshape', ['x', 'size'], 'h'],
          ['MatMul', ['h', 'w'], 'y'],
        ],
        { size: longs([5, 8]) },
      ),
    ],
  ])('other refusals at load say: %s', async (text, description) => {
    await expect(TrainableModel.load(modelFile(description))).rejects.toMatchObject({
      code: 'INVALID_MODEL',
      message: expect.stringContaining(text),
    });
  });
});

test('inspect describes a model', async () => {
  const path = fixture('gradients', 'deepfm-dynamo', 'model.onnx');
  expect((await inspectModel(path, { freeze: ['deep.0.*'] })).replace(path, 'model.onnx')).toMatchInlineSnapshot(`
    "model.onnx: ONNX opset 20, written by pytorch

    Inputs
      ids  int64 [?, 4]  categories by column: 7, 7, 7, 7

    Outputs
      y  float32 [?, 1]

    Parameters (154 values)
      bias           [1]
      w.weight       [28, 1]  embedding table, updated by row
      v.weight       [28, 4]  embedding table, updated by row
      deep.2.weight  [1, 12]
      deep.2.bias    [1]

    Not trained
      deep.0.weight  [12, 16]  frozen
      deep.0.bias    [12]      frozen
      val_5          []        constant
      val_13         []        constant

    Operators
      Add        4
      Concat     1
      Gather     2
      Gemm       2
      Mul        1
      Pow        2
      ReduceSum  4
      Relu       1
      Reshape    1
      Shape      1
      Sub        1

    This model can be trained."
  `);
});
