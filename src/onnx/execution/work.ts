import { elementCount } from '../../core/tensor.js';
import type { Blueprint } from '../analysis/analyzed-graph.js';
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

function multiplications(node: Node, shapes: Shape[], outputCount: number): number {
  const [first = [], second = []] = shapes;
  switch (operatorOf(node)) {
    case 'MatMul':
      return outputCount * (first.at(-1) ?? 1);
    case 'Gemm':
      return outputCount * first[numberAttribute(node, 'transA', 0) ? 0 : 1];
    case 'Conv':
      return outputCount * elementCount(second.slice(1));
    case 'Einsum': {
      const { operands } = einsumTerms(
        textAttribute(node, 'equation', ''),
        shapes.map((shape) => shape.length),
      );
      const sizes = new Map(
        operands.flatMap((letters, slot) => letters.map((letter, axis) => [letter, shapes[slot][axis]])),
      );
      return elementCount([...sizes.values()]);
    }
    default:
      return 0;
  }
}

/** How long it takes to go through the weights once, however small the batch. Tables are only ever read in part. */
export function weightsMs({ weights }: Blueprint): number {
  return [...weights.values()].reduce(
    (ms, { kind, shape }) => ms + (kind === 'table' ? 0 : elementCount(shape) / VALUES_PER_MS),
    0,
  );
}

/** How long the nodes take, judged from their shapes alone, so that what is decided by it never depends on timing. */
export function estimateMs(nodes: readonly Node[], trace: Trace): number {
  const shapeOf = (name: string): Shape => trace.values.get(name)?.shape ?? [];
  return nodes.reduce((totalMs, node) => {
    const outputCount = elementCount(shapeOf(node.outputs[0]));
    const isLoop = subgraphsOf(node).length > 0 || ['LSTM', 'GRU', 'RNN'].includes(operatorOf(node));
    const valuesMs = (outputCount * (isLoop ? LOOP_SLOWDOWN : 1)) / VALUES_PER_MS;
    return totalMs + valuesMs + multiplications(node, node.inputs.map(shapeOf), outputCount) / PRODUCTS_PER_MS;
  }, 0);
}
