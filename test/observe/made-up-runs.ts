// Runs that never happened, in the shapes that a job stores.
import fs from 'node:fs';
import path from 'node:path';

const range = (length) => Array.from({ length }, (_, index) => index);

export const follower = {
  formatVersion: 1,
  role: 'follower',
  steps: 1710,
  epochs: 30,
  keptEpoch: 20,
  rows: { own: 4800, shared: 4521, train: 3617, valid: 904 },
  seconds: { train: 10, compute: 6, wait: 4, network: 1, total: 14.2 },
  bytes: { sent: 7_340_032, received: 8_388_608 },
  link: { protocol: 'fedbridge', encrypted: true, roundTripMs: 0.62, reconnects: 1, resumes: 0 },
  settings: { 'batch-size': 64, optimizer: 'adam', lr: 0.003, codec: 'none', 'pipeline-depth': 1 },
  columns: ['age', 'job', 'marital', 'education', 'balance', 'housing', 'loan'],
};

export const binary = {
  ...follower,
  role: 'leader',
  positiveLabel: 'yes',
  valid: { loss: 0.241, auc: 0.905, accuracy: 0.897 },
  baseline: { loss: 0.33, auc: 0.712, accuracy: 0.881 },
  leak: { normAuc: 0.99, directionAuc: 1 },
  chart: { kind: 'roc', points: range(101).map((i) => [(i / 100) ** 3, (i / 100) ** 0.32]) },
};

export const multiclass = {
  ...follower,
  role: 'leader',
  valid: { loss: 0.48, accuracy: 0.81 },
  chart: {
    kind: 'confusion',
    classes: ['bus', 'opel', 'saab', 'van'],
    counts: range(4).map((actual) =>
      range(4).map((predicted) => (actual === predicted ? 180 : 3 + actual * predicted * 7)),
    ),
  },
};

export const regression = {
  ...follower,
  role: 'leader',
  valid: { loss: 0.2, rmse: 18_250 },
  baseline: { loss: 0.6, rmse: 41_900 },
  chart: {
    kind: 'scatter',
    points: range(300).map((i) => [90_000 + i * 900, 90_000 + i * 900 + 25_000 * Math.sin(i * i)]),
  },
};

/** Writes `summary.json`, and on a leader a `metrics.jsonl` whose scores approach the summary's. */
export function writeRun(dir, summary) {
  fs.writeFileSync(path.join(dir, 'summary.json'), JSON.stringify(summary));
  if (summary.role === 'follower') return dir;
  const stepsPerEpoch = summary.steps / summary.epochs;
  const lines = [];
  for (let step = 1; step <= summary.steps; step++) {
    const epoch = Math.ceil(step / stepsPerEpoch);
    const left = Math.exp((-7 * step) / summary.steps);
    const loss = 0.2 + 0.45 * left;
    lines.push(JSON.stringify({ kind: 'step', step, epoch, loss: loss + 0.08 * Math.sin(step * step) }));
    if (step % stepsPerEpoch !== 0) continue;
    const scores = Object.entries(summary.valid ?? {});
    const valid = scores.map(([name, best]) => [
      name,
      best * (1 + (['loss', 'rmse'].includes(name) ? 1.6 : -0.3) * left),
    ]);
    lines.push(JSON.stringify({ kind: 'epoch', step, epoch, loss, valid: Object.fromEntries(valid) }));
  }
  fs.writeFileSync(path.join(dir, 'metrics.jsonl'), `${lines.join('\n')}\n`);
  return dir;
}

export const treesLeader = {
  ...binary,
  method: 'trees',
  leak: undefined,
  importance: [
    { party: 'follower', column: 'f2', share: 0.6 },
    { party: 'leader', column: 'age', share: 0.3 },
    { party: 'follower', column: 'f1', share: 0.1 },
  ],
};

export const treesFollower = {
  ...follower,
  method: 'trees',
  disclosure: {
    queries: 480,
    repeatedQueries: 16,
    sharesNames: false,
    columns: [
      { column: 'plan', alias: 'f1', bins: 3, cuts: 0, share: 0 },
      { column: '<b>spend', alias: 'f2', bins: 64, cuts: 15, share: 0.62 },
    ],
  },
};
