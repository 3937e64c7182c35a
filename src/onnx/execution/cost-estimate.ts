import { elementCount } from '../../core/tensor.js';
import type { AnalyzedGraph } from '../analysis/analyzed-graph.js';
import type { Node } from '../format/messages.js';
import { numberAttribute, operatorOf, subgraphsOf, textAttribute } from '../format/nodes.js';
import { einsumTerms } from '../autodiff/rules/products.js';
import type { Shape } from '../format/shapes.js';
import type { Trace } from '../format/trace.js';

// One core of an ordinary server, roughly.
const PRODUCTS_PER_MS = 2e7;
const VALUES_PER_MS = 1e6;
/** Shapes say little of a loop's work, so it is taken to be slow. */
const LOOP_SLOWDOWN = 1000;
/** A recurrent layer's products are small, and its gates add to them. */
const RECURRENT_SLOWDOWN = 3;

function multiplications(node: Node, shapes: Shape[], outputCount: number): number {
  const [first = [], second = []] = shapes;
  switch (operatorOf(node)) {
    case 'MatMul':
      return outputCount * (first.at(-1) ?? 1);
    case 'Gemm':
      return outputCount * first[numberAttribute(node, 'transA', 0) ? 0 : 1];
    case 'Conv':
      return outputCount * elementCount(second.slice(1));
    case 'ConvTranspose':
      return elementCount(first) * elementCount(second.slice(1));
    case 'LSTM':
    case 'GRU':
    case 'RNN':
      return RECURRENT_SLOWDOWN * first[0] * first[1] * (elementCount(second) + elementCount(shapes[2]));
    case 'Einsum': {
      const ranks = shapes.map((shape) => shape.length);
      const letters = einsumTerms(textAttribute(node, 'equation', ''), ranks).operands.flat();
      const sizes = new Map(shapes.flat().map((size, at) => [letters[at], size]));
      return elementCount([...sizes.values()]);
    }
    default:
      return 0;
  }
}

/** How long it takes to go through the weights once, however small the batch. Tables are only ever read in part. */
export function weightsMs({ weights }: AnalyzedGraph): number {
  const whole = [...weights.values()].filter(({ kind }) => kind !== 'table');
  return whole.reduce((ms, { shape }) => ms + elementCount(shape) / VALUES_PER_MS, 0);
}

/** How long the nodes take, estimated from shapes alone, so that a step is always cut into the same stages. */
export function estimateMs(nodes: readonly Node[], trace: Trace): number {
  const shapeOf = (name: string): Shape => trace.values.get(name)?.shape ?? [];
  return nodes.reduce((totalMs, node) => {
    const outputCount = elementCount(shapeOf(node.outputs[0]));
    const isLoop = subgraphsOf(node).length > 0;
    const valuesMs = (outputCount * (isLoop ? LOOP_SLOWDOWN : 1)) / VALUES_PER_MS;
    return totalMs + valuesMs + multiplications(node, node.inputs.map(shapeOf), outputCount) / PRODUCTS_PER_MS;
  }, 0);
}
