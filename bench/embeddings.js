// What the size of an embedding table costs a step, and whether loading and closing a model leaks.
import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { Random } from '../dist/core/random.js';
import { computeLoss } from '../dist/metrics/loss.js';
import { toModelFile } from '../dist/onnx/analysis/model-file.js';
import { makeNode } from '../dist/onnx/format/nodes.js';
import { makeTensor, makeValueInfo } from '../dist/onnx/format/tensors.js';
import { TrainableModel } from '../dist/onnx/trainable-model.js';

const [BATCH, COLUMNS, WIDTH] = [256, 8, 16];
const [ROUNDS, STEPS] = [9, 200];
const random = new Random('bench');

function network(tableRows) {
  const weight = (name, rows, columns) =>
    makeTensor(
      name,
      [rows, columns],
      new Float32Array(rows * columns).map(() => (random.next() - 0.5) / 10),
    );
  const graph = {
    name: 'bench',
    nodes: [
      makeNode('Gather', ['table', 'ids'], ['vectors']),
      makeNode('Flatten', ['vectors'], ['flat']),
      makeNode('Gemm', ['flat', 'hidden'], ['sums']),
      makeNode('Relu', ['sums'], ['active']),
      makeNode('Gemm', ['active', 'last'], ['logits']),
    ],
    initializers: [weight('table', tableRows, WIDTH), weight('hidden', COLUMNS * WIDTH, 64), weight('last', 64, 1)],
    inputs: [makeValueInfo('ids', 'int64', ['batch', COLUMNS])],
    outputs: [makeValueInfo('logits', 'float32', ['batch', 1])],
  };
  return toModelFile('bench', { irVersion: 8, opsets: [{ version: 17 }], graph });
}

/** Trains on rows drawn evenly from the whole table, the worst case for the cache. Returns the mean time of a step. */
async function stepMs(model, steps) {
  const [tableRows] = model.inputs[0].tableRows;
  const labels = Float32Array.from({ length: BATCH }, () => random.below(2));
  const batches = Array.from({ length: steps }, () =>
    new BigInt64Array(BATCH * COLUMNS).map(() => BigInt(random.below(tableRows))),
  );
  const startMs = performance.now();
  for (const data of batches) {
    const pass = await model.forward({ ids: { dtype: 'int64', shape: [BATCH, COLUMNS], data } });
    await model.backward(pass, { logits: computeLoss('bce', pass.outputs.logits, labels).gradient });
    await model.step(pass);
  }
  return (performance.now() - startMs) / steps;
}

async function compareTables() {
  const models = [await TrainableModel.load(network(10_000)), await TrainableModel.load(network(1_000_000))];
  assert.equal(models[0].runtime, 'native');
  const times = models.map(() => []);
  for (let round = 0; round <= ROUNDS; round++) {
    for (const [at, model] of models.entries()) times[at].push(await stepMs(model, STEPS));
  }
  await Promise.all(models.map((model) => model.close()));
  const [small, large] = times.map((rounds) => rounds.slice(1).sort((a, b) => a - b)[ROUNDS >> 1]);
  console.log(
    `A step with ${COLUMNS} lookups a row: batch ${BATCH}, Adam, tables ${WIDTH} wide, median of ${ROUNDS} rounds`,
  );
  console.log(
    `  10,000 rows ${small.toFixed(2)} ms; 1,000,000 rows ${large.toFixed(2)} ms; ratio ${(large / small).toFixed(2)}`,
  );
}

async function loadAndClose() {
  setFlagsFromString('--expose-gc');
  const collectGarbage = runInNewContext('gc');
  const file = network(10_000);
  const residentMiB = [];
  for (let round = 0; round < 4; round++) {
    for (let load = 0; load < 100; load++) {
      const model = await TrainableModel.load(file);
      await stepMs(model, 2);
      await model.close();
    }
    collectGarbage();
    await sleep(200); // Buffers are freed on another thread.
    residentMiB.push(Math.round(process.memoryUsage.rss() / 2 ** 20));
  }
  console.log(`Resident memory after each 100 times of loading, training and closing: ${residentMiB.join(', ')} MiB`);
}

export async function run() {
  await loadAndClose();
  await compareTables();
}
