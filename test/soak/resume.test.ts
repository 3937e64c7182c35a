import { hash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, it } from 'vitest';
import { FedbridgeError, train } from '../../src/index.js';
import { ROLES, until } from '../support/cli.js';
import { pairOptions } from '../support/pair.js';
import { fixture, memoized, scratchFile, sharedScratch } from '../support/scratch.js';
import { customers, merged, resultOf, writeTables } from '../support/tables.js';
import {
  QUICK,
  abortedAt,
  aloneFailure,
  attempt,
  checkpointsOf,
  expectError,
  startJob,
  trainBoth,
} from '../jobs/support.js';

const SCHEDULE = { ...QUICK, epochs: 4, checkpointEvery: 3 };
const wideDeep = (role, numbers, category) => ({
  model: fixture('job', `wide-deep-${role}.onnx`),
  input: { numbers: [numbers], category: [category] },
});
const WIDE_DEEP = {
  leader: wideDeep('leader', 'tenure', 'region'),
  follower: wideDeep('follower', 'spending', 'subscription'),
};

const calmResult = memoized(async (settings, layout) => {
  const tables = writeTables(undefined, layout);
  await trainBoth(tables, SCHEDULE, settings);
  return resultOf(tables);
});

const originals = sharedScratch();
const originalHalfRun = memoized(async (settings, layout) => {
  const tables = writeTables(undefined, { ...layout, dir: fs.mkdtempSync(path.join(originals, 'run-')) });
  const ends = await attempt(train, tables, SCHEDULE, settings, abortedAt(14));
  for (const role of ROLES) expect(ends[role]).toBeInstanceOf(FedbridgeError);
  return tables;
});

/** The test's own copy of a run that holds the checkpoints of steps 9 and 12. */
async function halfRun(settings, layout) {
  const [original, tables] = [await originalHalfRun(settings, layout), writeTables(undefined, layout)];
  for (const role of ROLES) fs.cpSync(original[role].out, tables[role].out, { recursive: true });
  return tables;
}

function damage(file) {
  const bytes = fs.readFileSync(file);
  bytes[bytes.length >> 1] ^= 1;
  fs.writeFileSync(file, bytes);
}

/** Options with which a party is interrupted, as by a signal, after this step. */
function interruptedAt(step) {
  const interrupt = new AbortController();
  const reason = new FedbridgeError('INTERRUPTED', 'Interrupted.');
  return {
    interrupt: interrupt.signal,
    observe: (event) => event.kind === 'step' && event.step === step && interrupt.abort(reason),
  };
}

describe('a resumed run has the bytes of a calm one', () => {
  it.each([
    ['by default', {}],
    ['with a pipeline', { pipelineDepth: 4 }],
    ['with bf16', { codec: 'bf16' }],
    ['with label noise, int8 and a pipeline', { codec: 'int8', pipelineDepth: 2, leader: { labelNoise: 5 } }],
    ['with flipped labels', { leader: { labelEpsilon: 1 } }],
    ['with early stopping', { epochs: undefined, lr: 0.1 }],
    ['with embeddings and dropout in a pipeline', { ...WIDE_DEEP, pipelineDepth: 3 }],
    ['from blocks, in a pipeline', { pipelineDepth: 3 }, { blockRows: 30 }],
  ])('%s', async (_, given, layout) => {
    const settings = merged(given, { leader: { secretFile: scratchFile('s'.repeat(32), 'secret') } });
    const tables = await halfRun(settings, layout);
    const { leader, logs } = await trainBoth(tables, SCHEDULE, settings);
    expect(logs.follower).toMatch(/Resuming from step (9|12),/);
    expect(leader.link.resumes).toBe(1);
    expect(resultOf(tables)).toEqual(await calmResult(settings, layout));
  });

  it('after the files have been reordered', async () => {
    const tables = await halfRun({ align: 'psi' });
    writeTables(customers().reverse(), { dir: path.dirname(tables.leader.data) });
    await trainBoth(tables, SCHEDULE, { align: 'psi' });
    expect(resultOf(tables)).toEqual(await calmResult({ align: 'psi' }));
  });

  it.each(ROLES)('when the latest checkpoint of the %s is damaged', async (role) => {
    const tables = await halfRun();
    damage(checkpointsOf(tables[role]).at(-1));
    const { logs } = await trainBoth(tables, SCHEDULE);
    expect(logs[role]).toMatch(/warn: The checkpoint .* is damaged[^]*Resuming from step 9,/);
    expect(resultOf(tables)).toEqual(await calmResult());
  });

  it('when every checkpoint is cut short', async () => {
    const tables = await halfRun();
    for (const file of checkpointsOf(tables.follower)) fs.truncateSync(file, 10);
    await trainBoth(tables, SCHEDULE);
    expect(resultOf(tables)).toEqual(await calmResult());
  });

  it('when the final checkpoint of a finished run is damaged', async () => {
    const tables = writeTables();
    await trainBoth(tables, SCHEDULE);
    const calm = resultOf(tables);
    damage(checkpointsOf(tables.leader).at(-1));
    await trainBoth(tables, SCHEDULE);
    expect(resultOf(tables)).toEqual(calm);
  });

  it('with a larger --epochs on the leader alone', async () => {
    const tables = writeTables();
    await trainBoth(tables, { leader: { ...SCHEDULE, epochs: 2 } });
    const { follower } = await trainBoth(tables, { leader: SCHEDULE });
    expect(follower.epochs).toBe(4);
    expect(resultOf(tables)).toEqual(await calmResult());
  });
});

