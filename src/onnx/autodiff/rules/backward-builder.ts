import { elementCount } from '../../../core/tensor.js';
import { GraphBuilder, type Operand } from '../../format/graph-builder.js';
import type { Node } from '../../format/messages.js';
import { DATA_TYPES } from '../../format/tensors.js';
import { filled, range, sameShape, type Shape } from '../../format/shapes.js';
import type { Trace } from '../../format/trace.js';

/** Backward nodes run in sessions of their own, so rules write this opset whatever the model's is. */
export const BACKWARD_OPSET = 21;

export interface RuleInput {
  node: Node;
  /** The names of the node's first input and first output, and of that output's gradient. */
  x: string;
  y: string;
  dy: string;
  /** The gradient of each output, where it has one. */
  outputGrads: (string | undefined)[];
}

/** Returns the gradient of each input, in that input's shape. Gradients that nobody needs are pruned later. */
export type Rule = (b: BackwardBuilder, input: RuleInput) => (string | undefined)[];

/** Helpers with which the gradient rules add nodes. Shapes are known for the values of the forward pass. */
export class BackwardBuilder extends GraphBuilder {
  constructor(readonly trace: Trace) {
    super('fedbridge/backward/');
    for (const [name, { dtype }] of trace.values) this.dtypes.set(name, dtype);
  }

  shape(name: string): Shape {
    return this.trace.shapeOf(name);
  }

  /** The values of an optional input that holds axes, bounds or sizes. */
  numbers(name: string | undefined): number[] | undefined {
    return name ? this.trace.numbersOf(name) : undefined;
  }

  add(a: Operand, b: Operand): string {
    return this.op('Add', [a, b]);
  }

  sub(a: Operand, b: Operand): string {
    return this.op('Sub', [a, b]);
  }

  mul(first: Operand, ...factors: Operand[]): string {
    return factors.reduce(
      (product, factor) => (factor === 1 ? product : this.op('Mul', [product, factor])),
      first,
    ) as string;
  }

  div(a: Operand, b: Operand): string {
    return this.op('Div', [a, b]);
  }

  toFloat(value: string): string {
    return this.op('Cast', [value], { to: DATA_TYPES.float32 });
  }

  /** 1 where the comparison holds and 0 elsewhere. Multiplying by it is faster than Where. */
  mask(comparison: string, a: Operand, b: Operand): string {
    return this.toFloat(this.op(comparison, [a, b]));
  }

  zeros(shape: Shape): string {
    return this.op('Expand', [0, shape]);
  }

  /** Leaves the first size open where it can, so that batches of different sizes share a session. */
  reshape(value: string, shape: Shape): string {
    const isOpen = shape.length > 0 && !shape.includes(0);
    return this.op('Reshape', [value, isOpen ? shape.with(0, -1) : shape], { allowzero: Number(!isOpen) });
  }

  transpose(value: string, perm: readonly number[]): string {
    return this.op('Transpose', [value], { perm });
  }

  slice(value: string, axis: number, start: number, length: number): string {
    return this.op('Slice', [value, [start], [start + length], [axis]]);
  }

  /** Keeps the summed axes, with size 1. */
  sum(value: string, axes: readonly number[]): string {
    return axes.length === 0 ? value : this.op('ReduceSum', [value, axes]);
  }

  mean(value: string, axes: readonly number[]): string {
    return this.op('ReduceMean', [value, axes]);
  }

  /** Undoes broadcasting: sums a gradient of the shape `from` down to the shape `to`. */
  unbroadcast(gradient: string, from: Shape, to: Shape): string {
    if (sameShape(from, to)) return gradient;
    if (from.length === 2 && sameShape(from.slice(1), to)) return this.sumRows(gradient);
    const padded = [...filled(from.length - to.length, 1), ...to];
    const axes = range(from.length).filter((axis) => padded[axis] === 1);
    const summed = this.sum(gradient, axes);
    return from.length === to.length ? summed : this.reshape(summed, to);
  }

  /** A bias's gradient. The runtime's ReduceSum walks down each column, which takes four times as long as this product. */
  private sumRows(matrix: string): string {
    const ones = this.op('Expand', [1, this.op('Shape', [matrix], { end: 1 })]);
    return this.op('MatMul', [ones, matrix]);
  }

  /** The reverse of Gather: adds the slices of `gradient` into zeros of `shape`, at `count` positions along `axis`. */
  scatterAlong(gradient: string, shape: Shape, axis: number, positions: string, count: number): string {
    const [outer, inner] = [elementCount(shape.slice(0, axis)), elementCount(shape.slice(axis + 1))];
    const indices = this.op('Expand', [this.reshape(positions, [1, count, 1]), [outer, count, inner]]);
    const updates = this.reshape(gradient, [outer, count, inner]);
    return this.reshape(this.scatterElements(updates, [outer, shape[axis], inner], 1, indices), shape);
  }

  /** ScatterND would do with fewer indices, but its threads race on repeated ones. */
  scatterElements(gradient: string, shape: Shape, axis: number, indices: string): string {
    return this.op('ScatterElements', [this.zeros(shape), indices, gradient], { axis, reduction: 'add' });
  }
}
