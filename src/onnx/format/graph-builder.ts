import type { DType } from '../../core/tensor.js';
import type { Node, OnnxTensor } from './messages.js';
import { makeNode, type Attributes } from './nodes.js';
import { dtypeOf, makeTensor } from './tensors.js';

/** A value's name. A number stands for a float32 scalar, and a list for an int64 vector. */
export type Operand = string | number | readonly number[];

const COMPARISONS = new Set(['Equal', 'Greater', 'GreaterOrEqual', 'Less', 'LessOrEqual']);

/** Collects new nodes and constants, under fresh names. */
export class GraphBuilder {
  readonly nodes: Node[] = [];
  readonly constants: OnnxTensor[] = [];
  /** The dtype of each value made here, and of those that the caller adds. */
  readonly dtypes = new Map<string, DType>();
  private nameCount = 0;

  constructor(private readonly prefix: string) {}

  freshName(dtype: DType = 'float32'): string {
    const name = `${this.prefix}${this.nameCount++}`;
    this.dtypes.set(name, dtype);
    return name;
  }

  constant(shape: readonly number[], data: Float32Array | BigInt64Array): string {
    const name = this.freshName(data instanceof Float32Array ? 'float32' : 'int64');
    this.constants.push(makeTensor(name, shape, data));
    return name;
  }

  /** Adds a node with one output, and returns that output's name. */
  op(opType: string, operands: Operand[], attributes: Attributes = {}): string {
    const inputs = operands.map((operand) => this.nameOf(operand));
    const output = this.freshName(this.resultDType(opType, inputs, attributes));
    this.nodes.push(makeNode(opType, inputs, [output], attributes));
    return output;
  }

  private nameOf(operand: Operand): string {
    if (typeof operand === 'string') return operand;
    if (typeof operand === 'number') return this.constant([], Float32Array.of(operand));
    return this.constant([operand.length], BigInt64Array.from(operand, BigInt));
  }

  private resultDType(opType: string, inputs: string[], attributes: Attributes): DType | undefined {
    if (COMPARISONS.has(opType)) return 'bool';
    if (opType === 'Shape') return 'int64';
    if (opType === 'Cast') return dtypeOf(attributes.to as number);
    return this.dtypes.get(inputs[opType === 'Where' ? 1 : 0]);
  }
}
