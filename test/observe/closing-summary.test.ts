import { expect, test } from 'vitest';
import { closingSummary } from '../../src/observe/closing-summary.js';
import { binary, follower, regression, treesFollower, treesLeader } from './made-up-runs.js';

const textOf = (summary) => closingSummary(summary, 'out/leader').join('\n');
const spending = (compute, wait, network) => ({
  ...follower,
  seconds: { train: compute + wait, compute, wait, network, total: 20 },
});

test("the leader's summary has the scores, the rows and the time", () => {
  expect(textOf(binary)).toMatchInlineSnapshot(`
    "Trained 30 epochs (1,710 steps) in 10 s; kept epoch 20, the best.
      Scores   Validation AUC 0.905 together, 0.712 for the leader alone; accuracy 0.897; loss 0.241; positive label "yes"
      Rows     4,521 of 4,800 matched: 3,617 for training, 904 for validation
      Time     60% computing here, 30% waiting for the peer, 10% on the network
      Speed    Computing here takes the most time: with a large model and idle cores, try more --threads.
      Link     7 MiB sent, 8 MiB received, 1 reconnect
      Privacy  The labels have no protection. The follower could work out the labels from the gradients that it received (leak AUC 1.00; 0.5 is a guess). If the labels are secret, train with --method trees, which encrypts the gradients; or set --label-noise, or use --label-epsilon.
      Files    out/leader holds model.onnx and report.html"
  `);
});

test('a regression is judged by its RMSE', () => {
  expect(textOf(regression)).toContain('RMSE 18,250 together, 41,900 for the leader alone');
});

test('scores appear only where they apply', () => {
  expect(textOf(follower)).not.toMatch(/Scores/);
  expect(textOf({ ...binary, baseline: undefined })).not.toMatch(/alone/);
});

const leaking = (directionAuc, settings) => ({ ...binary, leak: { normAuc: 0.52, directionAuc }, settings });

test.each([
  [
    leaking(0.7, { 'label-noise': 25 }),
    /protected by --label-noise 25\..*leak AUC 0\.70.*raise --label-noise, or use --label-epsilon\./,
  ],
  [
    leaking(0.95, { 'label-epsilon': 3 }),
    /protected by --label-epsilon 3\..*leak AUC 0\.95.*secret, train with --method trees.*or set --label-noise\.$/m,
  ],
  [
    leaking(0.55, { 'label-epsilon': 1, 'label-noise': 9 }),
    /by --label-epsilon 1 and --label-noise 9\..*AUC 0\.55; 0.5 is a guess\)\.$/m,
  ],
  [leaking(0.55, { 'label-noise': 0 }), /no protection.*leak AUC 0\.55/],
  [{ ...regression, settings: { loss: 'mse' } }, /no protection.*measured only for two classes.*set --label-noise\.$/m],
  [{ ...binary, rows: { ...binary.rows, train: 0 } }, /Privacy +No gradients were sent/],
  [follower, /Privacy +The leader received each shared row's activations/],
])('the protection in force and the leak are always stated (%#)', (summary, line) => {
  expect(textOf(summary)).toMatch(line);
});

test.each([
  ['the link', spending(1, 9, 8), /try --pipeline-depth 4 and --codec bf16 on the leader/],
  [
    'a tuned link',
    { ...spending(1, 9, 8), settings: { 'pipeline-depth': 8, codec: 'int8' } },
    /larger --pipeline-depth or --batch-size on/,
  ],
  ['this party', spending(8, 2, 1), /Computing here.*--threads/],
  ['the peer', spending(1, 9, 1), /The peer's computing.*--threads/],
])('the advice fits when %s is slow', (_who, summary, advice) => {
  expect(textOf(summary)).toMatch(advice);
});

test('a run without steps gets no advice and no NaN', () => {
  expect(textOf(spending(0, 0, 0))).not.toMatch(/Speed|NaN/);
});

test('says when reading, not the model, takes the time', () => {
  const reading = (atStart, inSteps) => textOf({ ...spending(9, 1, 0), reading: { atStart, inSteps } });
  expect(reading(0.1, 7)).toMatch(/Reading the data, not the model, takes the most time \(7.1 s\): use one file/);
  expect(reading(12, 0)).toMatch(/Reading the data.*--exclude/);
  expect(reading(3, 1)).not.toMatch(/Reading/);
});

test('for trees, the leader is told what each column is worth, and the follower what it disclosed', () => {
  expect(textOf(treesLeader)).toMatch(/^Trained 30 rounds in 10 s; kept round 20/);
  expect(textOf(treesLeader)).toContain(
    `The partner has 70% of the importance. Most important: the partner's "f2" 60%, "age" 30%`,
  );
  expect(textOf(treesLeader)).toMatch(/Privacy +Every gradient was encrypted/);
  expect(textOf(treesFollower)).toMatch(
    /Answered 480 queries \(and 16 again after resuming\).*--max-queries sets a limit/,
  );
  expect(textOf(treesFollower)).toContain(`f2 is "<b>spend": 15 cuts, 62% of its bins' information disclosed`);
});
