import { bytesOf } from '../../core/tensor.js';
import { tensorsIn } from '../format/external-data.js';
import { encodeModel, type Annotated, type Graph, type Model, type Node } from '../format/messages.js';
import { subgraphsOf } from '../format/nodes.js';
import { isSignatureKind } from '../analysis/graph-signature.js';
import type { Values } from '../runtime/sessions.js';

function annotatedInNode(node: Node): Annotated[] {
  return [node, ...node.attributes, ...subgraphsOf(node).flatMap(annotatedIn)];
}

function annotatedIn(graph: Graph): Annotated[] {
  const { nodes, inputs, outputs, valueInfos = [] } = graph;
  return [graph, ...nodes.flatMap(annotatedInNode), ...inputs, ...outputs, ...valueInfos, ...tensorsIn(graph)];
}

/** Exporters note stack traces, with the paths of the author's machine. Only the marks of parameters and buffers stay. */
function stripAnnotations(model: Model): void {
  const inFunctions = (model.functions ?? []).flatMap((inner) => [inner, ...inner.nodes.flatMap(annotatedInNode)]);
  for (const part of [model, ...annotatedIn(model.graph), ...inFunctions]) {
    part.docString = undefined;
    part.metadata = part.metadata?.filter(isSignatureKind);
  }
}

/** The model as one file, with `weights` in place of its initializers. */
export function encodeWithWeights(model: Model, weights: Values): Uint8Array {
  stripAnnotations(model);
  const initializers = model.graph.initializers.map((tensor) => {
    const value = weights.get(tensor.name ?? '');
    return value ? { ...tensor, floatData: [], rawData: bytesOf(value.data) } : tensor;
  });
  return encodeModel({ ...model, graph: { ...model.graph, initializers } });
}
