// Convolution, pooling and resizing, over any number of spatial axes.
import { elementCount } from '../../../core/tensor.js';
import type { Node } from '../../format/messages.js';
import { listAttribute, numberAttribute, textAttribute } from '../../format/nodes.js';
import { filled, fromStart, range, sameShape, type Shape } from '../../format/shapes.js';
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

/** The padding that `auto_pad` stands for. ONNX Runtime leaves dilations out of it, and lets it be negative. */
function samePadding(
  node: Node,
  inputSize: Shape,
  kernel: Shape,
  strides: number[],
): Pick<Windows, 'before' | 'after'> {
  const isLower = textAttribute(node, 'auto_pad', '') === 'SAME_LOWER';
  const totals = inputSize.map(
    (size, axis) => (Math.ceil(size / strides[axis]) - 1) * strides[axis] + kernel[axis] - size,
  );
  // A Conv crops one less than a pool does.
  const excess = totals.map((total) => (total < 0 && node.opType === 'Conv' ? total + 1 : total));
  const before = excess.map((total) => Math.trunc((total + Number(isLower)) / 2));
  return { before, after: totals.map((total, axis) => total - before[axis]) };
}

function windowsOf(b: BackwardBuilder, node: Node, kernel: Shape): Windows {
  const [inputSize, outputSize] = [node.inputs[0], node.outputs[0]].map((name) => b.shape(name).slice(2));
  const strides = listAttribute(node, 'strides') ?? filled(kernel.length, 1);
  const dilations = listAttribute(node, 'dilations') ?? filled(kernel.length, 1);
  const excess = kernel.map(
    (size, axis) => (outputSize[axis] - 1) * strides[axis] + (size - 1) * dilations[axis] + 1 - inputSize[axis],
  );
  const autoPad = textAttribute(node, 'auto_pad', 'NOTSET');
  const before = autoPad.startsWith('SAME')
    ? samePadding(node, inputSize, kernel, strides).before
    : kernel.map((_, axis) => listAttribute(node, 'pads')?.[axis] ?? 0);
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
  const pads = [...before, ...after].map((size) => Math.max(0, size));
  const starts = before.map((size) => Math.max(0, -size));
  const cropped = starts.some(Boolean) ? b.op('Slice', [images, starts, inputSize, spatial]) : images;
  const swept = b.op('Conv', [cropped, b.transpose(dy, swap)], { strides: dilations, dilations: strides, pads, group });
  return b.transpose(b.op('Slice', [swept, filled(kernel.length, 0), kernel, spatial]), swap);
}

function biasGradient(b: BackwardBuilder, y: string, dy: string): string {
  return b.op('ReduceSum', [dy, range(b.shape(y).length).toSpliced(1, 1)], { keepdims: 0 });
}

