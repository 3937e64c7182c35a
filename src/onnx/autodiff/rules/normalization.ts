import type { Node } from '../../format/messages.js';
import { numberAttribute } from '../../format/nodes.js';
import { filled, fromStart, range, type Shape } from '../../format/shapes.js';
import type { BackwardBuilder, Rule } from './backward-builder.js';

interface Normalized {
  value: string;
  inverseDeviation: string;
}

function scaleDown(b: BackwardBuilder, node: Node, centered: string, variance: string): Normalized {
  const inverseDeviation = b.div(1, b.op('Sqrt', [b.add(variance, numberAttribute(node, 'epsilon', 1e-5))]));
  return { value: b.mul(centered, inverseDeviation), inverseDeviation };
}

function normalize(b: BackwardBuilder, node: Node, axes: number[]): Normalized {
  const centered = b.sub(node.inputs[0], b.mean(node.inputs[0], axes));
  return scaleDown(b, node, centered, b.mean(b.mul(centered, centered), axes));
}

/** The input's gradient where the mean and variance over `axes` came from the input itself. */
function throughStatistics(b: BackwardBuilder, gradient: string, normalized: Normalized, axes: number[]): string {
  const { value, inverseDeviation } = normalized;
  const centered = b.sub(gradient, b.mean(gradient, axes));
  return b.mul(b.sub(centered, b.mul(value, b.mean(b.mul(gradient, value), axes))), inverseDeviation);
}

/** The shape in which one value for each channel broadcasts against `shape`. */
export function channelShape(shape: Shape): Shape {
  return [shape[1], ...filled(shape.length - 2, 1)];
}

function channelSums(b: BackwardBuilder, shape: Shape, values: string[]): string[] {
  return values.map((value) => b.reshape(b.unbroadcast(value, shape, channelShape(shape)), [shape[1]]));
}

const layerNormalization: Rule = (b, { node, x, dy }) => {
  const [, scale, bias] = node.inputs;
  const shape = b.shape(x);
  const axes = range(shape.length).slice(fromStart(numberAttribute(node, 'axis', -1), shape.length));
  const normalized = normalize(b, node, axes);
  return [
    throughStatistics(b, b.mul(dy, scale), normalized, axes),
    b.unbroadcast(b.mul(dy, normalized.value), shape, b.shape(scale)),
    bias && b.unbroadcast(dy, shape, b.shape(bias)),
  ];
};

const instanceNormalization: Rule = (b, { node, x, dy }) => {
  const shape = b.shape(x);
  const axes = range(shape.length).slice(2);
  const normalized = normalize(b, node, axes);
  const scaled = b.mul(dy, b.reshape(node.inputs[1], channelShape(shape)));
  return [throughStatistics(b, scaled, normalized, axes), ...channelSums(b, shape, [b.mul(dy, normalized.value), dy])];
};

const batchNormalization: Rule = (b, { node, x, dy }) => {
  const shape = b.shape(x);
  const [scale, , mean, variance] = node.inputs.slice(1).map((name) => b.reshape(name, channelShape(shape)));
  const normalized = scaleDown(b, node, b.sub(x, mean), variance);
  const scaled = b.mul(dy, scale);
  const dx = b.trace.batchMeans.has(node.inputs[3])
    ? throughStatistics(b, scaled, normalized, range(shape.length).toSpliced(1, 1))
    : b.mul(scaled, normalized.inverseDeviation);
  // The graph itself computes the mean and variance of a BatchNorm that tracks no running statistics.
  const dVariance = b.mul(dx, normalized.value, normalized.inverseDeviation, -0.5);
  return [dx, ...channelSums(b, shape, [b.mul(dy, normalized.value), dy, b.op('Neg', [dx]), dVariance])];
};

export const NORMALIZATION_RULES: Record<string, Rule> = {
  LayerNormalization: layerNormalization,
  InstanceNormalization: instanceNormalization,
  BatchNormalization: batchNormalization,
};
