// Operators that only move, copy or drop values.
import { elementCount } from '../../../core/tensor.js';
import type { Node } from '../../format/messages.js';
import { listAttribute, numberAttribute, textAttribute } from '../../format/nodes.js';
import { fromStart, range, slicePositions, type Shape } from '../../format/shapes.js';
import type { BackwardBuilder, Rule } from './backward-builder.js';

function axisOf(node: Node, shape: Shape, fallback = 0): number {
  return fromStart(numberAttribute(node, 'axis', fallback), shape.length);
}

/** The gradient of keeping fixed `positions` along one axis of `shape`. */
function scatterPositions(
  b: BackwardBuilder,
  gradient: string,
  shape: Shape,
  axis: number,
  positions: number[],
): string {
  const { length } = positions;
  if (length === 0) return b.zeros(shape);
  if (positions.every((position, at) => position === positions[0] + at)) {
    const pads = [positions[0], shape[axis] - positions[0] - length];
    return length === shape[axis] ? gradient : b.op('Pad', [gradient, pads, '', [axis]]);
  }
  return b.scatterAlong(gradient, shape, axis, b.constant([length], BigInt64Array.from(positions, BigInt)), length);
}

/** The same for several axes, each given with its positions. */
function scatterAxes(b: BackwardBuilder, dy: string, x: string, y: string, kept: [number, number[]][]): string {
  let [gradient, shape] = [dy, b.shape(y)];
  for (const [axis, positions] of kept) {
    shape = shape.with(axis, b.shape(x)[axis]);
    gradient = scatterPositions(b, gradient, shape, axis, positions);
  }
  return gradient;
}

const reshape: Rule = (b, { x, dy }) => [b.reshape(dy, b.shape(x))];

const slice: Rule = (b, { node, x, y, dy }) => {
  const shape = b.shape(x);
  const [starts = [], ends = [], axes = range(starts.length), steps] = node.inputs
    .slice(1)
    .map((name) => b.numbers(name));
  const kept = axes.map((given, at): [number, number[]] => {
    const axis = fromStart(given, shape.length);
    return [axis, slicePositions(shape[axis], starts[at], ends[at], steps?.[at] ?? 1).slice(0, b.shape(y)[axis])];
  });
  return [scatterAxes(b, dy, x, y, kept)];
};

/** Where each padding mode reads position `at` of an axis. */
const PAD_SOURCES: Record<string, (at: number, size: number) => number> = {
  edge: (at, size) => Math.min(Math.max(at, 0), size - 1),
  wrap: (at, size) => ((at % size) + size) % size,
  reflect: (at, size) => (size === 1 ? 0 : size - 1 - Math.abs((Math.abs(at) % (2 * size - 2)) - (size - 1))),
};

const pad: Rule = (b, { node, x, y, dy }) => {
  const shape = b.shape(x);
  const pads = b.numbers(node.inputs[1]) ?? [];
  const axes = (b.numbers(node.inputs[3]) ?? range(shape.length)).map((axis) => fromStart(axis, shape.length));
  const mode = textAttribute(node, 'mode', 'constant');
  if (mode === 'constant') {
    const dx = b.op('Pad', [dy, pads.map((size) => -size), '', axes]);
    const dValue = b.sub(b.sum(dy, range(shape.length)), b.sum(dx, range(shape.length)));
    return [dx, undefined, node.inputs[2] && b.reshape(dValue, b.shape(node.inputs[2]))];
  }
  const kept = axes.map((axis, at): [number, number[]] => {
    const [before, after] = [pads[at], pads[at + axes.length]];
    const dropped = Math.max(0, -before); // Negative pads crop first.
    const size = shape[axis] - dropped - Math.max(0, -after);
    return [axis, range(b.shape(y)[axis]).map((to) => dropped + PAD_SOURCES[mode](to - before - dropped, size))];
  });
  return [scatterAxes(b, dy, x, y, kept)];
};

const gather: Rule = (b, { node, x, dy }) => {
  const shape = b.shape(x);
  const axis = axisOf(node, shape);
  const indices = node.inputs[1];
  const count = elementCount(b.shape(indices));
  if (count !== 1 || !b.trace.isFixed(indices)) return [b.scatterAlong(dy, shape, axis, indices, count)];
  const position = fromStart(b.trace.numbersOf(indices)[0], shape[axis]);
  return [scatterPositions(b, b.reshape(dy, shape.with(axis, 1)), shape, axis, [position])];
};

