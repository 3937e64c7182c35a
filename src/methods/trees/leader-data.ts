// The leader's rows, with their labels and weights, and what it can do with them without the follower.
import { setImmediate } from 'node:timers/promises';
import { deriveSeed } from '../../core/random.js';
import { encodeLabels, type Target } from '../../data/features/target.js';
import { weightsOf } from '../../data/table/weights.js';
import { computeLoss } from '../../metrics/loss.js';
import { asLogits, outputWidth, scoresOf } from '../../metrics/scores.js';
import { type EpochResult, isFinished, startingProgress } from '../../run/training/progress.js';
import type { Baseline } from '../method.js';
import { Booster, type BoosterState, startingState } from './boosting/booster.js';
import type { TrainingLabels } from './boosting/objective.js';
import { type FeatureHolder, LocalFeatures } from './boosting/parties.js';
import { cutCountOf } from './model/cuts.js';
import { exportLeader } from './model/export.js';
import { firstRounds } from './model/forest.js';
import { type BinnedData, binRows, EARLY_STOPPING, type TreeRun } from './run.js';
import { maxValueFor } from './wire/messages.js';

export class LeaderData {
  readonly target: Target;
  readonly logitCount: number;
  readonly training: TrainingLabels;
  readonly valid: { labels: Float32Array; weights?: Float32Array };

  private constructor(
    private readonly run: TreeRun,
    readonly binned: BinnedData,
    labels: Float32Array,
    weights: Float32Array | undefined,
  ) {
    const { target, rows } = run.plan.value;
    const { positiveWeight = 1 } = run.party.options;
    this.target = target as Target;
    this.logitCount = outputWidth(this.target);
    const trainLabels = labels.subarray(0, rows.train);
    const given = trainLabels.map((label, row) => (weights?.[row] ?? 1) * (label === 1 ? positiveWeight : 1));
    const mean = given.reduce((sum, weight) => sum + weight, 0) / rows.train;
    const scaled = given.map((weight) => weight / mean);
    this.training = { loss: this.target.loss, width: this.logitCount, labels: trainLabels, weights: scaled };
    this.valid = { labels: labels.subarray(rows.train), weights: weights?.subarray(rows.train) };
  }

  static async load(run: TreeRun): Promise<LeaderData> {
    const { target, rows, meanWeight } = run.plan.value;
    const labels = new Float32Array(rows.train + rows.valid);
    let weights: Float32Array | undefined;
    const binned = await binRows(run, (table, some, offset) => {
      labels.set(encodeLabels(target as Target, table, some), offset);
      const own = weightsOf(table, some, meanWeight);
      if (own) (weights ??= new Float32Array(labels.length)).set(own, offset);
    });
    return new LeaderData(run, binned, labels, weights);
  }

  startBooster(follower: FeatureHolder, maxValue: number, state: BoosterState): Promise<Booster> {
    const { depth, lr, seed } = this.run.schedule;
    const leader = new LocalFeatures(this.binned.bins, this.binned.columns, this.training.labels.length);
    const settings = { depth, learningRate: lr, maxValue, seed: deriveSeed('rounding', seed) };
    return Booster.start(this.training, { leader, follower }, settings, state);
  }

  /** How the trees so far do on the validation rows, and those rows' logits as the exported model gives them. */
  validate(round: number, state: BoosterState): { result: EpochResult; logits: Float32Array } {
    const { target, logitCount } = this;
    const { labels, weights } = this.valid;
    const logits = new Float32Array(labels.length * logitCount);
    if (labels.length === 0) return { result: { epoch: round }, logits };
    state.logits.forEach((all, logit) => {
      const values = all.subarray(this.training.labels.length);
      for (let row = 0; row < values.length; row++) logits[row * logitCount + logit] = values[row];
    });
    const valid = scoresOf(target, logits, labels, weights);
    const { positiveWeight } = this.run.party.options;
    const criterion = positiveWeight
      ? computeLoss(target.loss, asLogits(target, logits), labels, { positiveWeight, weights }).loss
      : valid.loss;
    return { result: { epoch: round, criterion, valid }, logits };
  }

  /** The best that the same trees do on the leader's columns alone. */
  async trainAlone(signal: AbortSignal): Promise<Baseline | undefined> {
    const [trainCount, validCount] = [this.training.labels.length, this.valid.labels.length];
    if (validCount === 0) return void this.run.party.logger.warn('There is no baseline. It needs validation rows.');
    const state = startingState(this.training, trainCount + validCount);
    const progress = { ...startingProgress(), best: this.validate(0, state).result };
    if (!this.binned.bins.some((bins) => cutCountOf(bins) > 0)) return { scores: progress.best.valid };
    const booster = await this.startBooster(new LocalFeatures([], [], 0), maxValueFor(trainCount, 0), state);
    while (!isFinished(progress, EARLY_STOPPING)) {
      await setImmediate();
      signal.throwIfAborted();
      await booster.round();
      const { result } = this.validate(++progress.epochsDone, state);
      if ((result.criterion as number) < (progress.best.criterion as number)) progress.best = result;
    }
    const forest = firstRounds(state.forest, Math.max(1, progress.best.epoch));
    // A model needs a round of trees, even where none did better than the base.
    if (progress.best.epoch === 0) for (const { leaves } of forest.trees) leaves.fill(0);
    return { scores: progress.best.valid, onnx: exportLeader(this.binned.bins, forest, true) };
  }
}
