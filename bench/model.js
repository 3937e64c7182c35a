// The arithmetic of one training step, both parties in one process and no link between them.
import assert from 'node:assert';
import { Random } from '../dist/core/random.js';
import { elementCount, floatTensor } from '../dist/core/tensor.js';
import { computeLoss } from '../dist/model/loss.js';
import { toModelFile } from '../dist/model/model-file.js';
import { makeNode } from '../dist/model/onnx/nodes.js';
import { makeTensor, makeValueInfo } from '../dist/model/onnx/tensors.js';
import { TrainableModel } from '../dist/model/trainable-model.js';

const BATCH = 256;
const ROUNDS = 9;
const random = new Random('bench');

function noise(shape, bound = 1) {
  return floatTensor(
    shape,
    Float32Array.from({ length: elementCount(shape) }, () => (2 * random.next() - 1) * bound),
  );
}

/** `bottom` lists the widths of the layers over the party's features, and `top` of those after the peer's activation joins. */
function network(bottom, top = [], cutWidth = 0) {
  const graph = {
    name: 'bench',
    nodes: [],
    initializers: [],
    inputs: [makeValueInfo('features', 'float32', ['batch', bottom[0]])],
  };
  let [value, width] = ['features', bottom[0]];
  const add = (operator, inputs, attributes) => {
    value = `value${graph.nodes.length}`;
    graph.nodes.push(makeNode(operator, inputs, [value], attributes));
  };
  const addLayers = (widths) =>
    widths.forEach((next, at) => {
      if (at > 0) add('Relu', [value]);
      const weights = [[next, width], [next]].map((shape, slot) =>
        makeTensor(`${value}.${slot}`, shape, noise(shape, width ** -0.5).data),
      );
      graph.initializers.push(...weights);
      add('Gemm', [value, ...weights.map(({ name }) => name)], { transB: 1 });
      width = next;
    });
  addLayers(bottom.slice(1));
  if (cutWidth > 0) {
    graph.inputs.push(makeValueInfo('activation', 'float32', ['batch', cutWidth]));
    add('Concat', [value, 'activation'], { axis: 1 });
    width += cutWidth;
    addLayers(top);
  }
  graph.outputs = [makeValueInfo(value, 'float32', ['batch', width])];
  return toModelFile('bench', { irVersion: 8, opsets: [{ version: 17 }], graph });
}

const WORKLOADS = {
  tabular: { follower: [32, 64, 16], leader: [32], top: [64, 1], loss: 'bce', steps: 1000 },
  'split MNIST': { follower: [392, 256, 64], leader: [392, 256, 64], top: [10], loss: 'ce', steps: 100 },
};

async function measure({ follower: followerWidths, leader: leaderWidths, top, loss, steps }) {
  const follower = await TrainableModel.load(network(followerWidths));
  const leader = await TrainableModel.load(network(leaderWidths, top, followerWidths.at(-1)), {
    peerInputs: ['activation'],
  });
  assert.equal(leader.runtime, 'native');
  const [cut, logits] = [follower, leader].map((model) => model.outputs[0].name);
  const batches = Array.from({ length: 16 }, () => ({
    theirs: noise([BATCH, followerWidths[0]]),
    ours: noise([BATCH, leaderWidths[0]]),
    labels: Float32Array.from({ length: BATCH }, () => random.below(Math.max(2, top.at(-1)))),
  }));
  const rounds = [];
  for (let round = 0; round <= ROUNDS; round++) {
    const [startMs, startCpu] = [performance.now(), process.cpuUsage()];
    for (let step = 0; step < steps; step++) {
      const { theirs, ours, labels } = batches[step % batches.length];
      const lower = await follower.forward({ features: theirs });
      const upper = await leader.forward({ features: ours, activation: lower.outputs[cut] });
      const { gradient } = computeLoss(loss, upper.outputs[logits], labels);
      const { activation } = await leader.backward(upper, { [logits]: gradient });
      await leader.step(upper);
      await follower.backward(lower, { [cut]: activation });
      await follower.step(lower);
    }
    const { user, system } = process.cpuUsage(startCpu);
    if (round > 0) rounds.push({ ms: (performance.now() - startMs) / steps, cpuMs: (user + system) / 1000 / steps });
  }
  await Promise.all([follower.close(), leader.close()]);
  const median = (key) => rounds.map((round) => round[key]).sort((a, b) => a - b)[ROUNDS >> 1];
  return { ms: median('ms'), cpuMs: median('cpuMs') };
}

export async function run() {
  console.log(`Both halves of a step in one process: batch ${BATCH}, Adam, one thread, median of ${ROUNDS} rounds`);
  for (const [name, workload] of Object.entries(WORKLOADS)) {
    const { ms, cpuMs } = await measure(workload);
    console.log(`  ${name.padEnd(12)} ${ms.toFixed(2)} ms (${cpuMs.toFixed(2)} ms of CPU)`);
  }
}