/** Each index tuple of a GatherND, as one position in the first axes of `shape` laid end to end. */
function flatPositions(b: BackwardBuilder, indices: string, shape: Shape, batchRank: number): string {
  const indexShape = b.shape(indices);
  const sizes = shape.slice(batchRank, batchRank + indexShape[indexShape.length - 1]);
  const strides = sizes.map((_, axis) => elementCount(sizes.slice(axis + 1)));
  const withinBatch = b.sum(b.op('Mul', [b.op('Mod', [indices, sizes]), strides]), [-1]);
  const batches = elementCount(shape.slice(0, batchRank));
  const starts = BigInt64Array.from(range(batches), (batch) => BigInt(batch * elementCount(sizes)));
  return b.add(b.op('Reshape', [withinBatch, [batches, -1]]), b.constant([batches, 1], starts));
}

const gatherND: Rule = (b, { node, x, dy }) => {
  const [shape, indexShape] = node.inputs.map((name) => b.shape(name));
  const batchRank = numberAttribute(node, 'batch_dims', 0);
  const indexedRank = batchRank + indexShape[indexShape.length - 1];
  const flatShape = [elementCount(shape.slice(0, indexedRank)), ...shape.slice(indexedRank)];
  const positions = flatPositions(b, node.inputs[1], shape, batchRank);
  return [b.reshape(b.scatterAlong(dy, flatShape, 0, positions, elementCount(indexShape.slice(0, -1))), b.shape(x))];
};

/** ScatterND and ScatterElements, which overwrite, add, or keep the largest or smallest value. */
function scatter(gatherType: string): Rule {
  return (b, { node, x, y, dy }) => {
    const [, indices, updates] = node.inputs;
    const attributes = gatherType === 'GatherElements' ? { axis: numberAttribute(node, 'axis', 0) } : undefined;
    const reduction = textAttribute(node, 'reduction', 'none');
    if (reduction === 'max' || reduction === 'min') {
      // Values that tie share the gradient evenly, as in PyTorch.
      const gathered = (value: string): string => b.op(gatherType, [value, indices], attributes);
      const [isKept, isWinner] = [b.mask('Equal', x, y), b.mask('Equal', updates, gathered(y))];
      const share = b.div(
        dy,
        b.op(node.opType ?? '', [isKept, indices, isWinner], { ...attributes, reduction: 'add' }),
      );
      return [b.mul(share, isKept), undefined, b.mul(gathered(share), isWinner)];
    }
    return [
      reduction === 'none' ? b.op(node.opType ?? '', [dy, indices, b.zeros(b.shape(updates))], attributes) : dy,
      undefined,
      b.op(gatherType, [dy, indices], attributes),
    ];
  };
}

export const MOVEMENT_RULES: Record<string, Rule> = {
  Reshape: reshape,
  Flatten: reshape,
  Squeeze: reshape,
  Unsqueeze: reshape,
  Transpose: (b, { node, x, dy }) => {
    const axes = range(b.shape(x).length);
    const perm = listAttribute(node, 'perm') ?? axes.toReversed();
    const inverse = axes.map((axis) => perm.indexOf(axis));
    return [b.transpose(dy, inverse)];
  },
  Expand: (b, { x, y, dy }) => [b.unbroadcast(dy, b.shape(y), b.shape(x))],
  Tile: (b, { x, y, dy }) => {
    const shape = b.shape(x);
    const tiledShape = shape.flatMap((size, axis) => [b.shape(y)[axis] / size, size]);
    const repeatAxes = shape.map((_, axis) => 2 * axis);
    return [b.reshape(b.sum(b.reshape(dy, tiledShape), repeatAxes), shape)];
  },
  Concat: (b, { node, y, dy }) => {
    const axis = axisOf(node, b.shape(y));
    let end = 0;
    return node.inputs.map((name) => {
      const size = b.shape(name)[axis];
      end += size;
      return b.slice(dy, axis, end - size, size);
    });
  },
  Split: (b, { node, x, outputGrads }) => {
    const parts = node.outputs.map((name, slot) => outputGrads[slot] ?? b.zeros(b.shape(name)));
    return [b.op('Concat', parts, { axis: axisOf(node, b.shape(x)) })];
  },
  Slice: slice,
  Pad: pad,
  Trilu: (b, { node, dy }) => [b.op('Trilu', node.inputs.with(0, dy), { upper: numberAttribute(node, 'upper', 1) })],
  Gather: gather,
  GatherND: gatherND,
  GatherElements: (b, { node, x, dy }) => [b.scatterElements(dy, b.shape(x), axisOf(node, b.shape(x)), node.inputs[1])],
  TopK: (b, { node, x, dy }) => [b.scatterElements(dy, b.shape(x), axisOf(node, b.shape(x), -1), node.outputs[1])],
  ScatterND: scatter('GatherND'),
  ScatterElements: scatter('GatherElements'),
};
