// Validation has no staleness, so the follower sends all its batches without waiting for the leader.
import { joined } from '../../core/arrays.js';
import type { FloatTensor } from '../../core/tensor.js';
import { malformed, swapJson } from '../../protocol/messages.js';
import { asLogits, chartOf, scoresOf } from '../../metrics/scores.js';
import { sendActivations, receiveLogits } from '../../jobs/scoring/joint-inference.js';
import type { Dataset, Labels, Rows } from './dataset.js';
import type { Objective } from './objective.js';
import type { Outcome } from '../../jobs/train/progress.js';
import type { LeaderContext, StepContext } from './steps.js';

export interface Judgement {
  outcome: Outcome;
  isBest: boolean;
}

/** Early stopping goes by the labels as training sees them, since the follower learns when it happens. */
export function judge(
  objective: Objective,
  epoch: number,
  logits: Float32Array,
  labels: Labels,
  best?: Outcome,
): Judgement {
  const { target } = objective;
  const criterion = objective.loss(asLogits(target, logits), labels.seen).loss;
  const outcome = {
    epoch,
    criterion,
    valid: scoresOf(target, logits, labels.actual),
    chart: chartOf(target, logits, labels.actual),
  };
  return { outcome, isBest: criterion < (best?.criterion ?? Infinity) };
}

/** Collects a model's logits for the validation rows, with their labels. */
export async function collect(
  batches: AsyncIterable<Rows>,
  logitsOf: (rows: Rows) => Promise<FloatTensor>,
): Promise<[logits: Float32Array, actual: Float32Array, seen: Float32Array]> {
  const pieces: [Float32Array[], Float32Array[], Float32Array[]] = [[], [], []];
  for await (const rows of batches) {
    const { actual, seen } = rows.labels as Labels;
    [(await logitsOf(rows)).data, actual, seen].forEach((values, at) => pieces[at].push(values));
  }
  return [joined(pieces[0]), joined(pieces[1]), joined(pieces[2])];
}

export async function leaderValidate(
  context: LeaderContext,
  dataset: Dataset,
  epoch: number,
  best?: Outcome,
): Promise<Judgement> {
  const { exchange, team, objective } = context;
  const all: Float32Array[] = [];
  for (const own of await collect(dataset.validationBatches(team), (rows) => receiveLogits(context, rows))) {
    all.push(joined(await team.gather(own)));
  }
  const judgement = judge(objective, epoch, all[0], { actual: all[1], seen: all[2] }, best);
  await swapJson(exchange, 'verdict', { isBest: judgement.isBest });
  return judgement;
}

export async function followerValidate(context: StepContext, dataset: Dataset, epoch: number): Promise<Judgement> {
  for await (const { inputs } of dataset.validationBatches(context.team)) await sendActivations(context, inputs);
  const { isBest } = await swapJson(context.exchange, 'verdict', {});
  if (typeof isBest !== 'boolean') throw malformed('verdict');
  return { outcome: { epoch }, isBest };
}
