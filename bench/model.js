// The arithmetic of one training step, both parties in one process and no link between them.
import assert from 'node:assert';
import { Random } from '../dist/core/random.js';
import { computeLoss } from '../dist/metrics/loss.js';
import { toModelFile } from '../dist/onnx/analysis/model-file.js';
import { TrainableModel } from '../dist/onnx/trainable-model.js';
import { BATCH_SIZE, SHAPES, noise, splitModel } from './support/networks.js';
import { median } from './support/rounds.js';

const ROUNDS = 9;
const STEPS_PER_ROUND = { tabular: 1000, 'split MNIST': 100 };
const random = new Random('bench');

async function measure(shape, steps) {
  const { follower: followerWidths, leader: leaderWidths, top, loss } = shape;
  const models = splitModel(shape, random);
  const follower = await TrainableModel.load(toModelFile('follower', models.follower));
  const leader = await TrainableModel.load(toModelFile('leader', models.leader), { peerInputs: ['activation'] });
  assert.equal(leader.runtime, 'native');
  const [cut, logits] = [follower, leader].map((model) => model.outputs[0].name);
  const batches = Array.from({ length: 16 }, () => ({
    theirs: noise(random, [BATCH_SIZE, followerWidths[0]]),
    ours: noise(random, [BATCH_SIZE, leaderWidths[0]]),
    labels: Float32Array.from({ length: BATCH_SIZE }, () => random.below(Math.max(2, top.at(-1)))),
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
  return { ms: median(rounds.map(({ ms }) => ms)), cpuMs: median(rounds.map(({ cpuMs }) => cpuMs)) };
}

export async function run() {
  console.log(
    `Both halves of a step in one process: batch ${BATCH_SIZE}, Adam, one thread, median of ${ROUNDS} rounds`,
  );
  for (const [name, shape] of Object.entries(SHAPES)) {
    const { ms, cpuMs } = await measure(shape, STEPS_PER_ROUND[name]);
    console.log(`  ${name.padEnd(12)} ${ms.toFixed(2)} ms (${cpuMs.toFixed(2)} ms of CPU)`);
  }
}
