// The runs in test/fixtures/format-2, with the options that made them. Neither may change.
import fs from 'node:fs';
import path from 'node:path';
import { expect } from 'vitest';
import { ROLES } from '../support/cli.js';
import { fixture, scratch, scratchFile } from '../support/scratch.js';
import { merged, parseCsv } from '../support/tables.js';

export const stored = (...parts) => fixture('format-2', ...parts);

export function copyOf(...parts) {
  const dir = scratch();
  fs.cpSync(stored(...parts), dir, { recursive: true });
  return dir;
}

export const byRole = (own) => Object.fromEntries(ROLES.map((role) => [role, own(role)]));
export const dataIn = (name, ending = 'csv') =>
  byRole((role) => ({ data: stored('data', `${name}-${role}.${ending}`) }));
export const runIn = (dir, option = 'out') => byRole((role) => ({ [option]: path.join(dir, role) }));

/** Joined rows that follow from their numbers, since enough of them for a chosen schedule would be large to store. */
export function manyRows(count) {
  const file = (header, line) =>
    scratchFile([header, ...Array.from({ length: count }, (_, row) => line(row, (row * 7919) % 1000))].join('\n'));
  return {
    leader: {
      data: file(
        'id,label,age,weight',
        (row, spend) => `${row},${Number(spend + 5 * (row % 61) > 650)},${row % 53},${1 + (row % 3)}`,
      ),
    },
    follower: { data: file('id,spend', (row, spend) => `${row},${spend}`) },
  };
}

const EXPLAINED = { reasons: 2, contributions: true };

/** `train` gives the options of both parties. `predict` gives those for scoring, with the rows to score. */
export const RUNS = {
  trees: {
    train: () =>
      merged(dataIn('train'), {
        method: 'trees',
        idFormat: 'email',
        missing: ['-9999'],
        leader: {
          ...{ trees: 6, depth: 3, bins: 5, lr: 0.6, checkpointEvery: 3 },
          ...{ baseline: true, weightColumn: 'weight', testColumn: 'late', exclude: ['branch', 'account'] },
        },
        follower: { maxCuts: 2, maxQueries: 100, exclude: ['branch', 'account'] },
      }),
    predict: () => merged(dataIn('score'), { leader: { ...EXPLAINED, fallback: true } }),
  },
  scorecard: {
    train: () =>
      merged(dataIn('train'), {
        method: 'scorecard',
        idColumn: 'branch,account',
        idFormat: 'caseless,number',
        leader: { trees: 10, bins: 4, lr: 1, checkpointEvery: 5, exclude: ['id', 'weight', 'late'] },
        follower: { shareNames: true, missing: ['-9999'], exclude: ['id'] },
      }),
    predict: () => merged(dataIn('score'), { leader: EXPLAINED }),
  },
  network: {
    train: () =>
      merged(dataIn('train', 'jsonl'), {
        hidden: [8],
        leader: {
          ...{ epochs: 2, batchSize: 32, lr: 0.02, pipelineDepth: 2, checkpointEvery: 2 },
          ...{ labelEpsilon: 3, baseline: true, exclude: ['weight'] },
        },
        follower: { cutWidth: 3 },
      }),
    predict: () => merged(dataIn('score', 'jsonl'), { leader: { ...EXPLAINED, fallback: true } }),
  },
  'chosen-schedule': {
    train: () =>
      merged(manyRows(39_000), {
        hidden: [8],
        leader: { align: 'ordered', weightColumn: 'weight', epochs: 2, validFraction: 0.01, checkpointEvery: 76 },
        follower: { cutWidth: 1 },
      }),
    predict: () => manyRows(12),
  },
};

/** Training in Fedlearner's protocol, where each party checkpoints alone. */
export const alone = () =>
  merged(
    {
      protocol: 'fedlearner',
      align: 'ordered',
      data: fixture('blocks'),
      preprocess: 'auto',
      batchSize: 2,
      epochs: 2,
      lr: 0.05,
    },
    { checkpointEvery: 3, leader: { labelColumn: 'y', loss: 'mse' } },
    byRole((role) => ({ model: stored('data', `${role}.onnx`) })),
  );

/** The same value, in which each number matches any that differs only by another machine's rounding. */
export function roughly(value) {
  if (typeof value === 'number') return expect.closeTo(value, 3);
  if (Array.isArray(value)) return value.map(roughly);
  if (typeof value !== 'object' || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, roughly(inner)]));
}

const asNumber = (cell) => (/^-?\d+(\.\d+)?(e-?\d+)?$/.test(cell) ? Number(cell) : cell);

export const readScores = (file) =>
  parseCsv(fs.readFileSync(file, 'utf8')).map((row) =>
    Object.fromEntries(Object.entries(row).map(([name, cell]) => [name, asNumber(cell)])),
  );
