import { elementCount } from '../../../core/tensor.js';
import type { Node } from '../../format/messages.js';
import { listAttribute, numberAttribute, operatorOf } from '../../format/nodes.js';
import { fromStart, range } from '../../format/shapes.js';
import type { BackwardBuilder, Rule } from './backward-builder.js';

/** `y` and `dy` have the reduced axes back, with size 1, so that they broadcast against `x`. */
interface Reduction {
  x: string;
  y: string;
  dy: string;
  axes: number[];
}

function reducedAxes(b: BackwardBuilder, node: Node, rank: number): number[] {
  if (operatorOf(node).startsWith('Global')) return range(rank).slice(2);
  // The axes moved from an attribute to an input in opset 13 for ReduceSum, and in 18 for the rest.
  const axes = listAttribute(node, 'axes') ?? b.numbers(node.inputs[1]) ?? [];
  if (axes.length > 0) return axes.map((axis) => fromStart(axis, rank));
  return numberAttribute(node, 'noop_with_empty_axes', 0) ? [] : range(rank);
}

function reducing(rule: (b: BackwardBuilder, reduction: Reduction) => string): Rule {
  return (b, { node, x, y, dy }) => {
    const axes = reducedAxes(b, node, b.shape(x).length);
    const keptShape = b.shape(x).map((size, axis) => (axes.includes(axis) ? 1 : size));
    return [rule(b, { x, y: b.reshape(y, keptShape), dy: b.reshape(dy, keptShape), axes })];
  };
}

/** Repeats along the reduced axes only: naming the batch's size would tie the session to it. */
function spread(b: BackwardBuilder, gradient: string, { x, axes }: Reduction): string {
  return b.op('Expand', [gradient, b.shape(x).map((size, axis) => (axes.includes(axis) ? size : 1))]);
}

const mean = reducing((b, reduction) => {
  const count = elementCount(reduction.axes.map((axis) => b.shape(reduction.x)[axis]));
  return spread(b, b.div(reduction.dy, count), reduction);
});

/** Values that tie share the gradient evenly, as with PyTorch's amax. */
const extremum = reducing((b, { x, y, dy, axes }) => {
  const winners = b.mask('Equal', x, y);
  return b.zeroWith(winners, b.mul(winners, b.div(dy, b.sum(winners, axes))));
});

/** The product of the other factors, without dividing by a zero. */
const product = reducing((b, { x, dy, axes }) => {
  const isZero = b.mask('Equal', x, 0);
  const nonZero = b.add(x, isZero);
  const others = b.div(b.op('ReduceProd', [nonZero, axes], { noop_with_empty_axes: 1 }), nonZero);
  return b.mul(dy, others, b.mask('Equal', b.sum(isZero, axes), isZero));
});

export const REDUCTION_RULES: Record<string, Rule> = {
  ReduceSum: reducing((b, reduction) => spread(b, reduction.dy, reduction)),
  ReduceMean: mean,
  GlobalAveragePool: mean,
  ReduceMax: extremum,
  ReduceMin: extremum,
  GlobalMaxPool: extremum,
  ReduceProd: product,
  ReduceL1: reducing((b, { x, dy }) => b.zeroWith(x, b.mul(dy, b.op('Sign', [x])))),
  ReduceL2: reducing((b, { x, y, dy }) => b.zeroWith(x, b.mul(x, b.div(dy, b.add(y, b.mask('Equal', y, 0)))))),
  ReduceSumSquare: reducing((b, { x, dy }) => b.mul(dy, 2, x)),
  ReduceLogSumExp: reducing((b, { x, y, dy }) => b.zeroWith(dy, b.mul(dy, b.op('Exp', [b.sub(x, y)])))),
  CumSum: (b, { node, dy }) => {
    const reverse = 1 - numberAttribute(node, 'reverse', 0);
    return [b.op('CumSum', node.inputs.with(0, dy), { reverse, exclusive: numberAttribute(node, 'exclusive', 0) })];
  },
  Softmax: (b, { node, y, dy }) => {
    // Attention replaces the NaN of a row that is wholly masked, and PyTorch gives that row no gradient.
    const p = b.hasSingularities ? b.op('Where', [b.op('IsNaN', [y]), 0, y]) : y;
    return [b.mul(p, b.sub(dy, b.sum(b.mul(dy, p), [numberAttribute(node, 'axis', -1)])))];
  },
  LogSoftmax: (b, { node, y, dy }) => [
    b.sub(dy, b.mul(b.op('Exp', [y]), b.sum(dy, [numberAttribute(node, 'axis', -1)]))),
  ],
};
