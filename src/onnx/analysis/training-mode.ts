// Dropout and BatchNormalization. A loaded graph is kept in inference mode, and put into training mode for each shape.
import { elementCount, floatTensor, type FloatTensor } from '../../core/tensor.js';
import type { GraphBuilder } from '../format/graph-builder.js';
import type { Graph, Node } from '../format/messages.js';
import { evaluateConstants, makeNode, numberAttribute, operatorOf } from '../format/nodes.js';
import { DATA_TYPES } from '../format/tensors.js';
import { channelShape } from '../autodiff/rules/normalization.js';
import { range, type Shape } from '../format/shapes.js';
import type { Trace } from '../format/trace.js';

export interface DropoutMask {
  name: string;
  shape: Shape;
  ratio: number;
}

/** running = momentum * running + (1 - momentum) * correction * batch */
export interface StatisticUpdate {
  running: string;
  batch: string;
  momentum: number;
  correction: number;
}

export interface TrainingGraph {
  nodes: Node[];
  masks: DropoutMask[];
  statistics: StatisticUpdate[];
}

export function inInferenceMode(node: Node): Node {
  if (operatorOf(node) === 'Dropout') return { ...node, inputs: node.inputs.slice(0, node.inputs[1] ? 2 : 1) };
  if (operatorOf(node) !== 'BatchNormalization') return node;
  const attributes = node.attributes.filter(({ name }) => name !== 'training_mode');
  return { ...node, outputs: node.outputs.slice(0, 1), attributes };
}

/** The first output of each node that the file itself puts in training mode. */
export function exportedInTrainingMode(graph: Graph): Set<string> {
  const constants = evaluateConstants(graph);
  const isTraining = (node: Node): boolean => {
    if (operatorOf(node) === 'Dropout') return constants.get(node.inputs[2])?.[0] === 1;
    if (operatorOf(node) !== 'BatchNormalization') return false;
    return numberAttribute(node, 'training_mode', 0) === 1 || node.outputs.length > 1;
  };
  return new Set(graph.nodes.filter(isTraining).map((node) => node.outputs[0]));
}

/** The mask is an input, so that it follows from the seed and not from the runtime's own generator. */
function addDropout(b: GraphBuilder, node: Node, trace: Trace, graph: TrainingGraph): void {
  const [x, ratio] = node.inputs;
  const mask = { name: b.freshName(), shape: trace.shapeOf(x), ratio: ratio ? trace.numbersOf(ratio)[0] : 0.5 };
  trace.values.set(mask.name, { dtype: 'float32', shape: mask.shape });
  graph.masks.push(mask);
  b.nodes.push(makeNode('Mul', [x, mask.name], node.outputs.slice(0, 1)));
  if (node.outputs[1]) b.nodes.push(makeNode('Cast', [mask.name], [node.outputs[1]], { to: DATA_TYPES.bool }));
}

function addBatchNormalization(b: GraphBuilder, node: Node, trace: Trace, graph: TrainingGraph): void {
  const [x, scale, bias, runningMean, runningVariance] = node.inputs;
  const shape = trace.shapeOf(x);
  const count = elementCount(shape) / shape[1];
  // One value has no variance. A last batch of one row is normal, so it uses the running statistics.
  if (count < 2) return void b.nodes.push(node);
  // ReduceMean is written differently from opset to opset; ReduceSum is not.
  const average = (value: string): string =>
    b.op('Div', [b.op('ReduceSum', [value, range(shape.length).toSpliced(1, 1)], { keepdims: 0 }), count]);
  const mean = average(x);
  trace.batchMeans.add(mean);
  const centered = b.op('Sub', [x, b.op('Reshape', [mean, channelShape(shape)])]);
  const variance = average(b.op('Mul', [centered, centered]));
  b.nodes.push({ ...node, inputs: [x, scale, bias, mean, variance] });
  const momentum = numberAttribute(node, 'momentum', 0.9);
  graph.statistics.push(
    { running: runningMean, batch: mean, momentum, correction: 1 },
    { running: runningVariance, batch: variance, momentum, correction: count / (count - 1) }, // Unbiased, as in PyTorch.
  );
}

/** `training` names the first output of each node to switch. */
export function inTrainingMode(
  b: GraphBuilder,
  nodes: readonly Node[],
  training: ReadonlySet<string>,
  trace: Trace,
): TrainingGraph {
  const graph: TrainingGraph = { nodes: b.nodes, masks: [], statistics: [] };
  for (const node of nodes) {
    if (!training.has(node.outputs[0])) b.nodes.push(node);
    else if (operatorOf(node) === 'Dropout') addDropout(b, node, trace, graph);
    else addBatchNormalization(b, node, trace, graph);
  }
  return graph;
}

export function drawMask({ shape, ratio }: DropoutMask, random: { next(): number }): FloatTensor {
  const data = new Float32Array(elementCount(shape));
  const kept = 1 / (1 - ratio);
  for (let i = 0; i < data.length; i++) data[i] = random.next() < ratio ? 0 : kept;
  return floatTensor(shape, data);
}
