import { deriveSeed } from '../../core/random.js';
import type { Tensors } from '../../core/tensor.js';
import { inputSpecs } from '../../data/features/preprocess.js';
import { buildNetwork } from './built-in.js';
import { TrainableModel } from '../../onnx/trainable-model.js';
import { outputWidth } from '../../metrics/scores.js';
import { unnest } from '../../run/store/bundle.js';
import type { Wiring } from '../../run/store/trained-half.js';
import { Dataset } from './dataset.js';
import { BUILT_IN_CUT } from '../../jobs/train/inputs.js';
import type { Inputs } from '../../jobs/train/inputs.js';
import { Objective } from './objective.js';
import type { Plan } from '../../jobs/train/plan.js';
import type { Schedule } from '../../jobs/train/schedule.js';

/** A party's model, as it is before the first step. */
export async function loadModel(
  inputs: Inputs,
  wiring: Wiring,
  schedule: Schedule,
  privateSeed: string,
): Promise<TrainableModel> {
  const { options, modelFile } = inputs;
  const { preprocess, cut, target } = wiring;
  const received = target ? cut : [];
  const output = target
    ? { name: 'logits', width: outputWidth(target) }
    : { name: BUILT_IN_CUT.name, width: BUILT_IN_CUT.shape[1] as number };
  const file =
    modelFile ??
    buildNetwork({ inputs: inputSpecs(preprocess), received, output, seed: deriveSeed('weights', privateSeed) });
  const {
    optimizer = schedule.optimizer,
    lr = schedule.lr,
    weightDecay,
    clipNorm,
    freeze,
    trainOnly,
    threads,
  } = options;
  return TrainableModel.load(file, {
    ...{ optimizer, lr, weightDecay, clipNorm, freeze, trainOnly, threads },
    peerInputs: received.map(({ name }) => name),
    seed: deriveSeed('dropout', privateSeed),
    // A user's model has had its warnings already.
    logger: modelFile ? undefined : options.logger,
  });
}

/** What a plan turns into in memory. It outlives a lost link, so that a survivor need not build it again. */
export class Learner {
  private isUntouched = true;

  private constructor(
    private readonly inputs: Inputs,
    readonly plan: Plan,
    public model: TrainableModel,
    readonly dataset: Dataset,
    readonly objective: Objective | undefined,
  ) {}

  static async create(inputs: Inputs, plan: Plan, secret: Uint8Array | undefined): Promise<Learner> {
    const { target, schedule, privateSeed } = plan.value;
    const objective = target && new Objective(target, inputs.options, secret);
    const model = await loadModel(inputs, plan.value, schedule, privateSeed);
    return new Learner(inputs, plan, model, new Dataset(inputs.source, plan, objective?.readLabels), objective);
  }

  /** Goes back to a checkpoint's tensors, or with none to the start. */
  async restore(tensors: Tensors): Promise<void> {
    const state = unnest(tensors, 'model');
    if (Object.keys(state).length > 0) this.model.restore(state);
    else if (!this.isUntouched) {
      await this.model.close();
      this.model = await loadModel(this.inputs, this.plan.value, this.plan.value.schedule, this.plan.value.privateSeed);
    }
    this.isUntouched = false;
  }
}
