import { expect, it } from 'vitest';
import { floats, modelPath, noise } from '../onnx/support.js';
import { commandPair, readJson } from '../support/cli.js';
import { customers, merged, writeTables } from '../support/tables.js';

/** Its one step costs `depth` large products for each row, and their gradients. */
function slowModel(depth, size = 1024) {
  const layers = Array.from({ length: depth }, (_, at) => ['MatMul', [`layer${at}`, 'identity'], `layer${at + 1}`]);
  const identity = floats(
    [size, size],
    new Float32Array(size * size).map((_, at) => Number(at % (size + 1) === 0)),
  );
  return modelPath({
    inputs: { x: ['batch', 2] },
    outputs: { activation: ['batch', 2] },
    weights: { widen: noise([2, size]), identity, narrow: noise([size, 2], 0, 0.01) },
    nodes: [['MatMul', ['x', 'widen'], 'layer0'], ...layers, ['MatMul', [`layer${depth}`, 'narrow'], 'activation']],
  });
}

it('stays connected through a step that outlasts the heartbeat timeout', async () => {
  const heartbeatTimeout = 1;
  for (let depth = 24, computeSeconds = 0; computeSeconds < 1.5 * heartbeatTimeout; depth *= 2) {
    const tables = writeTables(customers({ count: 1024 }));
    const flags = { align: 'ordered', epochs: 1, batchSize: 1024, validFraction: 0, heartbeatTimeout, resetLimit: 0 };
    await (await commandPair(merged(tables, flags, { follower: { model: slowModel(depth) } }))).finish();
    const { steps, seconds } = readJson(tables.follower.out, 'summary.json');
    expect(steps).toBe(1);
    computeSeconds = seconds.compute;
  }
});