const conv: Rule = (b, { node, x, y, dy }) => {
  const weights = node.inputs[1];
  const windows = windowsOf(b, node, b.shape(weights).slice(2));
  const group = numberAttribute(node, 'group', 1);
  return [
    convolveBackward(b, dy, weights, group, windows),
    weightGradient(b, x, dy, group, windows),
    biasGradient(b, y, dy),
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
function divisorsOf(node: Node, windows: Windows, padsAfter: number[]): Float32Array {
  const { inputSize, outputSize, kernel, strides, dilations, before } = windows;
  const isPaddingCounted = numberAttribute(node, 'count_include_pad', 0) === 1;
  const counts = outputSize.map((size, axis) => {
    const [low, high] = isPaddingCounted
      ? [-before[axis], inputSize[axis] + padsAfter[axis]]
      : [0, inputSize[axis] + Math.min(0, padsAfter[axis])];
    return range(size).map((window) => {
      const taps = range(kernel[axis]).map((tap) => window * strides[axis] - before[axis] + tap * dilations[axis]);
      return Math.max(1, taps.filter((position) => position >= low && position < high).length);
    });
  });
  return Float32Array.from(counts.reduce((outer, inner) => outer.flatMap((p) => inner.map((q) => p * q))));
}

const averagePool: Rule = (b, { node, x, y, dy }) => {
  const windows = windowsOf(b, node, listAttribute(node, 'kernel_shape') ?? []);
  const { inputSize, kernel, strides, outputSize } = windows;
  const padsAfter = textAttribute(node, 'auto_pad', 'NOTSET').startsWith('SAME')
    ? samePadding(node, inputSize, kernel, strides).after
    : kernel.map((_, axis) => listAttribute(node, 'pads')?.[kernel.length + axis] ?? 0);
  const [batch, channels] = b.shape(y);
  const divided = b.div(dy, b.constant(outputSize, divisorsOf(node, windows, padsAfter)));
  const shares = b.reshape(divided, [batch * channels, 1, ...outputSize]);
  const ones = b.constant([1, 1, ...kernel], new Float32Array(elementCount(kernel)).fill(1));
  // Negative padding hides the end of the input even from a dilated window that reaches it.
  const hidden = padsAfter.map((size) => Math.max(0, -size));
  const spread = convolveBackward(b, shares, ones, 1, {
    ...windows,
    after: windows.after.map((size, axis) => size + hidden[axis]),
  });
  const whole = hidden.some(Boolean) ? b.op('Pad', [spread, [...filled(kernel.length + 4, 0), ...hidden]]) : spread;
  return [b.reshape(whole, b.shape(x))];
};

/** What a ConvTranspose crops from the start of each axis of its full result, whose sizes are `fullSize`. */
function croppedBefore(node: Node, fullSize: Shape, outputSize: Shape): number[] {
  const autoPad = textAttribute(node, 'auto_pad', 'NOTSET');
  return fullSize.map((size, axis) => {
    if (!autoPad.startsWith('SAME') && !listAttribute(node, 'output_shape'))
      return listAttribute(node, 'pads')?.[axis] ?? 0;
    const total = Math.max(0, size + (listAttribute(node, 'output_padding')?.[axis] ?? 0) - outputSize[axis]);
    return Math.floor((total + Number(autoPad !== 'SAME_UPPER')) / 2);
  });
}

/** The reverse of a Conv from this node's output to its input, so its gradients are that Conv and its weights' gradient. */
const convTranspose: Rule = (b, { node, x, y, dy }) => {
  const weights = node.inputs[1];
  const [xSize, ySize, kernel] = [x, y, weights].map((name) => b.shape(name).slice(2));
  const [strides, dilations] = ['strides', 'dilations'].map(
    (name) => listAttribute(node, name) ?? filled(kernel.length, 1),
  );
  const group = numberAttribute(node, 'group', 1);
  const fullSize = xSize.map((size, axis) => (size - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1);
  const before = croppedBefore(node, fullSize, ySize);
  const after = fullSize.map((size, axis) => size - before[axis] - ySize[axis]);
  const fullDy = b.op('Pad', [dy, [0, 0, ...before, 0, 0, ...after]]);
  b.trace.values.set(fullDy, { dtype: 'float32', shape: [...b.shape(y).slice(0, 2), ...fullSize] });
  const none = filled(kernel.length, 0);
  const windows = { inputSize: fullSize, outputSize: xSize, kernel, strides, dilations, before: none, after: none };
  return [
    b.op('Conv', [fullDy, weights], { strides, dilations, group }),
    weightGradient(b, fullDy, x, group, windows),
    biasGradient(b, y, dy),
  ];
};

/**
 * Resize is linear and works on each axis apart. Resizing an identity matrix gives an axis's weights exactly as the
 * runtime has them, in every mode.
 */
const resize: Rule = (b, { node, x, y, dy }) => {
  const [from, to] = [b.shape(x), b.shape(y)];
  if (sameShape(from, to)) return [dy];
  const axes = listAttribute(node, 'axes')?.map((axis) => fromStart(axis, from.length)) ?? range(from.length);
  const scales = b.numbers(node.inputs[2]) ?? [];
  const attributes = node.attributes.filter(({ name }) => name !== 'axes');
  let gradient = dy;
  for (const [at, axis] of axes.entries()) {
    const size = from[axis];
    if (size === to[axis] && (scales[at] ?? 1) === 1) continue;
    const identity = b.op('Unsqueeze', [b.op('EyeLike', [b.zeros([size, size])]), [1, 2]]);
    // The axis of size 1 is doubled, since the runtime merely copies a tensor whose shape would stay the same.
    const target =
      scales.length > 0
        ? [b.constant([4], Float32Array.of(1, 1, 2, scales[at]))]
        : ['', b.constant([4], BigInt64Array.from([size, 1, 2, to[axis]], BigInt))];
    const resized = b.freshName();
    b.nodes.push({ opType: 'Resize', inputs: [identity, '', ...target], outputs: [resized], attributes });
    const weights = b.transpose(b.reshape(b.slice(resized, 2, 0, 1), [size, to[axis]]), [1, 0]);
    const swap = range(from.length)
      .with(axis, from.length - 1)
      .with(-1, axis);
    gradient = b.transpose(b.op('MatMul', [b.transpose(gradient, swap), weights]), swap);
  }
  return [gradient];
};

export const WINDOW_RULES: Record<string, Rule> = {
  Conv: conv,
  ConvTranspose: convTranspose,
  Resize: resize,
  MaxPool: maxPool,
  AveragePool: averagePool,
};
