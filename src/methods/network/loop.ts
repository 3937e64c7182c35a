import type { Tensors } from '../../core/tensor.js';
import type { JobObserver } from '../../run/events.js';
import { nest } from '../../run/store/bundle.js';
import type { Bundle } from '../../run/store/bundle.js';
import type { MetricLine } from '../../run/summary.js';
import { EPOCH_START } from './batch-order.js';
import type { Batch, Dataset } from './dataset.js';
import type { PlanValue } from '../../jobs/train/plan.js';
import { isFinished, worstLeak } from '../../jobs/train/progress.js';
import type { Progress } from '../../jobs/train/progress.js';
import type { Side } from './side.js';
import type { StepContext } from './steps.js';

export type Checkpoint = Bundle<Progress>;

/** Keeps the record of a run. Of several workers, only the first has a real one. */
export interface Recorder {
  add(line: MetricLine): Promise<void> | undefined;
  /** Called at each point from which the run could resume. It throws to stop the run there. */
  atRest(progress: Progress, snapshot: () => Checkpoint): Promise<void> | undefined;
}

export interface LoopParts {
  context: StepContext;
  side: Side;
  dataset: Dataset;
  plan: PlanValue;
  recorder: Recorder;
  observe: JobObserver;
}

/** Epochs of steps and validation, from any point of a run to its end. */
export class TrainingLoop {
  constructor(
    private readonly parts: LoopParts,
    private readonly progress: Progress,
    private bestWeights: Tensors,
  ) {}

  async run(): Promise<void> {
    const { context, side, dataset, plan, recorder } = this.parts;
    const { progress } = this;
    while (!isFinished(progress, progress.epochs)) {
      const batches = dataset.trainingBatches(progress.epochsDone + 1, progress.cursor, context.team);
      context.stopwatch.lap();
      for await (const { batch, loss } of side.train(batches, progress.step + 1)) {
        await this.countStep(batch, loss);
        const endsEpoch = batch.after.rowsDone === plan.rows.train;
        if (endsEpoch) await this.endEpoch();
        const saving = recorder.atRest(progress, () => this.snapshot());
        if (saving) await saving.then(() => context.stopwatch.lap());
      }
    }
  }

  private snapshot(): Checkpoint {
    const { context, side } = this.parts;
    return {
      value: this.progress,
      tensors: nest({ model: context.model.state(), best: this.bestWeights, side: side.state() }),
    };
  }

  private countStep({ totalRows, after }: Batch, loss: number | undefined): Promise<void> | undefined {
    const { context, plan, recorder, observe } = this.parts;
    const { progress } = this;
    const { computeMs, waitMs } = context.stopwatch.lap();
    progress.cursor = after;
    progress.lossSum += (loss ?? 0) * totalRows;
    progress.ms.compute += computeMs;
    progress.ms.wait += waitMs;
    const [step, epoch] = [++progress.step, progress.epochsDone + 1];
    const epochFraction = after.rowsDone / plan.rows.train;
    observe({
      kind: 'step',
      step,
      epoch,
      epochFraction,
      epochs: progress.epochs,
      rows: totalRows,
      computeMs,
      waitMs,
      loss,
    });
    return loss === undefined ? undefined : recorder.add({ kind: 'step', step, epoch, loss });
  }

  private async endEpoch(): Promise<void> {
    const { context, side, dataset, plan, recorder, observe } = this.parts;
    const { progress } = this;
    const epoch = progress.epochsDone + 1;
    const { outcome, isBest } =
      plan.rows.valid > 0 ? await side.validate(dataset, epoch, progress.best) : { outcome: { epoch }, isBest: false };
    progress.last = outcome;
    if (isBest) progress.best = outcome;
    if (isBest && progress.epochs === undefined) this.bestWeights = context.model.weights();
    const leak = side.finishEpoch();
    const loss = plan.target && progress.lossSum / plan.rows.train;
    Object.assign(progress, {
      epochsDone: epoch,
      cursor: EPOCH_START,
      lossSum: 0,
      leak: worstLeak(progress.leak, leak),
    });

    const scores = { step: progress.step, epoch, valid: progress.last.valid, leak };
    observe({ kind: 'epoch', ...scores, loss });
    if (loss !== undefined) await recorder.add({ kind: 'epoch', ...scores, loss });
  }
}
