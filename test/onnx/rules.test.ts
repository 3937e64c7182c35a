import fs from 'node:fs';
import { expect, test } from 'vitest';
import { Random } from '../../src/core/random.js';
import { elementCount } from '../../src/core/tensor.js';
import { computeGradients } from '../../src/onnx/compute-gradients.js';
import { RULES } from '../../src/onnx/autodiff/rules/table.js';
import { range } from '../../src/onnx/format/shapes.js';
import { drawing, RULE_CASES } from './rule-cases.js';
import { floats, largestGap, longs, mapValues, modelPath, noise, plainSession } from './support.js';

const FORMS_PER_RULE = Number(process.env.FORMS_PER_RULE ?? 8);
const STEP = 2 ** -9;

/** Distinct values, of which none comes within a step of another or of a whole number, where the kinks are. */
function spacedValues(random) {
  const values = random.shuffle(range(512).map((at) => (at - 255.5) * 4 * STEP));
  return (shape) => values.splice(0, elementCount(shape));
}

function drawModel(operator, seed) {
  const random = new Random(operator, seed);
  const draw = drawing(random);
  const form = RULE_CASES[operator](draw);
  const { attributes, opset = draw.opset, outputCount = 1, spareOutputs = 0, scale = 1 } = form;
  const take = spacedValues(random);
  const [inputs, weights] = [{}, {}];
  const names = form.inputs.map((input, slot) => {
    const name = `input${slot}`;
    if (input === null) return '';
    if (Array.isArray(input))
      inputs[name] = floats(
        input,
        take(input).map((value) => value * scale),
      );
    else if (input.positive)
      inputs[name] = floats(
        input.positive,
        take(input.positive).map((value) => Math.abs(value) + 0.5),
      );
    else (['float32', 'int64'].includes(input.dtype) ? weights : inputs)[name] = input;
    return name;
  });
  const made = range(outputCount + spareOutputs).map((slot) => `output${slot}`);
  const outputs = Object.fromEntries(made.slice(0, outputCount).map((name) => [name, undefined]));
  const nodes = [[operator, names.slice(0, names.findLastIndex(Boolean) + 1), made, attributes]];
  const about = JSON.stringify({ seed, ...form, opset }, (_, value) =>
    typeof value === 'bigint' ? Number(value) : value,
  );
  return { path: modelPath({ inputs, outputs, weights, nodes, opset }), inputs, about };
}

/** Central differences of the sum of outputs times their gradients, in a plain ONNX Runtime. */
async function finiteDifferences(run, inputs, name, outputGrads) {
  const nudged = (at, by) =>
    run({ ...inputs, [name]: { ...inputs[name], data: inputs[name].data.with(at, inputs[name].data[at] + by) } });
  const slopes = [];
  for (const at of inputs[name].data.keys()) {
    const [above, below] = [await nudged(at, STEP), await nudged(at, -STEP)];
    const change = (key) => (sum, weight, i) =>
      above[key].data[i] === below[key].data[i] ? sum : sum + weight * (above[key].data[i] - below[key].data[i]);
    slopes.push(
      Object.entries(outputGrads).reduce((sum, [key, { data }]) => data.reduce(change(key), sum), 0) / (2 * STEP),
    );
  }
  return slopes;
}

test.each([...RULES.keys()])('%s agrees with finite differences', async (operator) => {
  const count = FORMS_PER_RULE * (/Conv|^(Max|Average)Pool|MatMul|Pad/.test(operator) ? 3 : 1);
  for (let seed = 0; seed < count; seed++) {
    const { path, inputs, about } = drawModel(operator, seed);
    const run = await plainSession(fs.readFileSync(path));
    const outputGrads = mapValues(await run(inputs), ({ shape }, name) => noise(shape, name));
    const { inputGrads } = await computeGradients(path, inputs, outputGrads).catch((error) =>
      expect.fail(`${error.message} ${about}`),
    );
    for (const name of Object.keys(inputs).filter((name) => inputs[name].dtype === 'float32')) {
      const slopes = await finiteDifferences(run, inputs, name, outputGrads);
      expect(inputGrads[name].shape, about).toEqual(inputs[name].shape);
      expect(largestGap(inputGrads[name].data, slopes), `${name} in ${about}`).toBeLessThan(
        3e-3 * Math.max(1, ...slopes.map(Math.abs)),
      );
    }
  }
});

