import fs from 'node:fs';
import path from 'node:path';
import { describe, expect, it } from 'vitest';
import { Random } from '../../src/core/random.js';
import { train } from '../../src/index.js';
import { modelPath, noise } from '../onnx/support.js';
import { ROLES, metricsOf, readJson } from '../support/cli.js';
import { fixture } from '../support/scratch.js';
import { customers, resultOf, writeTables } from '../support/tables.js';
import { QUICK, aloneFailure, attempt, expectError, sharedRun, trainBoth } from './support.js';

const LEARNING = { align: 'ordered', epochs: 12, batchSize: 32, lr: 0.02 };

const linear = (input, width, output, outputWidth) =>
  modelPath({
    inputs: { [input]: ['batch', width] },
    outputs: { [output]: ['batch', outputWidth] },
    weights: { weight: noise([width, outputWidth]) },
    nodes: [['MatMul', [input, 'weight'], output]],
  });

describe('learning', () => {
  const plain = sharedRun(QUICK);

  it.each([
    ['bce', (valid) => expect(valid.auc).toBeGreaterThan(0.97)],
    ['ce', (valid) => expect(valid.accuracy).toBeGreaterThan(0.8)],
    ['mse', (valid) => expect(valid.rmse).toBeLessThan(25)],
  ])('chooses %s from the labels, says so, and learns', async (task, check) => {
    const { leader, logs } = await trainBoth(writeTables(customers({ count: 300, task })), LEARNING);
    expect(logs.leader).toContain(`the loss is ${task}`);
    check(leader.valid);
    expect(leader.leak !== undefined).toBe(task === 'bce');
  });

  it.each(['sgd', 'adamw', 'adagrad'])(
    'learns with %s, which the follower takes from the leader',
    async (optimizer) => {
      const { leader, follower } = await trainBoth(writeTables(), {
        ...LEARNING,
        lr: undefined,
        leader: { optimizer, lr: 0.1 },
      });
      expect(follower.settings).toMatchObject({ optimizer, lr: 0.1 });
      expect(leader.valid.auc).toBeGreaterThan(0.9);
    },
  );

  it('lets the follower keep an optimizer and a rate of its own', async () => {
    const own = writeTables();
    const { leader, follower } = await trainBoth(own, QUICK, { follower: { optimizer: 'sgd', lr: 0.5 } });
    expect([leader.settings.optimizer, follower.settings.optimizer]).toEqual(['adam', 'sgd']);
    expect(resultOf(own).follower).not.toBe(resultOf(plain).follower);
  });

  it.each([{ weightDecay: 0.1 }, { clipNorm: 0.01 }, { positiveWeight: 3 }, { seed: 1 }, { shuffle: false }])(
    'is changed by %o',
    async (option) => {
      const changed = writeTables();
      await trainBoth(changed, QUICK, { leader: option });
      expect(resultOf(changed).leader).not.toBe(resultOf(plain).leader);
    },
  );

  it('learns with a leader that holds labels only', async () => {
    const tables = writeTables(customers({ count: 200 }), { leader: { columns: ['id', 'label'] } });
    const { leader, logs } = await trainBoth(tables, LEARNING, { leader: { baseline: true } });
    expect(leader.valid.auc).toBeGreaterThan(0.95);
    expect(logs.leader).toContain('There is no baseline');
  });

  it('scores the leader alone under baseline', async () => {
    const { leader } = await trainBoth(writeTables(customers({ count: 200 })), LEARNING, {
      leader: { baseline: true },
    });
    expect(leader.baseline.auc).toBeLessThan(leader.valid.auc - 0.2);
  });

  it('stops early, and keeps the best epoch on both sides', async () => {
    const [early, exact] = [writeTables(), writeTables()];
    const settings = { ...QUICK, lr: 0.1, epochs: undefined };
    const { leader, follower } = await trainBoth(early, settings);
    const losses = metricsOf(early.leader.out, 'epoch').map(({ valid }) => valid.loss);
    expect(leader.keptEpoch).toBe(losses.indexOf(Math.min(...losses)) + 1);
    expect(leader.valid.loss).toBe(Math.min(...losses));
    expect([leader.epochs, follower.keptEpoch]).toEqual([leader.keptEpoch + 10, leader.keptEpoch]);

    await trainBoth(exact, settings, { epochs: leader.keptEpoch });
    for (const role of ROLES) expect(resultOf(early)[role]).toBe(resultOf(exact)[role]);
  });

  it('gives a built-in leader whatever tensors the follower sends', async () => {
    const own = {
      model: fixture('job', 'wide-deep-follower.onnx'),
      input: { numbers: ['spending'], category: ['subscription'] },
    };
    const { leader } = await trainBoth(writeTables(customers({ count: 200 })), LEARNING, { follower: own });
    expect(leader.valid.auc).toBeGreaterThan(0.95);
  });
});

