// Reverse-mode differentiation of an ONNX graph. The result is more ONNX nodes; rules/ has one rule for each operator.
import type { Node } from '../format/messages.js';
import { operatorOf } from '../format/nodes.js';
import type { BackwardBuilder } from './rules/backward-builder.js';
import { gradientInputsOf, RULES } from './rules/table.js';

/** One Gather from an embedding table. Its gradient is kept as rows, never spread over the whole table. */
export interface Lookup {
  table: string;
  indices: string;
  gradient: string;
}

export interface BackwardGraph {
  /** For each output, the input by which its gradient is fed. */
  outputGradientInputs: Map<string, string>;
  /** For each source that a gradient reaches, the value that holds it. */
  gradients: Map<string, string>;
  lookups: Lookup[];
}

export interface ForwardGraph {
  nodes: readonly Node[];
  outputs: string[];
  sources: string[];
  tables: ReadonlySet<string>;
  withGradient: ReadonlySet<string>;
}

/** Walks the graph backwards, adding each operator's rule to `b`. */
export function differentiate(b: BackwardBuilder, request: ForwardGraph): BackwardGraph {
  const { nodes, outputs, sources, tables, withGradient } = request;
  const outputGradientInputs = new Map(
    outputs.filter((name) => withGradient.has(name)).map((name) => [name, b.freshName()]),
  );
  const totals = new Map(outputGradientInputs);
  const lookups: Lookup[] = [];
  for (const node of nodes.toReversed()) {
    const outputGrads = node.outputs.map((name) => totals.get(name));
    const dy = outputGrads.find((gradient) => gradient !== undefined);
    if (dy === undefined) continue;
    const [x, indices] = node.inputs;
    if (tables.has(x)) {
      lookups.push({ table: x, indices, gradient: dy });
      continue;
    }
    const reached = gradientInputsOf(node);
    const inputGrads = RULES.get(operatorOf(node))?.(b, { node, x, y: node.outputs[0], dy, outputGrads }) ?? [];
    inputGrads.forEach((gradient, slot) => {
      const name = node.inputs[slot];
      if (!gradient || !withGradient.has(name) || !reached.includes(name)) return;
      const earlier = totals.get(name);
      totals.set(name, earlier ? b.add(earlier, gradient) : gradient);
    });
  }
  const gradients = new Map([...totals].filter(([name]) => sources.includes(name)));
  return { outputGradientInputs, gradients, lookups };
}
