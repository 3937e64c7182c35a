import { elementCount } from '../../../core/tensor.js';
import { GraphBuilder, type Operand } from '../../format/graph-builder.js';
import type { Node, ValueInfo } from '../../format/messages.js';
import { DATA_TYPES, makeValueInfo } from '../../format/tensors.js';
import { makeNode } from '../../format/nodes.js';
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
  /** `hasSingularities` says that the graph has an operator which can make infinity or NaN from ordinary values. */
  constructor(
    readonly trace: Trace,
    readonly hasSingularities: boolean,
  ) {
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

  /** The gradient where the comparison holds and 0 elsewhere, even if it is infinite there. */
  keepWhere(gradient: string, comparison: string, a: Operand, b: Operand): string {
    if (!this.hasSingularities) return this.mul(gradient, this.mask(comparison, a, b));
    return this.op('Where', [this.op(comparison, [a, b]), gradient, 0]);
  }

  /** `value`, but 0 wherever `factor` is 0. This keeps 0 times infinity from becoming NaN. */
  zeroWith(factor: string, value: string): string {
    return this.hasSingularities ? this.op('Where', [this.op('Equal', [factor, 0]), 0, value]) : value;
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

  /**
   * Runs `body` for each step along axis 0 of `sequences`. It returns the next states, then values to collect from every
   * step. The result is the last states, then what was collected. States and steps are matrices.
   */
  scan(
    states: string[],
    sequences: string[],
    isReversed: boolean,
    body: (states: string[], step: string[]) => string[],
  ): string[] {
    const inputs = [...states, ...sequences].map(() => this.freshName());
    const firstNode = this.nodes.length;
    // A subgraph's outputs must be distinct.
    const results = body(inputs.slice(0, states.length), inputs.slice(states.length)).map((name, at, all) =>
      all.indexOf(name) < at ? this.op('Identity', [name]) : name,
    );
    const declare = (names: string[]): ValueInfo[] => names.map((name) => makeValueInfo(name, 'float32', [null, null]));
    const nodes = this.nodes.splice(firstNode);
    const outputs = results.map(() => this.freshName());
    this.nodes.push(
      makeNode('Scan', [...states, ...sequences], outputs, {
        body: { name: this.freshName(), nodes, initializers: [], inputs: declare(inputs), outputs: declare(results) },
        num_scan_inputs: sequences.length,
        scan_input_directions: filled(sequences.length, Number(isReversed)),
        scan_output_directions: filled(results.length - states.length, Number(isReversed)),
      }),
    );
    return outputs;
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
  sumRows(matrix: string): string {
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
