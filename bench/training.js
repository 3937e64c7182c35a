// Steps a second of `fedbridge train` beside PyTorch over gloo, and what checkpoints, StatsD and the leak meter cost.
import assert from 'node:assert/strict';
import dgram from 'node:dgram';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { Random } from '../dist/core/random.js';
import { encodeModel } from '../dist/onnx/format/messages.js';
import { readStatus } from '../dist/run/control/control-client.js';
import { LeakMeter } from '../dist/methods/network/privacy/leak.js';
import { ROLES, startPair } from './support/commands.js';
import { madeUpRows, writeTables } from './support/datasets.js';
import { BATCH_SIZE, SHAPES, noise, splitModel } from './support/networks.js';
import { LOOPBACK } from './support/processes.js';
import { findPyTorch, startPyTorch, writeArrays } from './support/pytorch.js';
import { interleave, isQuick } from './support/rounds.js';
import { atLeast, printFigure, printHeading, printRatio, under } from './support/table.js';
import { TURN_MS, TurnTaker } from './support/turns.js';

const LEARNING_RATE = 0.001;
const FLAGS = [
  ...['--align', 'ordered', '--preprocess', 'none', '--valid-fraction', 0],
  ...['--batch-size', BATCH_SIZE, '--optimizer', 'adam', '--lr', LEARNING_RATE],
];

/** Far more than any variant gets through. */
const EPOCHS = 1_000_000;
const SCHEDULE = isQuick ? { rounds: 3, warmUpRounds: 3 } : { rounds: 31, warmUpRounds: 10 };
const WORKLOADS = {
  tabular: { stepsPerEpoch: 100, speedUp: 1.4, pipelinedSpeedUp: 1.8 },
  'split MNIST': { stepsPerEpoch: 40, speedUp: 1.1, pipelinedSpeedUp: 1.3 },
};

function writeWorkload(name) {
  const shape = SHAPES[name];
  const rowCount = WORKLOADS[name].stepsPerEpoch * BATCH_SIZE;
  const rows = madeUpRows(rowCount, shape.leader[0], shape.follower[0], Math.max(2, shape.top.at(-1)));
  const files = writeTables(rows);
  const models = splitModel(shape, new Random('bench weights'));
  for (const role of ROLES) {
    files[role].model = files[role].data.replace(/csv$/, 'onnx');
    writeFileSync(files[role].model, encodeModel(models[role]));
  }
  return { files, arraysDir: writeArrays(rows), rowCount };
}

async function startFedbridge(name, files, flags) {
  // A party cannot tell the other variants' turns from a peer that has gone silent.
  const patience = ['--heartbeat-timeout', 300];
  const processes = await startPair(files, [
    ...FLAGS,
    '--loss',
    SHAPES[name].loss,
    '--epochs',
    EPOCHS,
    ...patience,
    ...flags,
  ]);
  return { processes, steps: async () => (await readStatus(processes[0].dir)).step };
}

/** Resolves to the steps a second of `default`, of each set of flags in `variants`, and of `pytorch` if it is there. */
async function compare(name, torchVersion, variants = {}) {
  const { files, arraysDir, rowCount } = writeWorkload(name);
  const runs = {};
  for (const [variant, flags] of Object.entries({ default: [], pipelined: ['--pipeline-depth', 8], ...variants })) {
    runs[variant] = await TurnTaker.start(await startFedbridge(name, files, flags));
  }
  const baseline = { ...SHAPES[name], arraysDir, rowCount, batchSize: BATCH_SIZE, learningRate: LEARNING_RATE };
  if (torchVersion) runs.pytorch = await TurnTaker.start(startPyTorch(baseline));
  const { rounds, warmUpRounds } = SCHEDULE;
  const turns = await interleave(Object.keys(runs), { rounds: warmUpRounds + rounds }, (variant) =>
    runs[variant].takeTurn(),
  );
  await Promise.all(Object.values(runs).map((taker) => taker.kill()));

  const part = (from, to) =>
    Object.fromEntries(Object.entries(turns).map(([variant, all]) => [variant, all.slice(from, to)]));
  const print = (row, rates, target, variant = 'default') =>
    torchVersion
      ? printRatio(row, 'steps/s', rates[variant], rates.pytorch, target)
      : printFigure(row, 'steps/s', rates[variant]);
  const method = `Turns of ${TURN_MS} ms by the wall clock. Medians of ${rounds}, after ${warmUpRounds} to warm up.`;
  printHeading(method, torchVersion && `PyTorch ${torchVersion}`);
  print(`Training, ${name}`, part(warmUpRounds), atLeast(WORKLOADS[name].speedUp));
  print('  in its first three seconds', part(0, 3), atLeast(0.8));
  print('  with --pipeline-depth 8', part(warmUpRounds), atLeast(WORKLOADS[name].pipelinedSpeedUp), 'pipelined');
  return part(warmUpRounds);
}

/** No flag turns the meter off, so it is timed alone, in this process, on gradients of the tabular shape. */
async function leakMeterMs() {
  const random = new Random('bench gradients');
  const batches = Array.from({ length: 64 }, () => ({
    gradients: [noise(random, [BATCH_SIZE, SHAPES.tabular.follower.at(-1)], 1 / BATCH_SIZE)],
    labels: Float32Array.from({ length: BATCH_SIZE }, () => random.below(2)),
  }));
  const { stepsPerEpoch } = WORKLOADS.tabular;
  const meter = new LeakMeter();
  const { epochs } = await interleave(['epochs'], { rounds: 21, warmUpRounds: 10 }, () => {
    const startMs = performance.now();
    for (let step = 0; step < stepsPerEpoch; step++) {
      const { gradients, labels } = batches[step % batches.length];
      meter.observe(gradients, gradients, labels);
    }
    assert(meter.finishEpoch(), 'The meter gave no score');
    return (performance.now() - startMs) / stepsPerEpoch;
  });
  return epochs;
}

export async function run() {
  console.log(`Made-up rows, batch ${BATCH_SIZE}, Adam, one thread a party, shuffled, no validation.`);
  const torchVersion = await findPyTorch();
  let packets = 0;
  const statsd = dgram.createSocket('udp4').on('message', () => packets++);
  await once(statsd.bind(0, LOOPBACK), 'listening');
  const rates = await compare('tabular', torchVersion, {
    unsaved: ['--checkpoint-every', 1_000_000_000],
    statsd: ['--statsd', `udp://${LOOPBACK}:${statsd.address().port}`],
  });
  statsd.close();
  assert(packets > 0, 'No metrics arrived');

  const stepMs = (variant) => rates[variant].map((rate) => 1000 / rate);
  printHeading('The tabular step, from the same runs.', 'without');
  printRatio('With checkpoints at the default interval', 'ms', stepMs('default'), stepMs('unsaved'), under(1.05));
  printRatio('With --statsd on both parties', 'ms', stepMs('statsd'), stepMs('default'), under(1.03));
  printHeading('The leak meter on its own.', 'tabular step');
  printRatio('Leak meter', 'ms', await leakMeterMs(), stepMs('default'), under(0.03));

  await compare('split MNIST', torchVersion);
}