describe('the rows', () => {
  it('give the same bytes however either file is ordered', async () => {
    const rows = customers({ count: 80 });
    const tablesIn = (order) =>
      writeTables(rows, { leader: { rows: order(rows.slice(10)) }, follower: { rows: order(rows.slice(0, 70)) } });
    const [sorted, shuffled] = [tablesIn((own) => own), tablesIn((own) => new Random(own[0].id).shuffle(own))];
    const { leader, follower } = await trainBoth(sorted, { epochs: 2 });
    await trainBoth(shuffled, { epochs: 2 });
    expect(resultOf(shuffled)).toEqual(resultOf(sorted));
    for (const summary of [leader, follower])
      expect(summary.rows).toMatchObject({ own: 70, shared: 60, train: 48, valid: 12 });
  });

  it('are split by a column of the leader, which is no feature', async () => {
    const rows = customers().map((row, at) => ({ ...row, held: at < 37 }));
    const tables = writeTables(rows, { leader: { columns: ['id', 'label', 'tenure', 'held'] } });
    const { leader, follower } = await trainBoth(tables, QUICK, { leader: { validColumn: 'held' } });
    expect([leader.rows.valid, follower.rows.valid, leader.columns]).toEqual([37, 37, ['tenure']]);
  });

  it('fit the preprocessing only if they are for training', async () => {
    const results = [];
    for (const spending of ['1.5', '99999.5']) {
      const rows = customers().map((row, at) => (at < 10 ? { ...row, held: true, spending } : { ...row, held: false }));
      const tables = writeTables(rows, { leader: { columns: ['id', 'label', 'held'] } });
      await trainBoth(tables, QUICK, { leader: { validColumn: 'held' } });
      results.push(readJson(tables.follower.out, 'preprocess.json').inputs);
    }
    expect(results[1]).toEqual(results[0]);
  });

  it('are left out, and counted, when they have no label', async () => {
    const rows = customers().map((row, at) => (at % 4 ? row : { ...row, label: '' }));
    const { leader, follower, logs } = await trainBoth(writeTables(rows), QUICK);
    expect(leader.rows).toEqual({ own: 100, shared: 100, train: 60, valid: 15, unlabelled: 25 });
    expect(follower.steps).toBe(8);
    expect(logs.leader).toContain('25 left out for having no label');
  });

  it('all train when validation is off', async () => {
    const { leader } = await trainBoth(writeTables(), QUICK, { validFraction: 0 });
    expect([leader.rows.train, leader.steps, leader.valid]).toEqual([100, 14, undefined]);
  });

  it('come block by block from a directory, less a block that the follower lacks', async () => {
    const tables = writeTables(customers({ count: 240 }), { blockRows: 60 });
    fs.rmSync(path.join(tables.follower.data, 'part-2.csv'));
    const { leader, logs } = await trainBoth(tables, { ...LEARNING, align: undefined });
    expect(leader.rows.shared).toBe(180);
    expect(leader.valid.auc).toBeGreaterThan(0.95);
    expect(logs.leader).toMatch(/warn: The follower lacks the block .*part-2/);
  });

  it('may repeat an id in joined files', async () => {
    const rows = customers().map((row, at) => ({ ...row, id: `visit-${at >> 1}` }));
    const { follower } = await trainBoth(writeTables(rows), QUICK);
    expect(follower.rows.shared).toBe(100);
  });

  it('may lack ids in joined files', async () => {
    const tables = writeTables(undefined, {
      leader: { columns: ['label', 'tenure'] },
      follower: { columns: ['spending'] },
    });
    const { follower, logs } = await trainBoth(tables, QUICK);
    expect(follower.rows.shared).toBe(100);
    expect(logs.follower).toContain('only the numbers of rows were compared');
  });
});

