// The baseline is the leader's ordinary training, with a follower that has nothing to send.
import { SOLO } from '../../cluster/team.js';
import { hasCode } from '../../core/errors.js';
import { deriveSeed } from '../../core/random.js';
import { floatTensor } from '../../core/tensor.js';
import { inputSpecs } from '../../data/features/preprocess.js';
import type { Preprocess } from '../../data/features/preprocess.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { outputWidth } from '../../metrics/scores.js';
import { TrainableModel } from '../../onnx/trainable-model.js';
import { Cut } from '../../protocol/cut.js';
import type { JobContext } from '../../run/context.js';
import { earlyStoppingOf, startingProgress } from '../../run/training/progress.js';
import { Recorder } from '../../run/training/recorder.js';
import type { Baseline } from '../method.js';
import { buildNetwork } from './built-in.js';
import type { Sizes } from './sizing.js';
import type { Dataset } from './steps/dataset.js';
import { EARLY_STOPPING, INITIAL_STATE, runEpochs } from './steps/loop.js';
import type { Objective } from './steps/objective.js';
import { leaderSide } from './steps/side.js';

const done = (): Promise<void> => Promise.resolve();
const NO_PEER: Exchange = {
  start: done,
  send: done,
  receive: () => Promise.resolve(floatTensor([0], new Float32Array())),
  commit: done,
};

/** The best that the built-in network does on the leader's columns alone, with the same rows for training and validation. */
export async function trainBaseline(
  {
    preprocess,
    privateSeed,
    hidden,
    chosen,
  }: { preprocess: Preprocess; privateSeed: string; hidden?: number[]; chosen?: Sizes },
  dataset: Dataset,
  objective: Objective,
  { logger, stop }: JobContext,
): Promise<Baseline | undefined> {
  const skip = (why: string): undefined => void logger.warn(`There is no baseline. ${why}`);
  if (dataset.rows.valid === 0) return skip('It needs validation rows.');
  const output = { name: 'logits', width: outputWidth(objective.target) };
  const progress = { ...startingProgress(), ...INITIAL_STATE };
  let model: TrainableModel | undefined;
  try {
    const seed = deriveSeed('baseline', privateSeed);
    model = await TrainableModel.load(
      buildNetwork({ inputs: inputSpecs(preprocess), received: [], hidden, output, seed }),
      { lr: chosen?.lr },
    );
    const session = {
      exchange: NO_PEER,
      team: SOLO,
      recorder: new Recorder(progress),
      onSafePoint: () => void stop.check(),
    };
    const context = { ...session, cut: new Cut(NO_PEER, []), model, objective };
    const bestWeights = await runEpochs(
      context,
      leaderSide(context, {}),
      { dataset, earlyStopping: earlyStoppingOf(EARLY_STOPPING, { chosen }) },
      { value: progress, tensors: {} },
    );
    model.setWeights(bestWeights);
    return { scores: progress.best?.valid, onnx: model.toBytes() };
  } catch (caught) {
    if (hasCode(caught, 'INVALID_ARGUMENT', 'DIVERGED')) return skip(caught.message);
    throw caught;
  } finally {
    await model?.close();
  }
}
