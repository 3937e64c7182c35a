// Steps a second of `fedbridge train` beside PyTorch over gloo, and what checkpoints, StatsD and the leak meter cost.
import assert from 'node:assert/strict';
import dgram from 'node:dgram';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { Random } from '../dist/core/random.js';
import { encodeModel } from '../dist/model/onnx/messages.js';
import { LeakMeter } from '../dist/privacy/leak.js';
import { ROLES, trainPair } from './support/commands.js';
import { madeUpRows, writeTables } from './support/datasets.js';
import { BATCH_SIZE, SHAPES, noise, splitModel } from './support/networks.js';
import { LOOPBACK } from './support/processes.js';
import { findPyTorch, trainInPyTorch, writeArrays } from './support/pytorch.js';
import { interleave, isQuick } from './support/rounds.js';
import { atLeast, printFigure, printHeading, printRatio, under } from './support/table.js';

const LEARNING_RATE = 0.001;
const FLAGS = [
  ...['--align', 'ordered', '--preprocess', 'none', '--valid-fraction', 0],
  ...['--batch-size', BATCH_SIZE, '--optimizer', 'adam', '--lr', LEARNING_RATE],
];

/** Which epochs are timed. The log must name both ends, and it names epochs 1, 2, 5, 10, 20, 50 and so on. */
const span = (warmUpEpochs, epochs) => (isQuick ? { warmUpEpochs: 2, epochs: 10 } : { warmUpEpochs, epochs });

/** PyTorch has no compiler to warm up and no checkpoints to average over, so a shorter span serves it. */
const WORKLOADS = {
  tabular: { stepsPerEpoch: 100, rounds: 3, ours: span(50, 100), theirs: span(5, 20), speedUp: 1.5 },
  'split MNIST': { stepsPerEpoch: 40, rounds: 3, ours: span(20, 50), theirs: span(5, 20), speedUp: 1.1 },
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

function endOfEpochMs(log, epoch) {
  const line = log.find(({ msg }) => new RegExp(`^epoch ${epoch}\\b`, 'i').test(msg));
  assert(line, `The leader's log does not name epoch ${epoch}`);
  return Date.parse(line.time);
}

/** By the wall clock, since `seconds.train` leaves out checkpoints. */
async function trainInFedbridge(name, files, flags) {
  const { stepsPerEpoch, ours } = WORKLOADS[name];
  const { leader } = await trainPair(files, [...FLAGS, '--loss', SHAPES[name].loss, '--epochs', ours.epochs, ...flags]);
  assert.equal(leader.summary.steps, ours.epochs * stepsPerEpoch);
  const elapsedMs = endOfEpochMs(leader.log, ours.epochs) - endOfEpochMs(leader.log, ours.warmUpEpochs);
  return (1000 * (ours.epochs - ours.warmUpEpochs) * stepsPerEpoch) / elapsedMs;
}

/** Resolves to the steps a second of `default`, of each set of flags in `variants`, and of `pytorch` if it is there. */
async function compare(name, torchVersion, variants = {}) {
  const { files, arraysDir, rowCount } = writeWorkload(name);
  const { stepsPerEpoch, ours, theirs, speedUp } = WORKLOADS[name];
  const rounds = isQuick ? 1 : WORKLOADS[name].rounds;
  const baseline = { ...SHAPES[name], ...theirs, arraysDir, rowCount };
  const names = ['default', ...Object.keys(variants), ...(torchVersion ? ['pytorch'] : [])];
  const rates = await interleave(names, { rounds }, (variant) =>
    variant === 'pytorch'
      ? trainInPyTorch({ ...baseline, batchSize: BATCH_SIZE, learningRate: LEARNING_RATE })
      : trainInFedbridge(name, files, variants[variant] ?? []),
  );
  const steps = ({ warmUpEpochs, epochs }) => `${warmUpEpochs * stepsPerEpoch} to ${epochs * stepsPerEpoch}`;
  const theirSteps = torchVersion ? ` (PyTorch ${torchVersion}: ${steps(theirs)})` : '';
  const method = `Wall clock from step ${steps(ours)}${theirSteps}. Medians of ${rounds} runs.`;
  printHeading(method, torchVersion && 'PyTorch');
  if (torchVersion) printRatio(`Training, ${name}`, 'steps/s', rates.default, rates.pytorch, atLeast(speedUp));
  else printFigure(`Training, ${name}`, 'steps/s', rates.default);
  return rates;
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
