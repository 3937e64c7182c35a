// The two split models that the benchmarks train.
import { elementCount, floatTensor } from '../../dist/core/tensor.js';
import { GraphBuilder } from '../../dist/onnx/format/graph-builder.js';
import { makeValueInfo } from '../../dist/onnx/format/tensors.js';

export const BATCH_SIZE = 256;

/** The widths of the layers over each party's own features, and of those after the two results are joined. */
export const SHAPES = {
  tabular: { follower: [32, 64, 16], leader: [32], top: [64, 1], loss: 'bce' },
  'split MNIST': { follower: [392, 256, 64], leader: [392, 256, 64], top: [10], loss: 'ce' },
};

export function noise(random, shape, bound = 1) {
  const data = Float32Array.from({ length: elementCount(shape) }, () => (2 * random.next() - 1) * bound);
  return floatTensor(shape, data);
}

/** Linear layers with a ReLU between each two, initialised as PyTorch does it. */
function addLayers(builder, random, input, widths) {
  return widths.slice(1).reduce((value, width, at) => {
    const parameters = [[width, widths[at]], [width]].map((shape) =>
      builder.constant(shape, noise(random, shape, widths[at] ** -0.5).data),
    );
    return builder.op('Gemm', [at > 0 ? builder.op('Relu', [value]) : value, ...parameters], { transB: 1 });
  }, input);
}

export function toModel({ nodes, constants }, inputWidths, outputName, outputWidth) {
  const describe = ([name, width]) => makeValueInfo(name, 'float32', ['batch', width]);
  nodes.at(-1).outputs = [outputName];
  const [inputs, outputs] = [Object.entries(inputWidths).map(describe), [describe([outputName, outputWidth])]];
  const graph = { name: 'bench', nodes, initializers: constants, inputs, outputs };
  return { irVersion: 8, opsets: [{ version: 17 }], graph };
}

/** Each role's ONNX model. Both read `features`; the follower gives `activation`, and the leader `logits`. */
export function splitModel({ follower, leader, top }, random) {
  const [lower, upper] = [new GraphBuilder('lower'), new GraphBuilder('upper')];
  const cutWidth = follower.at(-1);
  addLayers(lower, random, 'features', follower);
  const joined = upper.op('Concat', [addLayers(upper, random, 'features', leader), 'activation'], { axis: 1 });
  addLayers(upper, random, joined, [leader.at(-1) + cutWidth, ...top]);
  return {
    follower: toModel(lower, { features: follower[0] }, 'activation', cutWidth),
    leader: toModel(upper, { features: leader[0], activation: cutWidth }, 'logits', top.at(-1)),
  };
}