describe('the run directory', () => {
  it('holds the summary and each step once', async () => {
    const tables = writeTables();
    const { leader, follower } = await trainBoth(tables, { leader: QUICK });
    expect(readJson(tables.leader.out, 'summary.json')).toEqual(leader);
    const seconds = { train: expect.any(Number), compute: expect.any(Number), wait: expect.any(Number) };
    const [trainBytes, allBytes] = [80, 100].map((rows) => 2 * rows * 16 * 4);
    expect(leader).toMatchObject({ formatVersion: 1, role: 'leader', steps: 10, seconds, positiveLabel: 'stayed' });
    expect([leader.bytes, follower.bytes]).toEqual([
      { sent: trainBytes, received: allBytes },
      { sent: allBytes, received: trainBytes },
    ]);
    expect([follower.valid, follower.positiveLabel, follower.leak]).toEqual([undefined, undefined, undefined]);
    const steps = metricsOf(tables.leader.out).map(({ step, epoch }) => [step, epoch]);
    expect(steps).toEqual(Array.from({ length: 10 }, (_, at) => [at + 1, at < 5 ? 1 : 2]));
  });

  it.each([
    ['bf16', 32],
    ['int8', 20],
  ])('counts bytes as %s encodes them', async (codec, rowBytes) => {
    const { leader } = await trainBoth(writeTables(), { leader: { ...QUICK, codec } });
    expect(leader.bytes.sent).toBe(2 * 80 * rowBytes);
  });
});

describe('both parties end, naming both values, when they disagree on', () => {
  it.each([
    [{ align: 'psi' }, /--align: the leader has ordered, and the follower has psi/],
    [{ epochs: 3 }, /--epochs: the leader has 2, and the follower has 3/],
    [{ batchSize: 8 }, /--batch-size: the leader has 16, and the follower has 8/],
    [{ seed: 7 }, /--seed: the leader has 0, and the follower has 7/],
    [{ shuffle: false }, /--no-shuffle: the leader has shuffle, and the follower has no shuffle/],
    [{ validFraction: 0.5 }, /--valid-fraction: the leader has 0.2, and the follower has 0.5/],
    [{ loss: 'mse' }, /--loss: the leader has bce, and the follower has mse/],
    [{ checkpointEvery: 4 }, /--checkpoint-every: the leader has none, and the follower has 4/],
    [{ codec: 'int8' }, /--codec: the leader has none, and the follower has int8/],
    [{ pipelineDepth: 2 }, /--pipeline-depth: the leader has 1, and the follower has 2/],
  ])('%o', async (follower, pattern) => {
    const ends = await attempt(train, writeTables(), { leader: QUICK, follower });
    for (const role of ROLES) expect(ends[role].message).toMatch(pattern);
  });

  it.each([
    ['a shape', 'cut', /"cut" \(float32 \[.*, 3\]\).*"cut" \(float32 \[.*, 5\]\)/],
    ['a name', 'other', /sends "cut".*takes "other"/],
  ])('%s', async (_, name, pattern) => {
    const tables = writeTables(undefined, { leader: { columns: ['id', 'label'] } });
    const models = { follower: { model: linear('x', 2, 'cut', 3) }, leader: { model: linear(name, 5, 'logits', 1) } };
    const ends = await attempt(train, tables, QUICK, models);
    for (const role of ROLES) expectError(ends[role], 'MISMATCH', pattern);
  });

  it('the order of joined rows', async () => {
    const ends = await attempt(train, writeTables(customers(), { follower: { rows: customers().reverse() } }), QUICK);
    for (const role of ROLES) expect(ends[role].message).toMatch(/same ids in the same order.*--align psi/);
  });

  it('a file against blocks', async () => {
    const { follower } = writeTables(undefined, { blockRows: 50 });
    const ends = await attempt(train, writeTables(), QUICK, { follower });
    for (const role of ROLES) expect(ends[role].message).toMatch(/the leader has file, and the follower has blocks/);
  });
});

