// For each operator, a function that draws one of its forms at random: `{ inputs, attributes, outputCount, opset }`.
// An input is a shape, which is filled with floats and differentiated; a ready tensor; or null, to leave it out.
import { elementCount } from '../../src/core/tensor.js';
import { range } from '../../src/onnx/format/shapes.js';
import { floats, longs } from './support.js';

export function drawing(random) {
  const int = (low, high) => low + random.below(high - low + 1);
  const pick = (...choices) => choices[random.below(choices.length)];
  const ints = (count, low, high) => range(count).map(() => int(low, high));
  const signed = (position, size) => pick(position, position - size);
  return {
    ...{ int, pick, ints, signed },
    shuffle: (list) => random.shuffle(list),
    opset: pick(13, 14, 16, 17, 18, 19, 20, 21),
    shape: (leastRank = 1, mostRank = 4) => ints(int(leastRank, mostRank), 1, 3),
    axis: ({ length }) => signed(int(0, length - 1), length),
    axes: ({ length }) =>
      random
        .shuffle(range(length))
        .slice(0, int(1, length))
        .map((axis) => signed(axis, length)),
    /** A shape that broadcasts to the given one. */
    within: (shape) => shape.slice(pick(0, int(0, shape.length))).map((size) => pick(size, size, 1)),
  };
}

const positive = (shape) => ({ positive: shape });
const float = (value) => ({ float: value });
const each = (operators, form) => Object.fromEntries(operators.split(' ').map((operator) => [operator, form]));
const unary =
  (attributes, since = 13) =>
  (d) => ({ inputs: [d.shape(0)], attributes, opset: Math.max(since, d.opset) });
const at = (axis, shape) => (axis + shape.length) % shape.length;

function broadcast(d, count) {
  const shape = d.shape(0);
  return range(count).map(() => d.within(shape));
}

function reduction(inputSince) {
  return (d) => {
    const shape = d.shape();
    const axes = d.pick(d.axes(shape), d.axes(shape), undefined);
    const keepdims = d.int(0, 1);
    if (d.opset < inputSince) return { inputs: [shape], attributes: axes ? { axes, keepdims } : { keepdims } };
    return { inputs: axes ? [shape, longs(axes)] : [shape], attributes: { keepdims } };
  };
}

function windows(d, { hasDilations, hasCeilMode, needsPadding }) {
  const rank = d.int(1, 2);
  const kernel = d.ints(rank, 1, 3);
  const auto_pad = d.pick('NOTSET', 'NOTSET', 'NOTSET', 'SAME_UPPER', 'SAME_LOWER', 'VALID');
  // ONNX Runtime has no dilated convolution with SAME padding, and only its newer AveragePool takes negative padding.
  const dilations = d.ints(rank, 1, hasDilations && (hasCeilMode || !auto_pad.startsWith('SAME')) ? 2 : 1);
  const strides = kernel.map((size) => d.int(1, needsPadding && auto_pad.startsWith('SAME') ? size : 4));
  const attributes = { kernel_shape: kernel, strides, auto_pad, ...(hasDilations && { dilations }) };
  if (auto_pad === 'NOTSET') {
    attributes.pads = [...kernel, ...kernel].map((size) => d.int(0, hasCeilMode ? size - 1 : 2));
    if (hasCeilMode) attributes.ceil_mode = d.int(0, 1);
  }
  return { kernel, attributes, size: kernel.map((size, axis) => (size - 1) * dilations[axis] + d.int(1, 4)) };
}

function elementIndices(d, shape, axis) {
  const indexShape = shape.with(axis, d.int(1, 4));
  return longs(d.ints(elementCount(indexShape), -shape.at(axis), shape.at(axis) - 1), indexShape);
}

function recurrence(gates, stateCount, attributes) {
  return (d) => {
    const [steps, batch, width, hidden_size] = d.ints(4, 1, 3);
    const direction = d.pick('forward', 'reverse', 'bidirectional');
    const count = direction === 'bidirectional' ? 2 : 1;
    const lengths = { dtype: 'int32', shape: [batch], data: Int32Array.from(d.ints(batch, 1, steps)) };
    const inputs = [
      [steps, batch, width],
      [count, gates * hidden_size, width],
      [count, gates * hidden_size, hidden_size],
      d.pick([count, 2 * gates * hidden_size], null),
      d.pick(lengths, null),
      ...range(stateCount).map(() => d.pick([count, batch, hidden_size], null)),
    ];
    const outputCount = d.int(1, 1 + stateCount);
    return { inputs, attributes: { hidden_size, direction, ...attributes?.(d) }, outputCount };
  };
}

