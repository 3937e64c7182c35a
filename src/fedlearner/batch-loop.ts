import { join } from 'node:path';
import type { Exchange } from '../link/bridge/exchange.js';
import { SOLO } from '../cluster/team.js';
import type { Bridge } from '../link/connect.js';
import { joined } from '../core/arrays.js';
import { FedbridgeError } from '../core/errors.js';
import type { TensorSpec } from '../core/tensor.js';
import type { TrainableModel } from '../onnx/trainable-model.js';
import { Cut } from '../protocol/cut.js';
import { loggerOf, observerOf } from '../jobs/options.js';
import type { TrainOptions } from '../jobs/options.js';
import { chartOf, scoresOf } from '../metrics/scores.js';
import { receiveLogits, sendActivations } from '../jobs/scoring/joint-inference.js';
import { RUN_FILES } from '../run/store/files.js';
import { MetricsLog } from '../run/store/metrics-log.js';
import type { Objective } from '../methods/network/objective.js';
import type { Progress } from '../jobs/train/progress.js';
import { followerFinish, followerSend, leaderStep } from '../methods/network/steps.js';
import type { StepContext } from '../methods/network/steps.js';
import { Stopwatch } from '../methods/network/stopwatch.js';
import { verifyExampleIds } from './example-ids.js';
import type { Position } from './lone-checkpoints.js';
import type { Records } from './record-stream.js';

const DEFAULT_CHECKPOINT_STEPS = 1000;

export interface BatchRun {
  dir: string;
  options: TrainOptions;
  model: TrainableModel;
  cut: TensorSpec[];
  objective?: Objective;
  progress: Progress;
  position: Position;
  /** The last checkpoint of a run has no position, so the next run reads its data from the start. */
  save(metrics: MetricsLog | undefined, position?: Position): Promise<void>;
}

/** Trains or evaluates, an iteration a batch. The one after the last batch is left open for closing to commit. */
export async function runBatches(bridge: Bridge, batches: AsyncIterable<Records>, run: BatchRun): Promise<void> {
  const { options, model, objective, progress, position } = run;
  const { role, mode, verifyExampleIds: verifies, checkpointEvery = DEFAULT_CHECKPOINT_STEPS } = options;
  const observe = observerOf(options);
  const isTraining = mode !== 'eval';
  const metrics =
    objective && isTraining
      ? await MetricsLog.open(join(run.dir, RUN_FILES.metrics), progress.metricsBytes, loggerOf(options))
      : undefined;
  const evaluated: [logits: Float32Array[], labels: Float32Array[]] = [[], []];
  const exchange = alreadyStarted(bridge);
  const context = { exchange, cut: new Cut(exchange, run.cut, 'none'), model, team: SOLO, stopwatch: new Stopwatch() };
  progress.bytes = context.cut.bytes;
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
      const { computeMs, waitMs } = context.stopwatch.lap();
      Object.assign(progress, { step, epochsDone: epoch });
      progress.ms.compute += computeMs;
      progress.ms.wait += waitMs;
      position.rowCount += records.rowCount;
      position.turn = records.turn;
      observe({
        kind: 'step',
        step,
        epoch,
        epochFraction,
        epochs: Math.max(epoch, options.epochs ?? 1),
        rows: records.rowCount,
        computeMs,
        waitMs,
        loss,
      });
      if (loss !== undefined) await metrics?.add({ kind: 'step', step, epoch, loss });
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

/** Fedlearner starts an iteration before it knows whether a batch follows, so the steps must not start their own. */
function alreadyStarted(bridge: Bridge): Exchange {
  return {
    start: () => Promise.resolve(),
    send: (name, tensor) => bridge.send(name, tensor),
    receive: (name) => bridge.receive(name),
    commit: () => bridge.commit(),
  };
}

async function trainOn(
  context: StepContext,
  records: Records,
  step: number,
  verified?: Promise<void>,
  objective?: Objective,
): Promise<number | undefined> {
  if (objective) return leaderStep({ ...context, objective }, records, 1, step);
  const inFlight = await followerSend(context, await context.model.forward(records.inputs), records);
  await followerFinish(context, { ...inFlight, rider: verified }, 1);
  return undefined;
}

async function evaluate(
  context: StepContext,
  records: Records,
  [logits, labels]: [Float32Array[], Float32Array[]],
): Promise<undefined> {
  if (!records.labels) return void (await sendActivations(context, records.inputs));
  logits.push((await context.stopwatch.waitFor(receiveLogits(context, records))).data);
  labels.push(records.labels.actual);
  return undefined;
}
