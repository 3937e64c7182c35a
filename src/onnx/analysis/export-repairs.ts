// What exporters do to a model that can be undone from the file alone.
import type { Graph, Model, Node, OnnxTensor } from '../format/messages.js';
import { namesOf, operatorOf, storedTensorsOf, usesByValue } from '../format/nodes.js';
import { DATA_TYPES, floatsOf } from '../format/tensors.js';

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
