// From two files to a model with default flags: far and near, beside the first release, and beside pooled PyTorch.
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { Random } from '../dist/core/random.js';
import { FaultProxy } from '../test/support/fault-proxy.js';
import { trainPair } from './support/commands.js';
import { idOf } from './support/datasets.js';
import { scratchDirectory } from './support/processes.js';
import { findPyTorch, runPython } from './support/pytorch.js';
import { interleave, isQuick } from './support/rounds.js';
import { atLeast, atMost, printDifference, printHeading, printRatio, within } from './support/table.js';

const WIDTHS = { leader: 10, follower: 20 };
const ROWS_A_WRITE = 10_000;
const ROUNDS = isQuick ? 1 : 3;

/** The logit of a row. The second needs products across the parties, which late gradients find hardest to learn. */
const TASKS = {
  additive: (own, other) => -1 + 2 * own[0] + 3 * other[0] + other[1],
  interacting: (own, other) => -1 + 3 * own[0] * other[0] + 2 * Math.sin(4 * other[1]) + 2 * other[2] * other[3],
};

function writeData(rowCount, logitOf) {
  const [random, dir] = [new Random('bench defaults'), scratchDirectory()];
  const files = { leader: { data: join(dir, 'leader.csv') }, follower: { data: join(dir, 'follower.csv') } };
  const cells = (role, make) => Array.from({ length: WIDTHS[role] }, make);
  const lines = {
    leader: [`id,label,${cells('leader', (_, at) => `own${at}`)}`],
    follower: [`id,${cells('follower', (_, at) => `other${at}`)}`],
  };
  for (let row = 1; row <= rowCount; row++) {
    const [own, other] = ['leader', 'follower'].map((role) => cells(role, () => (random.below(2001) - 1000) / 1000));
    lines.leader.push(`${idOf(row)},${Number(random.next() < 1 / (1 + Math.exp(-logitOf(own, other))))},${own}`);
    lines.follower.push(`${idOf(row)},${other}`);
    if (row % ROWS_A_WRITE > 0 && row < rowCount) continue;
    for (const role in files) appendFileSync(files[role].data, `${lines[role].splice(0).join('\n')}\n`);
  }
  return files;
}

/** By the wall clock, from starting both processes until both have ended. */
async function timed(work) {
  const sinceMs = performance.now();
  const result = await work();
  return { ...result, seconds: (performance.now() - sinceMs) / 1000 };
}

const secondsOf = (runs) => runs.map(({ seconds }) => seconds);
const aucOf = (runs) => runs.map(({ leader }) => leader.summary.valid.auc);

async function measureLinks(task) {
  const files = writeData(100_000, TASKS[task]);
  // The rows are joined already, or the release would spend most of its time on matching them.
  const train = (seed, options) => timed(() => trainPair(files, ['--align', 'ordered', '--seed', seed], options));
  const { near, far } = await interleave(['near', 'far'], { rounds: ROUNDS }, async (link, seed) => {
    const proxy = link === 'far' ? new FaultProxy({ rttMs: 40, mbit: 100 }) : undefined;
    return train(seed, { proxy }).finally(() => proxy?.stop());
  });
  printHeading(`100,000 ${task} rows. Medians of ${ROUNDS} seeds.`, 'loopback');
  printRatio('At 40 ms and 100 Mbit/s', 's', secondsOf(far), secondsOf(near), atMost(3));

  const program = process.env.FEDBRIDGE_BENCH_RELEASE;
  if (!program)
    return console.log('Set FEDBRIDGE_BENCH_RELEASE to dist/cli/main.js of the first release to compare with it.');
  const released = [await train(0, { program })];
  printHeading('On loopback, seed 0.', 'the release');
  printRatio('Models a minute', '', [60 / near[0].seconds], [60 / released[0].seconds], atLeast(3));
  printDifference('Validation AUC', aucOf([near[0]]), aucOf(released), within(0.003));
}

/** PyTorch takes the batch size, the rate and the number of epochs that fedbridge came to. */
async function measurePooled() {
  const torchVersion = await findPyTorch();
  if (!torchVersion) return;
  const files = writeData(1_000_000, TASKS.additive);
  let settings;
  const { ours, pooled } = await interleave(['ours', 'pooled'], { rounds: ROUNDS }, async (variant) => {
    if (variant === 'pooled') return timed(() => runPython('pooled_network.py', settings));
    const run = await timed(() => trainPair(files, []));
    const { epochs, settings: chosen } = run.leader.summary;
    settings = {
      leader: files.leader.data,
      follower: files.follower.data,
      epochs,
      batchSize: chosen['batch-size'],
      lr: chosen.lr,
    };
    return run;
  });
  printHeading(
    `1,000,000 rows, matching included, ${settings.epochs} epochs. Medians of ${ROUNDS}.`,
    `PyTorch ${torchVersion}`,
  );
  printRatio('From CSV to a model', 's', secondsOf(ours), secondsOf(pooled), atMost(2));
  printDifference(
    'Validation AUC',
    aucOf(ours),
    pooled.map(({ auc }) => auc),
  );
}

/** Takes any of `additive`, `interacting` and `pooled`. */
export async function run(...parts) {
  for (const part of parts.length > 0 ? parts : [...Object.keys(TASKS), 'pooled']) {
    await (part === 'pooled' ? measurePooled() : measureLinks(part));
  }
}
