import { elementCount } from '../../core/tensor.js';
import type { Graph } from './messages.js';
import { operatorOf, storedTensorsOf } from './nodes.js';
import { numbersOf } from './tensors.js';

const MAX_VALUES = 4096;
const KEEP_VALUES = new Set(['Identity', 'Cast', 'CastLike', 'Reshape', 'Squeeze', 'Unsqueeze']);

/** The graph's small constants as flat lists, also where an exporter has wrapped them in casts and reshapes. */
export function evaluateConstants(graph: Graph): Map<string, number[]> {
  const constants = new Map<string, number[]>();
  for (const [name, tensor] of storedTensorsOf(graph)) {
    if (elementCount(tensor.dims) <= MAX_VALUES) constants.set(name, numbersOf(tensor));
  }
  for (const node of graph.nodes) {
    const operator = operatorOf(node);
    const sources = KEEP_VALUES.has(operator) ? node.inputs.slice(0, 1) : operator === 'Concat' ? node.inputs : [];
    if (sources.length === 0 || !sources.every((name) => constants.has(name))) continue;
    const values = sources.flatMap((name) => constants.get(name) ?? []);
    if (values.length <= MAX_VALUES) constants.set(node.outputs[0], values);
  }
  return constants;
}
