import { deriveSeed } from '../../core/random.js';
import type { Tensors } from '../../core/tensor.js';
import { inputSpecs } from '../../data/features/preprocess.js';
import { outputWidth } from '../../metrics/scores.js';
import { TrainableModel } from '../../onnx/trainable-model.js';
import { defaultRate } from '../../onnx/training/optimizer.js';
import type { Completed } from '../../options/option.js';
import { mostWorkers } from '../../options/workers.js';
import { Cut } from '../../protocol/cut.js';
import type { JobContext } from '../../run/context.js';
import { unnest } from '../../run/store/bundle.js';
import type { InputBinding } from '../../run/store/trained-half.js';
import type { Plan } from '../../run/training/plan.js';
import { earlyStoppingOf } from '../../run/training/progress.js';
import type { Checkpoint } from '../../run/training/progress.js';
import type { Schedule } from '../../run/training/schedule.js';
import type { TrainedModel } from '../../run/training/summarize.js';
import type { Baseline, Learner, Session } from '../method.js';
import { trainBaseline } from './baseline.js';
import { buildNetwork } from './built-in.js';
import { grownModel } from './grow.js';
import type { NetworkInputs } from './inputs.js';
import type { NETWORK_OPTIONS } from './options.js';
import type { Sizes } from './sizing.js';
import { Dataset } from './steps/dataset.js';
import { EARLY_STOPPING, runEpochs } from './steps/loop.js';
import type { NetworkState } from './steps/loop.js';
import { Objective } from './steps/objective.js';
import { followerSide, leaderSide, pipelineOf } from './steps/side.js';

export type NetworkSchedule = Schedule & Completed<typeof NETWORK_OPTIONS>;

export interface FittedNetwork extends InputBinding {
  /** Seeds the weights and the dropout. It follows from the seed and this party's features, and never leaves the party. */
  privateSeed: string;
  /** Under `--label-epsilon`, what the flips follow from. */
  labelsDigest?: string;
  chosen?: Sizes;
  /** The version that the plan's file says. */
  formatVersion?: number;
}

export function completeSchedule(given: Schedule): NetworkSchedule {
  const schedule = given as NetworkSchedule;
  return { ...schedule, lr: schedule.lr ?? defaultRate(schedule.optimizer) };
}

/** A party's model, as it is before the first step. */
export async function loadModel(
  { options, modelFile, previous, logger }: NetworkInputs,
  { preprocess, cut, target, privateSeed, chosen }: FittedNetwork,
  schedule: NetworkSchedule,
): Promise<TrainableModel> {
  const received = target ? cut : [];
  const output = target
    ? { name: 'logits', width: outputWidth(target) }
    : { name: cut[0].name, width: cut[0].shape[1] as number };
  // A follower whose gradients come late overshoots them. At the rates that are chosen, it needs both remedies.
  const isSteadied = !target && (chosen?.pipelineDepth ?? 1) > 1;
  const file =
    (modelFile && previous ? grownModel(modelFile, previous.preprocess, preprocess) : modelFile) ??
    buildNetwork({
      inputs: inputSpecs(preprocess),
      received,
      hidden: options.hidden,
      output: { ...output, isNormalized: isSteadied },
      seed: deriveSeed('weights', privateSeed),
    });
  const { weightDecay, clipNorm, freeze, trainOnly, threads } = options;
  return TrainableModel.load(file, {
    optimizer: options.optimizer ?? schedule.optimizer,
    lr: options.lr ?? schedule.lr,
    ...{ weightDecay, clipNorm, freeze, trainOnly, threads },
    lookAhead: isSteadied ? schedule.pipelineDepth - 1 : 0,
    runsAtOnce: true,
    peerInputs: received.map(({ name }) => name),
    seed: deriveSeed('dropout', privateSeed),
    // A user's model has had its warnings already.
    logger: modelFile ? undefined : logger,
  });
}

export class NetworkLearner implements Learner<NetworkState> {
  private isUntouched = true;
  private readonly dataset: Dataset;

  private constructor(
    private readonly inputs: NetworkInputs,
    private readonly plan: Plan<FittedNetwork>,
    private readonly schedule: NetworkSchedule,
    private model: TrainableModel,
    /** Only the leader has one. */
    private readonly objective: Objective | undefined,
  ) {
    this.dataset = new Dataset(inputs.source, plan, schedule, objective?.readLabels);
  }

  static async create(inputs: NetworkInputs, plan: Plan<FittedNetwork>, secret?: Uint8Array): Promise<NetworkLearner> {
    const schedule = completeSchedule(plan.value.schedule);
    const { target, labelsDigest } = plan.value;
    const objective = target && new Objective(target, inputs.options, secret, labelsDigest);
    return new NetworkLearner(inputs, plan, schedule, await loadModel(inputs, plan.value, schedule), objective);
  }

  async train(session: Session, from: Checkpoint<NetworkState>): Promise<void> {
    await this.restore(from.tensors);
    const { model, objective, dataset, schedule } = this;
    const cut = new Cut(session.exchange, this.plan.value.cut, schedule.codec, from.value.bytes);
    const context = { ...session, cut, model };
    const saved = unnest(from.tensors, 'side');
    const pipeline = pipelineOf(schedule.pipelineDepth, mostWorkers(this.inputs.options));
    const side = objective ? leaderSide({ ...context, objective }, saved) : followerSide(context, saved, pipeline);
    const earlyStopping = earlyStoppingOf(EARLY_STOPPING, this.plan.value);
    await runEpochs(context, side, { dataset, earlyStopping, resumesEvery: pipeline.drainsEvery }, from);
  }

  async export({ value, tensors }: Checkpoint<NetworkState>): Promise<TrainedModel> {
    await this.restore(tensors);
    if (value.epochs === undefined && value.best) this.model.setWeights(unnest(tensors, 'best'));
    const { preprocess, cut } = this.plan.value;
    return { onnx: this.model.toBytes(), preprocess, cut };
  }

  trainAlone(context: JobContext): Promise<Baseline | undefined> {
    return trainBaseline(
      { ...this.plan.value, hidden: this.inputs.options.hidden },
      this.dataset,
      this.objective as Objective,
      context,
    );
  }

  close(): Promise<void> {
    return this.model.close();
  }

  /** Goes back to a checkpoint's tensors, or with none to the start. */
  private async restore(tensors: Tensors): Promise<void> {
    const state = unnest(tensors, 'model');
    if (Object.keys(state).length > 0) this.model.restore(state);
    else if (!this.isUntouched) {
      await this.model.close();
      this.model = await loadModel(this.inputs, this.plan.value, this.schedule);
    }
    this.isUntouched = false;
  }
}