describe('a survivor', () => {
  async function interrupted(role, settings, peerSettings) {
    const tables = writeTables();
    const options = await pairOptions(merged(tables, SCHEDULE, settings));
    const surviving = startJob(train, { ...options[ROLES.find((other) => other !== role)], ...peerSettings });
    expectError(await startJob(train, { ...options[role], ...interruptedAt(7) }), 'INTERRUPTED', /Interrupted/);
    return { tables, options, surviving };
  }

  it.each([
    ['leader', 1],
    ['follower', 1],
    ['leader', 3],
    ['follower', 3],
  ])('goes on from the checkpoint that an interrupted %s took at once, at depth %i', async (role, pipelineDepth) => {
    const settings = { checkpointEvery: 1000, pipelineDepth };
    const { tables, options, surviving } = await interrupted(role, settings);
    expect(await startJob(train, options[role])).toMatchObject({ steps: 20 });
    expect(await surviving).toMatchObject({ steps: 20 });
    expect(options[role].logger.lines.join()).toMatch(/Resuming from step (8|9|10|11),/);
    expect(resultOf(tables)).toEqual(await calmResult(settings));
  });

  it.each([-1, -2])('falls back when its own checkpoint at %i is damaged while it waits', async (index) => {
    const { tables, options, surviving } = await interrupted('follower');
    await until(() => options.leader.logger.lines.join().includes('to come back'));
    damage(checkpointsOf(tables.leader).at(index));
    expect(await startJob(train, options.follower)).toMatchObject({ steps: 20 });
    expect(await surviving).toMatchObject({ steps: 20 });
    expect(resultOf(tables)).toEqual(await calmResult());
  });

  it('gives up at the reset limit', async () => {
    const { surviving } = await interrupted('follower', {}, { resetLimit: 0 });
    expectError(await surviving, 'PEER_LOST', /--reset-limit/);
  });

  it('refuses a peer that starts afresh, and still takes the right one', async () => {
    const { tables, options, surviving } = await interrupted('follower');
    const stranger = await startJob(train, { ...options.follower, out: `${tables.follower.out}-new` });
    expectError(stranger, 'REFUSED', /run/);
    await startJob(train, options.follower);
    expect(await surviving).toMatchObject({ steps: 20 });
  });
});