test.each([
  ['ReduceMax', {}, [2, 2, 1], [0.5, 0.5, 0]],
  ['ReduceProd', {}, [0, 2, 3], [6, 0, 0]],
  ['ReduceProd', {}, [0, 0, 3], [0, 0, 0]],
  ['ReduceL2', {}, [0, 0, 0], [0, 0, 0]],
  ['Relu', {}, [0, -1, 1], [0, 0, 1]],
  ['Pow', { exponent: floats([], [0]) }, [0, 1, -1], [0, 0, 0]],
  ['Pow', { exponent: longs([2], []) }, [0, 1, -1], [0, 2, -2]],
])("%s has PyTorch's gradient at ties and zeros (%#)", async (operator, weights, x, expected) => {
  const nodes = [
    [operator, ['x', ...Object.keys(weights)], 'made'],
    ['ReduceSum', ['made'], 'y'],
  ];
  const path = modelPath({ inputs: { x: [3] }, outputs: { y: [1] }, weights, nodes });
  const { inputGrads } = await computeGradients(path, { x: floats([3], x) }, { y: floats([1], [1]) });
  expect(largestGap(inputGrads.x.data, expected)).toBe(0);
});

// In each chain, the first operator is flat at -3 and the later ones have an infinite or undefined slope there.
const FLAT = [
  [['Relu', ['x'], 'h']],
  [['Clip', ['x', 'zero'], 'h']],
  [['Max', ['x', 'zero'], 'h']],
  [['HardSigmoid', ['x'], 'h']],
  [['HardSwish', ['x'], 'h']],
];
const SINGULAR = [
  [['Sqrt', ['h'], 'y']],
  [['Pow', ['h', 'half'], 'y']],
  [
    ['Reciprocal', ['h'], 'r'],
    ['Tanh', ['r'], 'y'],
  ],
  [
    ['Div', ['half', 'h'], 'r'],
    ['Min', ['r', 'half'], 'y'],
  ],
  [
    ['Log', ['h'], 'l'],
    ['Mul', ['h', 'l'], 'p'],
    ['Greater', ['h', 'zero'], 'c'],
    ['Where', ['c', 'p', 'zero'], 'y'],
  ],
  [['Log', ['h'], 'y']],
];

test('a flat part stops an infinite slope, as in PyTorch', async () => {
  const weights = { zero: floats([], [0]), half: floats([], [0.5]) };
  for (const nodes of FLAT.flatMap((flat) => SINGULAR.map((singular) => [...flat, ...singular]))) {
    const path = modelPath({ inputs: { x: [2] }, outputs: { y: [2] }, weights, nodes });
    const { inputGrads } = await computeGradients(path, { x: floats([2], [-3, 2]) }, { y: floats([2], [1, 1]) });
    expect([inputGrads.x.data[0] === 0, Number.isFinite(inputGrads.x.data[1])], `${nodes}`).toEqual([true, true]);
  }
});

test('a row that attention masks wholly has no gradient', async () => {
  const nodes = [
    ['Add', ['x', 'mask'], 's'],
    ['Softmax', ['s'], 'p'],
    ['IsNaN', ['p'], 'c'],
    ['Where', ['c', 'zero', 'p'], 'y'],
  ];
  const weights = { mask: floats([2, 1], [-Infinity, 0]), zero: floats([], [0]) };
  const path = modelPath({ inputs: { x: [2, 2] }, outputs: { y: [2, 2] }, weights, nodes });
  const { inputGrads } = await computeGradients(
    path,
    { x: floats([2, 2], [0, 0, 0, 0]) },
    { y: floats([2, 2], [1, 0, 1, 0]) },
  );
  expect(largestGap(inputGrads.x.data, [0, 0, 0.25, -0.25])).toBe(0);
});
