import { expect, test } from 'vitest';
import { closingSummary } from '../../src/observe/closing-summary.js';
import { binary, follower, regression } from './made-up-runs.js';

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
      Privacy  The follower could work out the labels from the gradients that it received (leak AUC 1.00; 0.5 is a guess). If the labels are secret, set or raise --label-noise, or use --label-epsilon.
      Files    out/leader holds model.onnx and report.html"
  `);
});

test('a regression is judged by its RMSE', () => {
  expect(textOf(regression)).toContain('RMSE 18,250 together, 41,900 for the leader alone');
});

test('scores and the privacy note appear only where they apply', () => {
  expect(textOf(follower)).not.toMatch(/Scores|Privacy/);
  expect(textOf({ ...binary, baseline: undefined, leak: { normAuc: 0.52, directionAuc: 0.63 } })).not.toMatch(
    /alone|Privacy/,
  );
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