export const RULE_CASES = {
  ...each('Identity Dropout Neg Abs Exp Sin Cos Erf Tanh Sigmoid Relu Softplus Softsign Selu', unary()),
  ...each('Log Sqrt Reciprocal', (d) => ({ inputs: [positive(d.shape())] })),
  ...each('LeakyRelu Elu Celu', (d) => unary(d.pick({}, { alpha: float(0.3) }))(d)),
  HardSigmoid: unary({ alpha: float(0.5) }),
  HardSwish: (d) => ({ ...unary({}, 14)(d), scale: 3 }),
  Mish: unary({}, 18),
  Gelu: (d) => unary({ approximate: d.pick('none', 'tanh') }, 20)(d),
  Cast: unary({ to: 1 }),
  CastLike: (d) => ({ inputs: [d.shape(), [1]], opset: Math.max(15, d.opset) }),
  ...each('Add Sub Mul', (d) => ({ inputs: broadcast(d, 2) })),
  ...each('Sum Mean Max Min', (d) => ({ inputs: broadcast(d, d.int(1, 3)) })),
  Div: (d) => ({ inputs: broadcast(d, 2).map((shape, slot) => (slot ? positive(shape) : shape)) }),
  Pow: (d) => {
    const [base, exponent] = broadcast(d, 2);
    return { inputs: d.pick([positive(base), exponent], [base, floats([], [d.int(0, 3)])], [base, longs([2], [])]) };
  },
  Where: (d) => {
    const [shape, ...branches] = broadcast(d, 3);
    return {
      inputs: [{ dtype: 'bool', shape, data: Uint8Array.from(d.ints(elementCount(shape), 0, 1)) }, ...branches],
    };
  },
  PRelu: (d) => {
    const shape = d.shape();
    return { inputs: [shape, d.within(shape)] };
  },
  Clip: (d) => ({ inputs: [d.shape(), ...d.pick([floats([], [-1]), floats([], [1])], [[]], [null, []], [])] }),

  Gemm: (d) => {
    const [m, k, n] = d.ints(3, 1, 4);
    const [transA, transB] = d.ints(2, 0, 1);
    return {
      inputs: [transA ? [k, m] : [m, k], transB ? [n, k] : [k, n], ...d.pick([], [d.within([m, n])], [[n]])],
      attributes: { transA, transB, alpha: float(d.pick(1, 0.5)), beta: float(d.pick(1, 2)) },
    };
  },
  MatMul: (d) => {
    const [m, k, n] = d.ints(3, 1, 3);
    const batch = d.shape(0, 2);
    const operand = (matrix) => d.pick([k], matrix, [...d.within(batch), ...matrix], [...batch, ...matrix]);
    return { inputs: [operand([m, k]), operand([k, n])] };
  },
  Einsum: (d) => {
    const [b, i, j, k] = d.ints(4, 1, 3);
    const [equation, ...inputs] = d.pick(
      ['bij,bjk->bik', [b, i, j], [b, j, k]],
      ['bik, bjk -> bijk', [b, i, k], [b, j, k]],
      ['...ij,...kj->...ik', [2, b, i, j], [2, 1, k, j]],
      ['bi,ijk,bj->bk', [b, i], [i, j, k], [b, j]],
      ['ij,jk', [i, j], [j, k]],
      ['bij->b', [b, i, j]],
      ['ij,jk->i', [i, j], [1, k]],
    );
    return { inputs, attributes: { equation } };
  },

  Reshape: (d) => {
    const shape = d.shape();
    return { inputs: [shape, longs(d.pick([-1], [0, -1], shape.toReversed()))] };
  },
  Flatten: (d) => {
    const shape = d.shape();
    return { inputs: [shape], attributes: { axis: d.axis(shape) } };
  },
  Squeeze: (d) => ({ inputs: [[1, ...d.shape(0, 2), 1], ...d.pick([], [longs([-1])], [longs([-1, 0])])] }),
  Unsqueeze: (d) => ({ inputs: [d.shape(0), longs(d.pick([0], [-1], [-1, 0]))] }),
  Transpose: (d) => {
    const shape = d.shape();
    return { inputs: [shape], attributes: d.pick({}, { perm: d.shuffle(range(shape.length)) }) };
  },
  Expand: (d) => ({ inputs: broadcast(d, 2).map((shape, slot) => (slot ? longs(shape) : shape)) }),
  Tile: (d) => {
    const shape = d.shape(1, 3);
    return { inputs: [shape, longs(d.ints(shape.length, 1, 3))] };
  },
  Concat: (d) => {
    const shape = d.shape();
    const axis = d.axis(shape);
    return { inputs: d.ints(d.int(1, 3), 1, 3).map((size) => shape.with(axis, size)), attributes: { axis } };
  },
  Split: (d) => {
    const shape = d.shape(1, 3);
    const axis = d.axis(shape);
    if (d.int(0, 1)) return { inputs: [shape.with(axis, 6), longs([1, 3, 2])], attributes: { axis }, outputCount: 3 };
    if (d.opset < 18) return { inputs: [shape.with(axis, 6)], attributes: { axis }, outputCount: 3 };
    return { inputs: [shape.with(axis, 5)], attributes: { axis, num_outputs: 3 }, outputCount: 3 };
  },
  Slice: (d) => {
    const shape = d.ints(d.int(1, 3), 3, 5);
    const axes = d.axes(shape);
    if (d.int(0, 3) === 0) return { inputs: [shape, longs([1]), longs([-1])] };
    const bounds = axes.map(() =>
      d.pick(
        [1, 2 ** 62, 1],
        [-2, 9, 1],
        [0, -1, 2],
        [-1, -(2 ** 62), -1],
        [7, 0, -2],
        [2, 1, 1],
        [2, 2 ** 31 - 1, -1],
      ),
    );
    const [starts, ends, steps] = range(3).map((part) => longs(bounds.map((bound) => bound[part])));
    return { inputs: [shape, starts, ends, longs(axes), steps] };
  },
  Pad: (d) => {
    const shape = d.ints(d.int(1, 3), 3, 4);
    const mode = d.pick('constant', 'constant', 'edge', 'reflect', d.opset >= 19 ? 'wrap' : 'edge');
    const axes = d.opset >= 18 ? d.axes(shape) : undefined;
    const pads = longs(d.ints(2 * (axes ?? shape).length, mode === 'constant' ? -1 : 0, 2));
    return {
      inputs: [shape, pads, mode === 'constant' ? d.pick([], null) : null, axes ? longs(axes) : null],
      attributes: { mode },
    };
  },
  Trilu: (d) => ({
    inputs: [d.shape(2), longs([d.int(-1, 1)], [])],
    attributes: { upper: d.int(0, 1) },
    opset: Math.max(14, d.opset),
  }),
  Gather: (d) => {
    const [shape, indexShape] = [d.shape(1, 3), d.shape(0, 2)];
    const axis = d.axis(shape);
    const indices = longs(d.ints(elementCount(indexShape), -shape.at(axis), shape.at(axis) - 1), indexShape);
    const given = d.pick(indices, { dtype: 'int32', shape: indexShape, data: Int32Array.from(indices.data, Number) });
    return { inputs: [shape, given], attributes: { axis } };
  },
  GatherElements: (d) => {
    const shape = d.shape(1, 3);
    const axis = d.axis(shape);
    return { inputs: [shape, elementIndices(d, shape, axis)], attributes: { axis } };
  },
  GatherND: (d) => {
    const shape = d.shape(2);
    const batch_dims = d.int(0, 1);
    const sizes = shape.slice(batch_dims, d.int(batch_dims + 1, shape.length));
    const outer = [...shape.slice(0, batch_dims), ...d.shape(1, 2)];
    const tuples = range(elementCount(outer)).flatMap(() => sizes.map((size) => d.int(-size, size - 1)));
    return { inputs: [shape, longs(tuples, [...outer, sizes.length])], attributes: { batch_dims } };
  },
  ScatterND: (d) => {
    const inner = d.shape(0, 2);
    const isAdding = d.opset >= 16 && d.int(0, 1);
    return {
      inputs: [[4, ...inner], longs([2, isAdding ? 2 : 0], [2, 1]), [2, ...inner]],
      attributes: isAdding ? { reduction: 'add' } : {},
    };
  },
  ScatterElements: (d) => {
    if (d.opset < 16) return { inputs: [[2, 3], longs([2, 0, 1, 2], [2, 2]), [2, 2]], attributes: { axis: 1 } };
    const shape = d.shape(1, 3);
    const axis = d.axis(shape);
    const indices = elementIndices(d, shape, axis);
    const reduction = d.opset >= 18 ? d.pick('add', 'max', 'min') : 'add';
    return { inputs: [shape, indices, indices.shape], attributes: { axis, reduction } };
  },
  TopK: (d) => {
    const shape = d.shape();
    const axis = d.axis(shape);
    return {
      inputs: [shape, longs([d.int(1, shape.at(axis))])],
      attributes: { axis, largest: d.int(0, 1) },
      spareOutputs: 1,
    };
  },

  ReduceSum: (d) => (d.int(0, 5) ? reduction(13)(d) : { inputs: [d.shape()], attributes: { noop_with_empty_axes: 1 } }),
  ...each('ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp', reduction(18)),
  ...each('GlobalAveragePool GlobalMaxPool', (d) => ({ inputs: [d.shape(3)] })),
  CumSum: (d) => {
    const shape = d.shape();
    return {
      inputs: [shape, longs([d.axis(shape)], [])],
      attributes: { exclusive: d.int(0, 1), reverse: d.int(0, 1) },
    };
  },
  ...each('Softmax LogSoftmax', (d) => {
    const shape = d.shape();
    return { inputs: [shape], attributes: d.pick({}, { axis: d.axis(shape) }) };
  }),

  LayerNormalization: (d) => {
    const shape = [...d.shape(1, 3), 4];
    const axis = d.axis(shape);
    const normalized = shape.slice(at(axis, shape));
    const inputs = [shape, normalized, d.pick(normalized, null)];
    return { inputs, attributes: { axis, epsilon: float(d.pick(1e-5, 0.1)) }, opset: Math.max(17, d.opset) };
  },
  InstanceNormalization: (d) => {
    const shape = [...d.shape(2, 3), 4];
    return { inputs: [shape, [shape[1]], [shape[1]]], attributes: { epsilon: float(0.01) } };
  },
  BatchNormalization: (d) => {
    const shape = [4, ...d.shape(1, 3)];
    const channels = [shape[1]];
    const inputs = [shape, channels, channels, ...[-2, 1].map((low) => floats(channels, d.ints(shape[1], low, 3)))];
    const isTraining = d.opset >= 14 && d.int(0, 1);
    return isTraining ? { inputs, attributes: { training_mode: 1 }, spareOutputs: 2 } : { inputs };
  },

  Conv: (d) => {
    const { kernel, attributes, size } = windows(d, { hasDilations: true });
    const [batch, group, inner, outer] = d.ints(4, 1, 2);
    const inputs = [[batch, group * inner, ...size], [group * outer, inner, ...kernel], d.pick([group * outer], null)];
    return { inputs, attributes: { ...attributes, group } };
  },
  ConvTranspose: (d) => {
    const rank = d.int(1, 2);
    const [kernel, strides, dilations, size] = [
      d.ints(rank, 1, 3),
      d.ints(rank, 1, 3),
      d.ints(rank, 1, 2),
      d.ints(rank, 3, 4),
    ];
    const [batch, group, inner, outer] = d.ints(4, 1, 2);
    const full = size.map((length, axis) => (length - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1);
    const cropping = d.pick(
      { pads: d.ints(2 * rank, 0, 1), output_padding: strides.map((stride) => d.int(0, stride - 1)) },
      { auto_pad: d.pick('SAME_UPPER', 'SAME_LOWER', 'VALID') },
      { output_shape: full.map((length) => length - d.int(0, 2)) },
    );
    const inputs = [[batch, group * inner, ...size], [group * inner, outer, ...kernel], d.pick([group * outer], null)];
    return { inputs, attributes: { strides, dilations, group, ...cropping } };
  },
  Resize: (d) => {
    const mode = d.pick('nearest', 'linear', 'cubic');
    const size = d.ints(mode === 'cubic' ? 2 : d.int(1, 3), 2, 4);
    const attributes = {
      mode,
      coordinate_transformation_mode: d.pick('half_pixel', 'pytorch_half_pixel', 'align_corners', 'asymmetric'),
      nearest_mode: d.pick('floor', 'ceil', 'round_prefer_floor'),
      ...(d.opset >= 18 && mode !== 'nearest' && size.length === 2 && { antialias: d.int(0, 1) }),
    };
    const hasAxes = d.opset >= 18 && d.int(0, 1);
    if (hasAxes) attributes.axes = size.map((_, axis) => axis + 2);
    const scales = [...(hasAxes ? [] : [1, 1]), ...size.map(() => d.pick(0.6, 1, 1.1, 1.5, 2))];
    const sizes = [...(hasAxes ? [] : [2, 1]), ...d.ints(size.length, 1, 6)];
    const target = d.pick([floats([scales.length], scales)], [null, longs(sizes)]);
    return { inputs: [[2, 1, ...size], null, ...target], attributes };
  },
  LSTM: recurrence(4, 2),
  GRU: recurrence(3, 1, (d) => ({ linear_before_reset: d.int(0, 1) })),
  RNN: recurrence(1, 1),
  MaxPool: (d) => {
    const { attributes, size } = windows(d, { hasDilations: true, hasCeilMode: true, needsPadding: true });
    return { inputs: [[...d.ints(2, 1, 2), ...size]], attributes };
  },
  AveragePool: (d) => {
    const { attributes, size } = windows(d, {
      hasDilations: d.opset >= 19,
      hasCeilMode: true,
      needsPadding: d.opset < 19,
    });
    return { inputs: [[...d.ints(2, 1, 2), ...size]], attributes: { ...attributes, count_include_pad: d.int(0, 1) } };
  },
};