describe('a run is not resumed', () => {
  it.each([
    ['leader', { batchSize: 8 }, /--batch-size \(16 then, 8 now\)/],
    ['leader', { epochs: 3 }, /--epochs \(4 then, 3 now/],
    ['leader', { lr: 0.5 }, /--lr \(0.003 then, 0.5 now\)/],
    ['leader', { shuffle: false }, /--no-shuffle \(false then, true now\)/],
    ['leader', { labelNoise: 1 }, /--label-noise/],
    ['leader', { exclude: ['region'] }, /--data/],
    ['follower', { categorical: ['spending'] }, /--data/],
    ['follower', WIDE_DEEP.follower, /--model/],
  ])('when the %s changes the options in case %#', async (role, changed, pattern) => {
    const tables = await halfRun();
    const before = checkpointsOf(tables[role]);
    expectError(await aloneFailure(train, role, tables, SCHEDULE, changed), 'INVALID_ARGUMENT', pattern);
    expect(checkpointsOf(tables[role])).toEqual(before);
  });

  it.each([
    ['leader', 'stayed', 'churned'],
    ['follower', 'basic-plan', 'family-plan'],
  ])('when one cell of the %s changes, until both are given --fresh', async (role, from, to) => {
    const tables = await halfRun();
    const { data } = tables[role];
    fs.writeFileSync(data, fs.readFileSync(data, 'utf8').replace(from, to));
    expectError(await aloneFailure(train, role, tables, SCHEDULE), 'INVALID_ARGUMENT', /content of --data.*--fresh/);
    const { leader } = await trainBoth(tables, SCHEDULE, { fresh: true });
    expect([leader.steps, leader.link.resumes]).toEqual([20, 0]);
  });

  it('when a later block changes, and keeps its size', async () => {
    const tables = await halfRun({}, { blockRows: 30 });
    const block = path.join(tables.follower.data, 'part-2.csv');
    fs.writeFileSync(block, fs.readFileSync(block, 'utf8').replace('basic-plan', 'basic-plon'));
    expectError((await attempt(train, tables, SCHEDULE)).follower, 'INVALID_DATA', /part-2.csv has changed/);
  });

  it.each(ROLES)('when the %s has lost its directory', async (role) => {
    const tables = await halfRun();
    fs.rmSync(tables[role].out, { recursive: true });
    const ends = await attempt(train, tables, SCHEDULE);
    for (const party of ROLES) expect(ends[party].message).toMatch(`Give the ${role} its original --out`);
  });

  it('from the directory of the other role', async () => {
    const { leader, follower } = await halfRun();
    const error = await aloneFailure(train, 'follower', SCHEDULE, { data: follower.data, out: leader.out });
    expectError(error, 'INVALID_ARGUMENT', /cannot go on/);
  });

  it('from a checkpoint of a newer format', async () => {
    const tables = await halfRun();
    const file = checkpointsOf(tables.leader).at(-1);
    fs.writeFileSync(file, fs.readFileSync(file, 'latin1').replace('"formatVersion":1', '"formatVersion":7'), 'latin1');
    const digest = hash('sha256', fs.readFileSync(file).subarray(0, -32), 'buffer');
    fs.writeFileSync(file, Buffer.concat([fs.readFileSync(file).subarray(0, -32), digest]));
    expectError(await aloneFailure(train, 'leader', tables, SCHEDULE), 'INVALID_ARGUMENT', /formatVersion 7.*Upgrade/);
  });

  it('without its plan', async () => {
    const tables = await halfRun();
    damage(path.join(tables.leader.out, 'checkpoints', 'plan.ckpt'));
    expectError(
      await aloneFailure(train, 'leader', tables, SCHEDULE),
      'STORAGE_FAILED',
      /plan.ckpt is damaged.*--fresh/,
    );
  });
});

it('exports alone from the final checkpoint, and says so if the peer never gave its word', async () => {
  const tables = writeTables();
  await trainBoth(tables, SCHEDULE);
  const calm = resultOf(tables);
  for (const name of ['model.onnx', 'summary.json', 'checkpoints/finished'])
    fs.rmSync(path.join(tables.leader.out, name));
  const { leader } = await pairOptions(merged(tables, SCHEDULE, { startTimeoutMs: 200 }));
  expect(await startJob(train, leader)).toMatchObject({ steps: 20 });
  expect(leader.logger.lines.join()).toContain('never said that it is too');
  expect(resultOf(tables)).toEqual(calm);
});

it('keeps only a few checkpoints, however many it takes', async () => {
  const tables = writeTables();
  await trainBoth(tables, SCHEDULE, { checkpointEvery: 1 });
  for (const role of ROLES) expect(checkpointsOf(tables[role])).toHaveLength(2);
});
