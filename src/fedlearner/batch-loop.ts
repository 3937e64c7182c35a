import { join } from 'node:path';
import { SOLO } from '../cluster/team.js';
import { joined } from '../core/tensor.js';
import { FedbridgeError } from '../core/errors.js';
import type { TensorSpec } from '../core/tensor.js';
import type { Bridge } from '../link/connect.js';
import type { NetworkInputs } from '../methods/network/inputs.js';
import type { Objective } from '../methods/network/steps/objective.js';
import { followerFinish, followerSend, leaderStep } from '../methods/network/steps/steps.js';
import type { StepDependencies } from '../methods/network/steps/steps.js';
import { chartOf, scoresOf } from '../metrics/scores.js';
import type { TrainableModel } from '../onnx/trainable-model.js';
import { Cut } from '../protocol/cut.js';
import { receiveLogitsIn, sendActivationsIn } from '../protocol/joint-inference.js';
import type { JobObserver } from '../run/events.js';
import { RUN_FILES } from '../run/store/files.js';
import { MetricsLog } from '../run/store/metrics-log.js';
import type { Progress } from '../run/training/progress.js';
import { Recorder } from '../run/training/recorder.js';
import type { Position } from './checkpoints.js';
import { verifyExampleIds } from './example-ids.js';
import type { Records } from './record-stream.js';

const DEFAULT_CHECKPOINT_STEPS = 1000;

export interface BatchRun {
  dir: string;
  inputs: NetworkInputs;
  observe: JobObserver;
  model: TrainableModel;
  cut: TensorSpec[];
  objective?: Objective;
  progress: Progress;
  position: Position;
  /** The last checkpoint of a run has no position, so the next run reads its data from the start. */
  save(metrics: MetricsLog | undefined, position?: Position): Promise<void>;
}

/**
 * Trains or evaluates, an iteration a batch. Fedlearner starts an iteration before it knows whether a batch follows, so
 * the one after the last batch is left open, and closing the bridge commits it.
 */
export async function runBatches(bridge: Bridge, batches: AsyncIterable<Records>, run: BatchRun): Promise<void> {
  const { inputs, observe, model, objective, progress, position } = run;
  const { options, logger } = inputs;
  const { role, mode, verifyExampleIds: verifies, checkpointEvery = DEFAULT_CHECKPOINT_STEPS } = options;
  const isTraining = mode !== 'eval';
  const metrics =
    objective && isTraining
      ? await MetricsLog.open(join(run.dir, RUN_FILES.metrics), progress.metricsBytes, logger)
      : undefined;
  const evaluated: [logits: Float32Array[], labels: Float32Array[]] = [[], []];
  const recorder = new Recorder(progress, observe, metrics);
  const context = {
    exchange: bridge,
    cut: new Cut(bridge, run.cut, 'none', progress.bytes),
    model,
    team: SOLO,
    recorder,
  };
  try {
    observe({ kind: 'phase', phase: 'training' });
    await bridge.start();
    for await (const records of batches) {
      const { epoch, epochFraction } = records;
      const step = progress.step + 1;
      const verified = verifies ? verifyExampleIds(bridge, role, records.ids, step) : undefined;
      const loss = isTraining
        ? await trainOn(context, records, step, verified, objective)
        : await evaluate(context, records, evaluated);
      await verified;
      await bridge.start();
      position.rowCount += records.rowCount;
      position.turn = records.turn;
      Object.assign(progress, { epochsDone: epoch - 1, epochs: Math.max(epoch, options.epochs ?? 1) });
      await recorder.countStep({ rows: records.rowCount, epochFraction, loss });
      progress.epochsDone = epoch;
      if (isTraining && step % checkpointEvery === 0) await run.save(metrics, position);
    }
    if (progress.epochsDone === 0)
      throw new FedbridgeError(
        'MISMATCH',
        'The parties have no full batch in common. Check the data on both, and --batch-size.',
      );
    if (isTraining) await run.save(metrics);
  } finally {
    await metrics?.close();
  }
  if (objective && !isTraining) {
    const [logits, labels] = evaluated.map(joined);
    progress.last = {
      epoch: progress.epochsDone,
      valid: scoresOf(objective.target, logits, labels),
      chart: chartOf(objective.target, logits, labels),
    };
  }
}

async function trainOn(
  context: StepDependencies,
  records: Records,
  step: number,
  verified?: Promise<void>,
  objective?: Objective,
): Promise<number | undefined> {
  if (objective) return leaderStep({ ...context, objective }, records, 1, step);
  const inFlight = await followerSend(context, await context.model.forward(records.inputs), records);
  await followerFinish(context, { ...inFlight, control: verified }, 1);
  return undefined;
}

async function evaluate(
  context: StepDependencies,
  records: Records,
  [logits, labels]: [Float32Array[], Float32Array[]],
): Promise<undefined> {
  if (!records.labels) return void (await sendActivationsIn(context, await context.model.infer(records.inputs)));
  logits.push((await context.recorder.stopwatch.waitFor(receiveLogitsIn(context, records))).data);
  labels.push(records.labels.actual);
  return undefined;
}
