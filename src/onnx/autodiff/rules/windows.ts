// Convolution and pooling, over any number of spatial axes.
import { elementCount } from '../../../core/tensor.js';
import type { Node } from '../../format/messages.js';
import { listAttribute, numberAttribute, textAttribute } from '../../format/nodes.js';
import { filled, range, type Shape } from '../../format/shapes.js';
import type { BackwardBuilder, Rule } from './backward-builder.js';

/** Each list has one entry for each spatial axis. */
interface Windows {
  inputSize: Shape;
  outputSize: Shape;
  kernel: Shape;
  strides: number[];
  dilations: number[];
  before: number[];
  /** How far the last window reaches past the input; negative if it stops short. */
  after: number[];
}

function windowsOf(b: BackwardBuilder, node: Node, kernel: Shape): Windows {
  const [inputSize, outputSize] = [node.inputs[0], node.outputs[0]].map((name) => b.shape(name).slice(2));
  const strides = listAttribute(node, 'strides') ?? filled(kernel.length, 1);
  const dilations = listAttribute(node, 'dilations') ?? filled(kernel.length, 1);
  const excess = kernel.map(
    (size, axis) => (outputSize[axis] - 1) * strides[axis] + (size - 1) * dilations[axis] + 1 - inputSize[axis],
  );
  const autoPad = textAttribute(node, 'auto_pad', 'NOTSET');
  const before = excess.map((total, axis) => {
    if (!autoPad.startsWith('SAME')) return listAttribute(node, 'pads')?.[axis] ?? 0;
    return Math.floor((Math.max(0, total) + Number(autoPad === 'SAME_LOWER')) / 2);
  });
  const after = excess.map((total, axis) => total - before[axis]);
  return { inputSize, outputSize, kernel, strides, dilations, before, after };
}

/** Hands each output's gradient back to the inputs in its window. */
function convolveBackward(b: BackwardBuilder, dy: string, weights: string, group: number, windows: Windows): string {
  const { strides, dilations, before, after } = windows;
  const covered = b.op('ConvTranspose', [dy, weights], { strides, dilations, group });
  const pads = [0, 0, ...before, 0, 0, ...after].map((size) => -size);
  return pads.some((size) => size !== 0) ? b.op('Pad', [covered, pads]) : covered;
}

/** The weights' gradient is itself a convolution, in which batch and channels, and strides and dilations, swap. */
function weightGradient(b: BackwardBuilder, x: string, dy: string, group: number, windows: Windows): string {
  const { inputSize, kernel, strides, dilations, before, after } = windows;
  const [batch, channels] = b.shape(x);
  const spatial = range(kernel.length).map((axis) => axis + 2);
  const swap = [1, 0, ...spatial];
  const grouped = b.transpose(b.op('Reshape', [x, [0, group, channels / group, -1]]), [2, 1, 0, 3]);
  const images = b.reshape(grouped, [channels / group, group * batch, ...inputSize]);
  const pads = [...before, ...after.map((size) => Math.max(0, size))];
  const swept = b.op('Conv', [images, b.transpose(dy, swap)], { strides: dilations, dilations: strides, pads, group });
  return b.transpose(b.op('Slice', [swept, filled(kernel.length, 0), kernel, spatial]), swap);
}

const conv: Rule = (b, { node, x, y, dy }) => {
  const weights = node.inputs[1];
  const windows = windowsOf(b, node, b.shape(weights).slice(2));
  const group = numberAttribute(node, 'group', 1);
  return [
    convolveBackward(b, dy, weights, group, windows),
    weightGradient(b, x, dy, group, windows),
    b.op('ReduceSum', [dy, range(b.shape(y).length).toSpliced(1, 1)], { keepdims: 0 }),
  ];
};

/** Windows may overlap, so gradients add up at each winner; MaxUnpool would overwrite them. */
const maxPool: Rule = (b, { node, x, y, dy }) => {
  const winners = b.freshName('int64');
  const attributes = node.attributes.filter(({ name }) => name !== 'storage_order');
  b.nodes.push({ opType: 'MaxPool', inputs: [x], outputs: [b.freshName(), winners], attributes });
  const [flatDy, flatWinners] = [dy, winners].map((value) => b.reshape(value, [elementCount(b.shape(y))]));
  return [b.reshape(b.scatterElements(flatDy, [elementCount(b.shape(x))], 0, flatWinners), b.shape(x))];
};

/** For each window, the number that its sum is divided by. What ceil_mode adds past the padding never counts. */
function divisorsOf(node: Node, windows: Windows): Float32Array {
  const { inputSize, outputSize, kernel, strides, dilations, before, after } = windows;
  const isPaddingCounted = numberAttribute(node, 'count_include_pad', 0) === 1;
  const isSame = textAttribute(node, 'auto_pad', 'NOTSET').startsWith('SAME');
  const counts = outputSize.map((size, axis) => {
    const padAfter = isSame ? after[axis] : (listAttribute(node, 'pads')?.[axis + kernel.length] ?? 0);
    const [low, high] = isPaddingCounted ? [-before[axis], inputSize[axis] + padAfter] : [0, inputSize[axis]];
    return range(size).map((window) => {
      const taps = range(kernel[axis]).map((tap) => window * strides[axis] - before[axis] + tap * dilations[axis]);
      return Math.max(1, taps.filter((position) => position >= low && position < high).length);
    });
  });
  return Float32Array.from(counts.reduce((outer, inner) => outer.flatMap((p) => inner.map((q) => p * q))));
}

const averagePool: Rule = (b, { node, x, y, dy }) => {
  const windows = windowsOf(b, node, listAttribute(node, 'kernel_shape') ?? []);
  const { kernel, outputSize } = windows;
  const [batch, channels] = b.shape(y);
  const divided = b.div(dy, b.constant(outputSize, divisorsOf(node, windows)));
  const shares = b.reshape(divided, [batch * channels, 1, ...outputSize]);
  const ones = b.constant([1, 1, ...kernel], new Float32Array(elementCount(kernel)).fill(1));
  return [b.reshape(convolveBackward(b, shares, ones, 1, windows), b.shape(x))];
};

export const WINDOW_RULES: Record<string, Rule> = { Conv: conv, MaxPool: maxPool, AveragePool: averagePool };
