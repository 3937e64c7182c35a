// fedbridge match from CSV to CSV. Arguments: `scale` for 10 million ids, `once IDS` for one run, `train ROWS`.
import assert from 'node:assert/strict';
import { hash } from 'node:crypto';
import { appendFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { formatCount } from '../dist/core/text.js';
import { CODE_BYTES } from '../dist/crypto/ot/oprf.js';
import { parametersFor } from '../dist/matching/ot/parameters.js';
import { FaultProxy } from '../test/support/fault-proxy.js';
import { linkFlags, ROLES, startCommand, trainPair } from './support/commands.js';
import { scratchDirectory } from './support/processes.js';
import { interleave, isQuick } from './support/rounds.js';
import { atLeast, atMost, printFigure, printHeading, printRatio, under } from './support/table.js';

const MILLION = isQuick ? 100_000 : 1_000_000;
const FAR = { rttMs: 40, mbit: 100 };
/** The curve's rate does not depend on the size. A party with so low a limit offers no other protocol. */
const CURVE = { count: 16_384, flags: ['--max-tensor-bytes', '1MiB'] };
const ROWS_PER_WRITE = 100_000;
const nodeFlags = ['--import', join(import.meta.dirname, 'support', 'peak-memory.js')];

/** About 12 characters, in no order. */
const idOf = (n) => `c${(Math.imul(n, 0x9e3779b1) >>> 0).toString(16)}-${n % 97}`;

function writeTable(first, count, header = 'id', lineOf = idOf) {
  const path = join(scratchDirectory(), 'data.csv');
  writeFileSync(path, `${header}\n`);
  for (let from = 0; from < count; from += ROWS_PER_WRITE) {
    const length = Math.min(ROWS_PER_WRITE, count - from);
    appendFileSync(path, Array.from({ length }, (_, i) => `${lineOf(first + from + i)}\n`).join(''));
  }
  return path;
}

/** Two lists that share half of the shorter. */
function writeLists(leaderCount, followerCount = leaderCount) {
  const shared = Math.min(leaderCount, followerCount) / 2;
  return { leader: writeTable(0, leaderCount), follower: writeTable(leaderCount - shared, followerCount), shared };
}

/** With no privacy, in this process. */
function plainJoin({ leader, follower }) {
  const startMs = performance.now();
  const idsIn = (path) => readFileSync(path, 'utf8').trim().split('\n').slice(1);
  const theirs = new Set(idsIn(follower));
  const shared = idsIn(leader).filter((id) => theirs.has(id));
  const text = `id\n${shared.sort().join('\n')}\n`;
  writeFileSync(join(scratchDirectory(), 'shared.csv'), text);
  return { seconds: (performance.now() - startMs) / 1000, digest: hash('sha256', text) };
}

/** From the start of both processes to the end of the later one. CPU time and memory are the larger party's. */
async function matchLists(lists, { path, flags = [] } = {}) {
  const proxy = path && new FaultProxy(path);
  const link = await linkFlags(proxy);
  const outs = ROLES.map(() => join(scratchDirectory(), 'shared.csv'));
  const startMs = performance.now();
  const start = (role, at) =>
    startCommand(['match', ...link[role], '--data', lists[role], '--out', outs[at], '--json', ...flags], { nodeFlags });
  const ends = await Promise.all(ROLES.map((role, at) => start(role, at).ended));
  const seconds = (performance.now() - startMs) / 1000;
  proxy?.stop();

  for (const { stdout } of ends) assert.equal(JSON.parse(stdout).shared, lists.shared);
  const digests = outs.map((out) => hash('sha256', readFileSync(out)));
  assert.equal(digests[0], digests[1]);
  const usage = ends.map(({ stderr }) => JSON.parse(stderr.trim().split('\n').at(-1)));
  return { seconds, digest: digests[0], bytes: proxy?.bytes, ...largest(usage) };
}

const largest = (usage) => ({
  cpuSeconds: Math.max(...valuesOf(usage, 'cpuSeconds')),
  peakMiB: Math.max(...valuesOf(usage, 'peakMiB')),
});
const valuesOf = (results, key) => results.map((result) => result[key]);
const secondsOf = (results) => valuesOf(results, 'seconds');

function printUsage(name, results, memoryTarget) {
  printFigure(`${name}, CPU a party`, 's', valuesOf(results, 'cpuSeconds'));
  printFigure(`${name}, peak memory`, 'MiB', valuesOf(results, 'peakMiB'), memoryTarget);
}

async function measureMillion() {
  const rounds = isQuick ? 1 : 3;
  const [lists, shortLists] = [writeLists(MILLION), writeLists(CURVE.count)];
  const variants = {
    plain: () => plainJoin(lists),
    near: () => matchLists(lists),
    far: () => matchLists(lists, { path: FAR }),
  };
  const { plain, near, far } = await interleave(Object.keys(variants), { rounds }, (name) => variants[name]());
  assert.equal(near[0].digest, plain[0].digest);
  const curve = await matchLists(shortLists, CURVE);

  printHeading(`${formatCount(MILLION)} ids a side, half of them shared. Medians of ${rounds} runs.`, 'baseline');
  printRatio('Beside a plain join', 's', secondsOf(near), secondsOf(plain), atMost(6));
  const rates = secondsOf(near).map((seconds) => MILLION / seconds);
  printRatio('Beside the curve', 'ids/s', rates, [CURVE.count / curve.seconds], atLeast(50));
  printFigure('Bytes an id, both ways', 'B', [far[0].bytes / MILLION], atMost(135));
  printUsage('On loopback', near);
  const secondsFor = (bytes) => secondsOf(near).map((seconds) => Math.max(seconds, (8 * bytes) / (FAR.mbit * 1e6)));
  const farName = `At ${FAR.rttMs} ms and ${FAR.mbit} Mbit/s, beside`;
  printRatio(`${farName} all bytes`, 's', secondsOf(far), secondsFor(far[0].bytes), atMost(1.3));
  // Each direction has the whole rate, so the follower's bytes alone are a stricter measure.
  const { bucketCount, binCount } = parametersFor(MILLION, MILLION);
  printRatio(`${farName} one way's`, 's', secondsOf(far), secondsFor(bucketCount * binCount * CODE_BYTES), atMost(1.3));
}

async function measureScale() {
  const [small, large, few] = [writeLists(MILLION), writeLists(10 * MILLION), writeTable(10 * MILLION - 5000, 10_000)];
  const before = await matchLists(small);
  const even = await matchLists(large);
  const baseline = [before, await matchLists(small), await matchLists(small)];
  printHeading(`${formatCount(10 * MILLION)} ids, in one run of each.`, 'baseline');
  printRatio('On both sides, beside a tenth of that', 's', [even.seconds], secondsOf(baseline), atMost(11));
  printUsage('On both sides', [even], under(1024));
  for (const role of ROLES) {
    const { seconds } = await matchLists({ leader: large.leader, follower: large.leader, [role]: few, shared: 5000 });
    printRatio(`Against 10,000 of the ${role}'s`, 's', [seconds], [even.seconds], atMost(1));
  }
}

async function measureOnce(count) {
  const result = await matchLists(writeLists(count));
  printHeading(`${formatCount(count)} ids a side, half of them shared. One run.`);
  printFigure('From start to end', 's', [result.seconds]);
  printUsage('Matching', [result]);
}

async function measureTraining(count) {
  const signal = (n) => (n * 7) % 101;
  const files = {
    leader: { data: writeTable(0, count, 'id,label,age', (n) => `${idOf(n)},${Number(signal(n) > 50)},${n % 60}`) },
    follower: { data: writeTable(0, count, 'id,spend,visits', (n) => `${idOf(n)},${signal(n)},${n % 13}`) },
  };
  const startMs = performance.now();
  const ends = await trainPair(files, [], { nodeFlags, leaderFlags: ['--epochs', 1, '--batch-size', 1024] });
  assert.equal(ends.leader.summary.rows.shared, count);
  printHeading(`One epoch on ${formatCount(count)} shared rows of three columns. One run.`);
  printFigure('From start to end', 's', [(performance.now() - startMs) / 1000]);
  printFigure('Validation AUC', '', [ends.leader.summary.valid.auc]);
  printUsage('Training', [largest(ROLES.map((role) => ends[role].log.at(-1)))]);
}

export function run(mode = 'million', count = 5 * MILLION) {
  const modes = { million: measureMillion, scale: measureScale, once: measureOnce, train: measureTraining };
  assert(mode in modes, `Choose from: ${Object.keys(modes).join(', ')}.`);
  return modes[mode](count);
}
