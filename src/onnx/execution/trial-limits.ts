// What a trial run may cost, and which models are so plainly small that they need no child process to hold them to it.
import { bytesPerElement, elementCount, type NumericDType, type TensorSpec } from '../../core/tensor.js';
import type { AnalyzedGraph } from '../analysis/analyzed-graph.js';
import type { Node } from '../format/messages.js';
import { numberAttribute, operatorOf } from '../format/nodes.js';
import type { Shape } from '../format/shapes.js';
import type { TrialLimits } from '../runtime/trial-process.js';

const MIB = 2 ** 20;
export const BASE_TRIAL_BYTES = 512 * MIB;
const BASE_TRIAL_MS = 5000;
/** A graph whose values add up to fewer than this takes neither long nor much memory. */
const MAX_SMALL_VALUES = 2 ** 22;

export type InputShape = TensorSpec & { shape: Shape };

export function bytesOfInputs(inputs: readonly InputShape[]): number {
  return inputs.reduce(
    (sum, { dtype, shape }) => sum + elementCount(shape) * bytesPerElement(dtype as NumericDType),
    0,
  );
}

/** A trial keeps every value, so the limits grow with the weights and with the size of a row, such as an image. */
export function trialLimits({ stored }: AnalyzedGraph, inputs: readonly InputShape[]): TrialLimits {
  const weightBytes = [...stored.values()].reduce((sum, { dims }) => sum + 4 * elementCount(dims), 0);
  const extraBytes = 8 * weightBytes + 256 * Math.min(bytesOfInputs(inputs), 8 * MIB);
  return { bytes: BASE_TRIAL_BYTES + extraBytes, cpuMs: BASE_TRIAL_MS + (10 * extraBytes) / MIB };
}

const NEVER_GROWS = new RegExp(
  '^(Identity|Cast|CastLike|Dropout|Reshape|Flatten|Squeeze|Unsqueeze|Transpose|Slice|Split|Neg|Abs|Exp|Log|Sqrt|Erf|' +
    'Clip|Not|Tanh|Sigmoid|Softplus|(Leaky|P)?Relu|[GS]elu|Elu|(Log)?Softmax|(Batch|Layer)Normalization|Reduce\\w+)$',
);
const BROADCASTS = /^(Add|Sub|Mul|Div|Pow|Sum|Max|Min|Where|And|Or|Equal|(Less|Greater)(OrEqual)?)$/;
const MAX_RANK = 32;

/** An upper bound on the number of values in each of a node's outputs, from such bounds on its inputs. */
function outputBound(node: Node, counts: number[], storedShapes: (Shape | undefined)[]): number {
  const operator = operatorOf(node);
  const [table, matrix] = storedShapes;
  if (NEVER_GROWS.test(operator)) return counts[0];
  if (operator === 'Shape') return MAX_RANK;
  if (operator === 'Concat') return counts.reduce((sum, count) => sum + count, 0);
  if (operator === 'Gather' && table)
    return (counts[0] / (table.at(numberAttribute(node, 'axis', 0)) ?? 1)) * counts[1];
  if ((operator === 'Gemm' || operator === 'MatMul') && matrix?.length === 2) {
    const [inner, width] = numberAttribute(node, 'transB', 0) ? matrix.toReversed() : matrix;
    return (counts[0] / inner) * width;
  }
  return BROADCASTS.test(operator) || /^(Gather|Gemm|MatMul)$/.test(operator) ? elementCount(counts) : Infinity;
}

/** True for the built-in network and most plain ones. False says only that the bounds here are too loose to tell. */
export function isPlainlySmall({ nodes, stored }: AnalyzedGraph, inputs: readonly InputShape[]): boolean {
  const bounds = new Map(inputs.map(({ name, shape }) => [name, elementCount(shape)]));
  for (const [name, { dims }] of stored) bounds.set(name, elementCount(dims) || Infinity);
  let total = 0;
  for (const node of nodes) {
    const counts = node.inputs.map((name) => bounds.get(name) ?? 1);
    const storedShapes = node.inputs.map((name) => stored.get(name)?.dims);
    const bound = outputBound(node, counts, storedShapes);
    for (const name of node.outputs) if (name) bounds.set(name, bound);
    total += bound;
  }
  return total < MAX_SMALL_VALUES;
}
