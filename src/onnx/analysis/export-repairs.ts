// What exporters do to a model that can be undone from the file alone.
import type { GraphBuilder } from '../format/graph-builder.js';
import type { Graph, Model, Node, OnnxTensor } from '../format/messages.js';
import {
  evaluateConstants,
  makeNode,
  namesOf,
  numberAttribute,
  operatorOf,
  storedTensorsOf,
  usesByValue,
} from '../format/nodes.js';
import { DATA_TYPES, floatsOf } from '../format/tensors.js';
import { fromStart } from '../format/shapes.js';

export const STATISTIC_SLOTS = [3, 4];

export function isUniform(tensor: OnnxTensor): boolean {
  const values = floatsOf(tensor);
  return values.length > 1 && values.every((value) => value === values[0]);
}

/**
 * The TorchScript exporter keeps one of several initializers with equal values, as fresh layers have, and makes the
 * others from it with such nodes.
 */
export function isMergeNode({ producer }: Model, node: Node): boolean {
  return producer === 'pytorch' && operatorOf(node) === 'Identity' && /^Identity_\d+$/.test(node.name ?? '');
}

/** Gives each merged weight its own initializer. Folded ones (`onnx::...`) stay merged, as they may be one tied weight. */
export function separateMergedWeights(model: Model): Graph {
  const { graph } = model;
  const initializers = new Map(graph.initializers.map((tensor) => [tensor.name, tensor]));
  const outputs = namesOf(graph.outputs);
  const nodes = graph.nodes.filter((node) => {
    const source = initializers.get(node.inputs[0]);
    const [name] = node.outputs;
    if (source?.dataType !== DATA_TYPES.float32 || !isMergeNode(model, node) || outputs.includes(name)) return true;
    if (name.startsWith('onnx::') && !isUniform(source)) return true;
    initializers.set(name, { ...source, name });
    return false;
  });
  return { ...graph, nodes, initializers: [...initializers.values()] };
}

/** Gives BatchNormalization statistics of its own wherever it shares them with a weight, or reads a Constant. */
export function separateStatistics(graph: Graph): Graph {
  const stored = storedTensorsOf(graph);
  const uses = usesByValue(graph.nodes);
  const initializers = [...graph.initializers];
  const nodes = graph.nodes.map((node) => {
    if (operatorOf(node) !== 'BatchNormalization') return node;
    const inputs = node.inputs.map((name, slot) => {
      const tensor = stored.get(name);
      if (!tensor || !STATISTIC_SLOTS.includes(slot)) return name;
      const isOneLayer = uses.get(name)?.every((use) => use.slot === slot && use.node.inputs[1] === node.inputs[1]);
      if (isOneLayer && graph.initializers.includes(tensor)) return name;
      const ownName = `${node.outputs[0]}.${slot === STATISTIC_SLOTS[0] ? 'running_mean' : 'running_var'}`;
      initializers.push({ ...tensor, name: ownName });
      return ownName;
    });
    return { ...node, inputs };
  });
  return { ...graph, nodes, initializers };
}

/** Unoptimized dynamo exports write chunk, split and unbind as a sequence. Each element that is read becomes a Slice. */
export function sliceSequences(b: GraphBuilder, graph: Graph): Node[] {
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
