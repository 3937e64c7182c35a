// The CPU time of a step on Fedlearner's MNIST example, in its protocol, beside two Fedlearners.
// FEDBRIDGE_BENCH_FEDLEARNER names a checkout's example/mnist, and FEDBRIDGE_BENCH_PYTHON a Python that runs it, with
// PYTHONPATH if need be. Fedlearner listens on every interface, so run this in a network namespace of its own.
import assert from 'node:assert/strict';
import { linkSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Random } from '../dist/core/random.js';
import { GraphBuilder } from '../dist/onnx/format/graph-builder.js';
import { encodeModel } from '../dist/onnx/format/messages.js';
import { ROLES } from './support/commands.js';
import { BATCH_SIZE, noise, toModel } from './support/networks.js';
import { scratchDirectory, startProcess, unusedPort } from './support/processes.js';
import { interleave, isQuick } from './support/rounds.js';
import { atMost, printFigure, printHeading, printRatio } from './support/table.js';
import { tfRecord } from './support/tfrecord.js';

const { FEDBRIDGE_BENCH_FEDLEARNER: EXAMPLE, FEDBRIDGE_BENCH_PYTHON: PYTHON = 'python', PYTHONPATH } = process.env;
const PROGRAM = join(import.meta.dirname, '../dist/cli/main.js');
const [PIXELS, HIDDEN, CLASSES, BLOCK_ROWS] = [392, 128, 10, 500];
/** The long run has MNIST's 60,000 rows. The short one is subtracted from it, which takes out the start-up. */
const BLOCK_COUNTS = { short: 4, long: 120 };
const random = new Random('fedlearner');

const stepsIn = (blockCount) => Math.floor((blockCount * BLOCK_ROWS) / BATCH_SIZE);

/** The example's half for this role. */
function writeModel(role) {
  const builder = new GraphBuilder(role);
  const weights = (...shape) => builder.constant(shape, noise(random, shape, 0.01).data);
  const linear = (input, from, to) => builder.op('Gemm', [input, weights(from, to), weights(to)]);
  const own = builder.op('Relu', [linear('x', PIXELS, HIDDEN)]);
  if (role === 'leader') linear(builder.op('Concat', [own, 'act1_f'], { axis: 1 }), 2 * HIDDEN, CLASSES);
  const model =
    role === 'leader'
      ? toModel(builder, { x: PIXELS, act1_f: HIDDEN }, 'logits', CLASSES)
      : toModel(builder, { x: PIXELS }, 'act1_f', HIDDEN);
  const path = join(scratchDirectory(), 'model.onnx');
  writeFileSync(path, encodeModel(model));
  return path;
}

/** Random pixels, a fifth of them lit. Every block is the same file under another name, and is parsed anew. */
function writeBlocks(role) {
  const records = Array.from({ length: BLOCK_ROWS }, (_, row) => {
    const x = Array.from({ length: PIXELS }, () => (random.below(5) === 0 ? random.below(256) / 255 : 0));
    return tfRecord({ example_id: [`${row}`], x, ...(role === 'leader' && { y: [BigInt(row % CLASSES)] }) });
  });
  const block = join(scratchDirectory(), 'block');
  writeFileSync(block, Buffer.concat(records));
  const dirs = Object.entries(BLOCK_COUNTS).map(([length, count]) => {
    const dir = scratchDirectory();
    for (let at = 0; at < count; at++) linkSync(block, join(dir, `${at}.tfrecord`));
    return [length, dir];
  });
  return Object.fromEntries(dirs);
}

/** The user and system time of a process and all its threads, as the shell counts it. */
async function cpuMsOf(command) {
  const { stdout } = await startProcess('bash', ['-c', '"$@" >&2 && times', 'bash', ...command], {
    env: { PYTHONPATH },
  }).ended;
  const times = [...stdout.matchAll(/(\d+)m([\d.]+)s/g)];
  return times.reduce((sum, [, minutes, seconds]) => sum + 60_000 * minutes + 1000 * seconds, 0);
}

async function pairCpuMs(variant, files, length) {
  const ports = [await unusedPort(), await unusedPort()];
  const parties = ROLES.map(async (role, at) => {
    const dir = scratchDirectory();
    const shared = [`--local-addr=localhost:${ports[at]}`, `--peer-addr=localhost:${ports[1 - at]}`];
    shared.push(`--data-path=${files[role][length]}`, '--data-path-wildcard=*.tfrecord', `--checkpoint-path=${dir}`);
    if (variant === 'Fedlearner') return cpuMsOf([PYTHON, join(EXAMPLE, `${role}.py`), ...shared]);
    const own = ['--role', role, '--protocol', 'fedlearner', '--model', files[role].model, '--batch-size', BATCH_SIZE];
    own.push('--optimizer', 'sgd', '--lr', 0.1, ...(role === 'leader' ? ['--label-column', 'y', '--loss', 'ce'] : []));
    const cpuMs = await cpuMsOf([process.execPath, PROGRAM, ...shared, ...own]);
    assert.equal(JSON.parse(readFileSync(join(dir, 'summary.json'))).steps, stepsIn(BLOCK_COUNTS[length]));
    return cpuMs;
  });
  return (await Promise.all(parties)).reduce((sum, cpuMs) => sum + cpuMs);
}

export async function run() {
  const files = Object.fromEntries(ROLES.map((role) => [role, { model: writeModel(role), ...writeBlocks(role) }]));
  const variants = EXAMPLE ? ['fedbridge', 'Fedlearner'] : ['fedbridge'];
  const steps = stepsIn(BLOCK_COUNTS.long) - stepsIn(BLOCK_COUNTS.short);
  const results = await interleave(variants, { rounds: isQuick ? 1 : 3 }, async (variant) => {
    return ((await pairCpuMs(variant, files, 'long')) - (await pairCpuMs(variant, files, 'short'))) / steps;
  });
  printHeading(`One epoch over blocks of ${BLOCK_ROWS} rows, batch ${BATCH_SIZE}`, EXAMPLE && 'Fedlearner');
  const name = 'CPU a step, both parties';
  if (EXAMPLE) printRatio(name, 'ms', results.fedbridge, results.Fedlearner, atMost(0.333));
  else printFigure(name, 'ms', results.fedbridge);
}
