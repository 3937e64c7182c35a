// Validation has no staleness, so the follower sends all its batches without waiting for the leader.
import { joined } from '../../../core/tensor.js';
import { VERDICT, hear, tell } from '../../../protocol/messages.js';
import { asLogits, chartOf, scoresOf } from '../../../metrics/scores.js';
import { sendActivations, receiveLogits } from '../../../protocol/joint-inference.js';
import type { Dataset, Labels } from './dataset.js';
import type { EpochResult } from '../../../run/training/progress.js';
import type { LeaderDependencies, StepDependencies } from './steps.js';

export interface Validation {
  result: EpochResult;
  isBest: boolean;
}

export async function leaderValidate(
  context: LeaderDependencies,
  dataset: Dataset,
  epoch: number,
  best?: EpochResult,
): Promise<Validation> {
  const { exchange, team, objective } = context;
  const { target } = objective;
  const own: Record<'logits' | keyof Labels, Float32Array[]> = { logits: [], actual: [], seen: [], weights: [] };
  for await (const rows of dataset.validationBatches(team)) {
    own.logits.push((await receiveLogits(context, rows)).data);
    own.actual.push((rows.labels as Labels).actual);
    own.seen.push((rows.labels as Labels).seen);
    own.weights.push(rows.labels?.weights ?? new Float32Array());
  }
  const ofAllWorkers = async (pieces: Float32Array[]): Promise<Float32Array> =>
    joined(await team.gather(joined(pieces)));
  const [logits, actual, seen] = [
    await ofAllWorkers(own.logits),
    await ofAllWorkers(own.actual),
    await ofAllWorkers(own.seen),
  ];
  const weights = dataset.hasWeights ? await ofAllWorkers(own.weights) : undefined;
  // Early stopping goes by the labels as training sees them, since the follower learns when it happens.
  const criterion = objective.loss(asLogits(target, logits), seen, 1, weights).loss;
  const result = {
    epoch,
    criterion,
    valid: scoresOf(target, logits, actual, weights),
    chart: chartOf(target, logits, actual),
  };
  const isBest = criterion < (best?.criterion ?? Infinity);
  await tell(exchange, VERDICT, { isBest });
  return { result, isBest };
}

export async function followerValidate(
  context: StepDependencies,
  dataset: Dataset,
  epoch: number,
): Promise<Validation> {
  for await (const { inputs } of dataset.validationBatches(context.team)) await sendActivations(context, inputs);
  return { result: { epoch }, ...(await hear(context.exchange, VERDICT)) };
}
