// Boosted trees between two processes: a tree's time, bytes and memory. `trees far`, `tall` or `wide` runs one case.
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { Random } from '../dist/core/random.js';
import { FaultProxy } from '../test/support/fault-proxy.js';
import { ROLES, trainPair } from './support/commands.js';
import { scratchDirectory, startProcess } from './support/processes.js';
import { isQuick, median } from './support/rounds.js';
import { atMost, printFigure, printHeading, printRatio, under } from './support/table.js';

const [DEPTH, BINS, LEADER_COLUMNS] = [5, 64, 10];
const PYTHON = process.env.FEDBRIDGE_BENCH_PYTHON || 'python3';
const PEAK_MEMORY = ['--import', new URL('support/peak-memory.js', import.meta.url).href];
const FAR = { rttMs: 40, mbit: 100 };

/** Writes each party's CSV, and the pooled rows as float32 with the label first. A third of the columns carry the label. */
function writeData(rowCount, followerColumns) {
  const [dir, random, width] = [scratchDirectory(), new Random('trees'), LEADER_COLUMNS + followerColumns];
  const paths = { leader: join(dir, 'leader.csv'), follower: join(dir, 'follower.csv'), pooled: join(dir, 'pooled') };
  const names = Array.from({ length: width }, (_, at) => `x${at}`);
  const texts = Array.from({ length: 2001 }, (_, at) => String((at - 1000) / 1000));
  appendFileSync(paths.leader, `id,label,${names.slice(0, LEADER_COLUMNS)}\n`);
  appendFileSync(paths.follower, `id,${names.slice(LEADER_COLUMNS)}\n`);
  for (let first = 0; first < rowCount; first += 10_000) {
    const lines = { leader: '', follower: '' };
    const pooled = new Float32Array(10_000 * (1 + width));
    for (let row = 0; row < 10_000; row++) {
      const values = names.map(() => random.below(2001));
      const signal = values.reduce((sum, value, at) => sum + (at % 3 ? 0 : value / 1000 - 1), 0);
      const label = Number(random.next() < 1 / (1 + Math.exp(1 - (6 * signal) / Math.sqrt(width))));
      const cells = values.map((value) => texts[value]);
      lines.leader += `${first + row},${label},${cells.slice(0, LEADER_COLUMNS)}\n`;
      lines.follower += `${first + row},${cells.slice(LEADER_COLUMNS)}\n`;
      pooled.set([label, ...values], row * (1 + width));
    }
    for (const role of ROLES) appendFileSync(paths[role], lines[role]);
    appendFileSync(paths.pooled, pooled);
  }
  return { leader: { data: paths.leader }, follower: { data: paths.follower }, pooled: paths.pooled, rowCount, width };
}

async function train(data, trees, proxy) {
  const leaderFlags = ['--trees', trees, '--valid-fraction', 0, '--align', 'ordered'];
  const parties = await trainPair(data, ['--method', 'trees'], { leaderFlags, proxy, nodeFlags: PEAK_MEMORY });
  const { summary, log } = parties.leader;
  const [, amount, unit] = log.map(({ msg }) => /^Set up .* in ([\d.]+) (m?s)/.exec(msg)).find(Boolean);
  return {
    seconds: summary.seconds.train / trees,
    setUpSeconds: amount / (unit === 'ms' ? 1000 : 1),
    // All that the follower sends for a tree is under 2% of this, and travels the other way.
    megabytes: summary.bytes.sent / trees / 1e6,
    peakMiB: ROLES.map((role) => parties[role].log.findLast((line) => line.peakMiB).peakMiB),
  };
}

/** The seconds that a tree's histograms take over pooled, binned rows, with no encryption and no link. */
function plainSeconds({ rowCount, width }) {
  const random = new Random('plain');
  const bins = new Uint8Array(rowCount * width).map(() => random.below(BINS));
  const derivatives = new Float64Array(2 * rowCount).map(() => random.next());
  const timeTree = () => {
    const [startMs, nodeOfRow] = [performance.now(), new Uint8Array(rowCount)];
    for (let level = 0; level < DEPTH; level++) {
      const histograms = new Float64Array(2 ** level * width * BINS * 2);
      for (let row = 0, cell = 0; row < rowCount; row++) {
        const [gradient, hessian] = [derivatives[2 * row], derivatives[2 * row + 1]];
        for (let column = 0, start = nodeOfRow[row] * width * BINS; column < width; column++, start += BINS) {
          const at = 2 * (start + bins[cell++]);
          histograms[at] += gradient;
          histograms[at + 1] += hessian;
        }
        nodeOfRow[row] = 2 * nodeOfRow[row] + (bins[row * width + level] & 1);
      }
    }
    return (performance.now() - startMs) / 1000;
  };
  return median(Array.from({ length: 5 }, timeTree));
}

async function printLightGbm(data, seconds) {
  const script = join(import.meta.dirname, 'support/pooled_lightgbm.py');
  const ended = startProcess(PYTHON, [script, data.pooled, data.width, DEPTH, BINS]).ended;
  const stdout = (await ended.catch(() => undefined))?.stdout;
  if (stdout) printRatio('  beside LightGBM on one thread', 's', seconds, [Number(stdout)]);
  else console.log(`${PYTHON} cannot run LightGBM. Set FEDBRIDGE_BENCH_PYTHON to an interpreter that has it.`);
}

async function measure(data, { runs, trees }, targets = {}) {
  const results = [];
  for (let run = 0; run < (isQuick ? 1 : runs); run++)
    results.push({ plain: plainSeconds(data), ...(await train(data, trees)) });
  const all = (name) => results.map((result) => result[name]);
  const shape = `${data.rowCount} rows, ${LEADER_COLUMNS} + ${data.width - LEADER_COLUMNS} columns`;
  printHeading(`${shape}. Medians of ${results.length} runs of ${trees} trees.`, 'baseline');
  printRatio('A tree, beside plain histograms', 's', all('seconds'), all('plain'), targets.tree);
  await printLightGbm(data, all('seconds'));
  printRatio('Set-up, beside a tree', 's', all('setUpSeconds'), all('seconds'), targets.setUp);
  printFigure('Ciphertext a tree', 'MB', all('megabytes'), targets.bytes);
  ROLES.forEach((role, at) => {
    const peaks = all('peakMiB').map((both) => both[at]);
    printFigure(`Peak memory of the ${role}`, 'MiB', peaks, targets.memory);
  });
  return all('seconds');
}

export async function run(only) {
  const wants = (name) => only === undefined || only === name;
  const data = only === 'wide' ? undefined : writeData(100_000, 20);
  const targets = { tree: atMost(6), setUp: under(15), bytes: atMost(24) };
  const base = (wants('base') || wants('tall')) && (await measure(data, { runs: 3, trees: 20 }, targets));
  if (wants('tall')) {
    const tall = await measure(writeData(1_000_000, 20), { runs: 1, trees: 10 }, { memory: under(1024) });
    printRatio('A tree, beside one of 100,000 rows', 's', tall, base, atMost(11));
  }
  if (wants('far')) {
    const proxy = new FaultProxy(FAR);
    const { seconds, megabytes } = await train(data, 8, proxy).finally(() => proxy.stop());
    printHeading(`100000 rows at ${FAR.rttMs} ms and ${FAR.mbit} Mbit/s. One run of 8 trees.`, 'bytes alone');
    printRatio('A tree', 's', [seconds], [(8 * megabytes) / FAR.mbit], atMost(1.4));
  }
  if (wants('wide')) await measure(writeData(100_000, 300), { runs: 1, trees: 10 });
}
