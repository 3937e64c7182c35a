// Epochs of steps and validation, from any point of a run to its end. `side.ts` has what differs between the parties.
import type { Tensors } from '../../../core/tensor.js';
import { nest, unnest } from '../../../run/store/bundle.js';
import { isFinished } from '../../../run/training/progress.js';
import type { Checkpoint, EarlyStopping } from '../../../run/training/progress.js';
import type { Session } from '../../method.js';
import { EPOCH_START } from './batch-order.js';
import type { Cursor } from './batch-order.js';
import type { Dataset } from './dataset.js';
import type { Side } from './side.js';
import type { StepDependencies } from './steps.js';

export const EARLY_STOPPING: EarlyStopping = { patience: 10, maxEpochs: 1000 };

export interface NetworkState {
  cursor: Cursor;
  /** This epoch's losses so far, each times its rows. */
  lossSum: number;
}

export const INITIAL_STATE: NetworkState = { cursor: EPOCH_START, lossSum: 0 };

export interface Course {
  dataset: Dataset;
  earlyStopping: EarlyStopping;
  /** Within an epoch, only every so many steps is a safe point. */
  resumesEvery?: number;
}

/** Resolves to the weights of the best epoch, if the run stops early. */
export async function runEpochs(
  context: StepDependencies & Session,
  side: Side,
  { dataset, earlyStopping, resumesEvery = 1 }: Course,
  { value: progress, tensors }: Checkpoint<NetworkState>,
): Promise<Tensors> {
  const { model, team, recorder } = context;
  const { rows } = dataset;
  let bestWeights = unnest(tensors, 'best');
  const snapshot = (): Tensors => nest({ model: model.state(), best: bestWeights, side: side.state() });

  async function endEpoch(epoch: number, loss: number | undefined): Promise<void> {
    const { result, isBest } =
      rows.valid > 0 ? await side.validate(dataset, epoch, progress.best) : { result: { epoch }, isBest: false };
    if (isBest && progress.epochs === undefined) bestWeights = model.weights();
    Object.assign(progress, INITIAL_STATE);
    await recorder.countEpoch({ result, isBest, loss, leak: side.finishEpoch() });
  }

  while (!isFinished(progress, earlyStopping)) {
    const epoch = progress.epochsDone + 1;
    const batches = dataset.trainingBatches(epoch, progress.cursor, team);
    recorder.stopwatch.lap();
    for await (const { batch, loss } of side.train(batches, progress.step + 1)) {
      const { totalRows, after, waitedMs } = batch;
      if (progress.readingMs) progress.readingMs.inSteps += waitedMs;
      progress.cursor = after;
      progress.lossSum += (loss ?? 0) * totalRows;
      await recorder.countStep({ rows: totalRows, epochFraction: after.rowsDone / rows.train, loss });
      const endsEpoch = after.rowsDone === rows.train;
      if (endsEpoch) await endEpoch(epoch, loss === undefined ? loss : progress.lossSum / rows.train);
      if (endsEpoch || progress.step % resumesEvery === 0) await context.onSafePoint(snapshot);
    }
  }
  return bestWeights;
}
