// What differs between the two parties in the training loop.
import type { Tensors } from '../../../core/tensor.js';
import type { Pass } from '../../../onnx/trainable-model.js';
import { nest, unnest } from '../../../run/store/bundle.js';
import type { LeakScores } from '../../../run/summary.js';
import type { Batch, Dataset } from './dataset.js';
import type { EpochResult } from '../../../run/training/progress.js';
import { followerFinish, followerSend, idleStep, leaderStep, yieldToSocket } from './steps.js';
import type { InFlight, LeaderDependencies, StepDependencies } from './steps.js';
import { followerValidate, leaderValidate } from './validation.js';
import type { Validation } from './validation.js';

export interface Side {
  /** Trains on the batches, and yields after each step. `firstStep` counts from 1. */
  train(batches: AsyncIterable<Batch>, firstStep: number): AsyncIterable<{ batch: Batch; loss?: number }>;
  validate(dataset: Dataset, epoch: number, best?: EpochResult): Promise<Validation>;
  finishEpoch(): LeakScores | undefined;
  /** What a checkpoint must hold for this side, beyond the model. */
  state(): Tensors;
}

const shareOf = ({ rows, totalRows }: Batch): number => (rows?.rowCount ?? 0) / totalRows;

export function leaderSide(context: LeaderDependencies, saved: Tensors): Side {
  const { leak } = context.objective;
  if (Object.keys(saved).length > 0) leak?.restore(saved);
  else leak?.finishEpoch();
  return {
    async *train(batches, firstStep) {
      let step = firstStep;
      for await (const batch of batches) {
        const { rows } = batch;
        if (rows) await context.exchange.start();
        const loss = rows ? await leaderStep(context, rows, shareOf(batch), step) : await idleStep(context);
        step++;
        yield { batch, loss };
      }
    },
    validate: (dataset, epoch, best) => leaderValidate(context, dataset, epoch, best),
    finishEpoch: () => leak?.finishEpoch(),
    state: () => leak?.state() ?? {},
  };
}

export interface Pipeline {
  /** The batches in flight. */
  depth: number;
  /** After each step that is a multiple of this, no batch is left in flight. */
  drainsEvery?: number;
}

/** Draining costs about one round trip in this many. */
const PIPELINES_BETWEEN_DRAINS = 16;

/**
 * A checkpoint holds the batches in flight, but only rank 0's. So a party that may have several workers drains its
 * pipeline at fixed steps, and checkpoints only there. Either way, where a checkpoint falls changes no result.
 */
export function pipelineOf(depth: number, mostWorkers: number): Pipeline {
  return { depth, drainsEvery: depth > 1 && mostWorkers > 1 ? PIPELINES_BETWEEN_DRAINS * depth : undefined };
}

export function followerSide(context: StepDependencies, saved: Tensors, { depth, drainsEvery }: Pipeline): Side {
  const { model } = context;
  const restored: Pass[] = [];
  // The batches that one worker alone left in flight are of no use to several, who compute their shares afresh.
  for (let tensors; !drainsEvery && Object.keys((tensors = unnest(saved, `${restored.length}`))).length > 0;) {
    restored.push(model.restorePass(tensors));
  }
  const pipeline: { batch: Batch; inFlight?: InFlight }[] = [];

  async function begin(batch: Batch): Promise<void> {
    if (!batch.rows) return void pipeline.push({ batch });
    const pass = restored.shift() ?? (await model.forward(batch.rows.inputs));
    await context.exchange.start();
    pipeline.push({ batch, inFlight: await followerSend(context, pass, batch.rows) });
  }

  async function finishOldest(): Promise<{ batch: Batch }> {
    const [{ batch, inFlight }] = pipeline.splice(0, 1);
    if (inFlight) await followerFinish(context, inFlight, shareOf(batch));
    else await idleStep(context);
    return { batch };
  }

  return {
    async *train(batches, firstStep) {
      const iterator = batches[Symbol.asyncIterator]();
      for (let step = firstStep, next = await iterator.next(); !next.done; step++) {
        await begin(next.value);
        // The next batch is gathered while the leader works.
        await yieldToSocket();
        next = await iterator.next();
        const keptInFlight = drainsEvery && step % drainsEvery === 0 ? 0 : depth - 1;
        while (pipeline.length > keptInFlight) yield await finishOldest();
      }
      while (pipeline.length > 0) yield await finishOldest();
    },
    validate: (dataset, epoch) => followerValidate(context, dataset, epoch),
    finishEpoch: () => undefined,
    state: () =>
      nest(Object.fromEntries(pipeline.map(({ inFlight }, at) => [at, inFlight && model.savePass(inFlight.pass)]))),
  };
}
