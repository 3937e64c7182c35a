// Rewrites what exporters write into nodes that compute the same and have a gradient. The saved model keeps the originals.
import { GraphBuilder } from '../format/graph-builder.js';
import type { Graph, Model, Node } from '../format/messages.js';
import { evaluateConstants, makeNode, numberAttribute, operatorOf, opsetOf, storedTensorsOf } from '../format/nodes.js';
import { lowerEmbeddingBags } from './embedding-bags.js';
import { fromStart } from '../format/shapes.js';

/** Unoptimized dynamo exports write chunk, split and unbind as a sequence. Each element that is read becomes a Slice. */
function sliceSequences(b: GraphBuilder, graph: Graph): Node[] {
  const constants = evaluateConstants(graph);
  const stored = storedTensorsOf(graph);
  const splits = new Map(
    graph.nodes.filter((node) => operatorOf(node) === 'SplitToSequence').map((node) => [node.outputs[0], node]),
  );
  const vector = (value: number): string => b.constant([1], BigInt64Array.of(BigInt(value)));
  return graph.nodes.map((node) => {
    const split = operatorOf(node) === 'SequenceAt' ? splits.get(node.inputs[0]) : undefined;
    const position = constants.get(node.inputs[1])?.[0];
    if (!split || position === undefined) return node;
    const [source, sizesName] = split.inputs;
    const axis = numberAttribute(split, 'axis', 0);
    if (!sizesName && !numberAttribute(split, 'keepdims', 1))
      return makeNode('Gather', [source, node.inputs[1]], node.outputs, { axis });
    const sizes = sizesName ? constants.get(sizesName) : [1];
    if (!sizes) return node;
    const isEven = sizes.length === 1 && stored.get(sizesName)?.dims.length !== 1;
    if (isEven && position < 0) return node;
    const at = fromStart(position, sizes.length);
    const start = isEven ? position * sizes[0] : sizes.slice(0, at).reduce((sum, size) => sum + size, 0);
    return makeNode('Slice', [source, ...[start, start + sizes[isEven ? 0 : at], axis].map(vector)], node.outputs);
  });
}

/** logsigmoid is exported as Log(Sigmoid(x)). Far below zero the Sigmoid rounds to 0, and the Log is infinite. */
function fuseLogSigmoids(b: GraphBuilder, nodes: Node[]): Node[] {
  const sigmoids = nodes.filter((node) => operatorOf(node) === 'Sigmoid');
  const logits = new Map(sigmoids.map(({ inputs, outputs }) => [outputs[0], inputs[0]]));
  return nodes.flatMap((node) => {
    const x = operatorOf(node) === 'Log' && logits.get(node.inputs[0]);
    if (!x) return node;
    const negated = b.op('Softplus', [b.op('Neg', [x])]);
    return [...b.nodes.splice(0), makeNode('Neg', [negated], node.outputs)];
  });
}

export function lower(model: Model): Graph {
  const { graph } = model;
  // Stored checkpoints hold values under names with this prefix.
  const b = new GraphBuilder('fedbridge/sequence/');
  const plain = fuseLogSigmoids(b, sliceSequences(b, graph));
  const nodes =
    model.producer === 'pytorch' ? lowerEmbeddingBags(b, { ...graph, nodes: plain }, opsetOf(model)) : plain;
  return { ...graph, nodes, initializers: [...graph.initializers, ...b.constants] };
}