it.each(ROLES)('stops both with advice when the %s diverges', async (role) => {
  const tables = writeTables(customers({ task: 'mse' }));
  const ends = await attempt(
    train,
    tables,
    QUICK,
    { follower: { lr: 0.001 } },
    { [role]: { optimizer: 'sgd', lr: 1e30 } },
  );
  for (const party of ROLES) expect(ends[party].message).toMatch(/diverged.*lower --lr/i);
  expect(fs.existsSync(path.join(tables.leader.out, 'model.onnx'))).toBe(false);
});

describe('before it waits, a party refuses', () => {
  const wideDeep = fixture('job', 'wide-deep-leader.onnx');
  it.each([
    ['leader', { validFraction: 0, epochs: undefined }, /Give --epochs/],
    ['leader', { validFraction: 1 }, /--valid-fraction must be/],
    ['leader', { batchSize: 0 }, /--batch-size must be/],
    ['leader', { lr: NaN }, /--lr must be/],
    ['leader', { validColumn: 'nothing' }, /"nothing"/],
    ['leader', { exclude: ['nothing'] }, /"nothing"/],
    ['leader', { positiveLabel: 'nothing' }, /"nothing"/],
    ['leader', { loss: 'mse' }, /"(stayed|churned)"/],
    ['leader', { preprocess: 'none' }, /"region"/],
    ['leader', { labelNoise: 1, secretFile: '/nothing/secret' }, /secret file .* does not exist/],
    ['leader', { model: wideDeep, input: { numbers: ['nothing'], category: ['region'] } }, /"nothing"/],
    ['leader', { model: wideDeep, input: { nothing: ['tenure'] } }, /"nothing"/],
    ['leader', { model: fixture('job', 'wide-deep-follower.onnx') }, /must have one output/],
    ['leader', { freeze: ['nothing*'] }, /Give --model too/],
    ['leader', { model: wideDeep, freeze: ['nothing*'] }, /matches none/],
    ['follower', { labelNoise: 1 }, /--label-noise is for the leader/],
    ['follower', { model: fixture('job', 'crash.js') }, /ONNX/],
    ['follower', { model: fixture('job', 'wide-deep-follower.onnx') }, /--input/],
    ['follower', { exclude: ['spending', 'subscription'] }, /no feature column/],
    ['follower', { idColumn: 'nothing' }, /"nothing"/],
  ])('as the %s, the options in case %#', async (role, options, pattern) => {
    expectError(await aloneFailure(train, role, writeTables(), QUICK, { [role]: options }), 'INVALID_\\w+', pattern);
  });

  it('label privacy for amounts', async () => {
    const error = await aloneFailure(train, 'leader', writeTables(customers({ task: 'mse' })), { labelEpsilon: 1 });
    expectError(error, 'INVALID_ARGUMENT', /Use --label-noise for regression/);
  });

  it('label privacy for rows without ids', async () => {
    const tables = writeTables(undefined, { leader: { columns: ['label', 'tenure'] } });
    expectError(await aloneFailure(train, 'leader', tables, QUICK, { labelEpsilon: 1 }), 'INVALID_ARGUMENT', /no ids/);
  });

  it('label privacy for rows that share an id, and so would flip together', async () => {
    const tables = writeTables(customers().map((row, at) => (at < 2 ? { ...row, id: '' } : row)));
    expectError(
      await aloneFailure(train, 'leader', tables, QUICK, { labelEpsilon: 1 }),
      'INVALID_ARGUMENT',
      /repeats an id/,
    );
  });

  it('to overwrite the model that it starts from', async () => {
    const tables = writeTables();
    const model = path.join(tables.follower.out, 'model.onnx');
    fs.cpSync(linear('x', 2, 'cut', 3), model);
    const error = await aloneFailure(train, 'follower', tables, { model, fresh: true });
    expectError(error, 'INVALID_ARGUMENT', /would overwrite --model/);
    expect(fs.existsSync(model)).toBe(true);
  });

  it('logits that do not suit the labels', async () => {
    const error = await aloneFailure(train, 'leader', writeTables(), { model: linear('cut', 16, 'logits', 4) });
    expectError(error, 'INVALID_MODEL', /needs 1 for each row/);
  });
});
