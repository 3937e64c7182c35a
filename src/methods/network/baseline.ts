import { SOLO } from '../../cluster/team.js';
import { deriveSeed } from '../../core/random.js';
import type { FloatTensor } from '../../core/tensor.js';
import { inputSpecs } from '../../data/features/preprocess.js';
import { buildNetwork } from './built-in.js';
import { TrainableModel } from '../../onnx/trainable-model.js';
import { outputWidth } from '../../metrics/scores.js';
import type { Scores } from '../../run/summary.js';
import { EPOCH_START } from './batch-order.js';
import type { Labels, Rows } from './dataset.js';
import type { Learner } from './learner.js';
import type { Objective } from './objective.js';
import { isFinished, startingProgress } from '../../jobs/train/progress.js';
import { collect, judge } from './validation.js';

/** The best that the built-in network does on the leader's columns alone, with the same rows for training and validation. */
export async function baselineScores(
  { plan, dataset }: Learner,
  objective: Objective,
  signal?: AbortSignal,
): Promise<Scores | undefined> {
  const output = { name: 'logits', width: outputWidth(objective.target) };
  const seed = deriveSeed('baseline', plan.value.privateSeed);
  const model = await TrainableModel.load(
    buildNetwork({ inputs: inputSpecs(plan.value.preprocess), received: [], output, seed }),
  );
  const logitsOf = async ({ inputs }: Rows): Promise<FloatTensor> => (await model.infer(inputs)).logits as FloatTensor;
  const progress = startingProgress();
  try {
    while (!isFinished(progress, undefined)) {
      const epoch = ++progress.epochsDone;
      for await (const { rows } of dataset.trainingBatches(epoch, EPOCH_START, SOLO)) {
        signal?.throwIfAborted();
        const { inputs, labels } = rows as Rows;
        const pass = await model.forward(inputs);
        await model.backward(pass, {
          logits: objective.loss(pass.outputs.logits as FloatTensor, (labels as Labels).seen).gradient,
        });
        await model.step(pass);
      }
      const [logits, actual, seen] = await collect(dataset.validationBatches(SOLO), logitsOf);
      const { outcome, isBest } = judge(objective, epoch, logits, { actual, seen }, progress.best);
      if (isBest) progress.best = outcome;
    }
    return progress.best?.valid;
  } finally {
    await model.close();
  }
}
