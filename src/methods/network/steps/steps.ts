// One training step, on each side. The caller starts the step's iteration, and the step commits it.
import type { Exchange } from '../../../link/bridge/exchange.js';
import type { Team } from '../../../cluster/team.js';
import { freeTensors } from '../../../core/tensor.js';
import type { FloatTensor, Tensors } from '../../../core/tensor.js';
import type { Pass, TrainableModel } from '../../../onnx/trainable-model.js';
import { allOf } from '../../../protocol/cut.js';
import type { Cut } from '../../../protocol/cut.js';
import type { StepControl } from '../../../run/training/checkpoint-coordinator.js';
import type { Recorder } from '../../../run/training/recorder.js';
import type { Labels, Rows } from './dataset.js';
import type { Objective } from './objective.js';

export interface StepDependencies {
  exchange: Exchange;
  cut: Cut;
  model: TrainableModel;
  team: Team;
  recorder: Recorder;
  control?: StepControl;
}

export interface LeaderDependencies extends StepDependencies {
  objective: Objective;
}

/**
 * The leader runs its model on the follower's activations, returns their gradient, and updates. Resolves to the loss.
 * On either side, a step frees its rows' inputs, so they cannot be used again.
 */
export async function leaderStep(
  context: LeaderDependencies,
  rows: Rows,
  share: number,
  step: number,
): Promise<number> {
  const { exchange, cut, model, objective, recorder, control } = context;
  const labels = rows.labels as Labels;
  const [{ name: logits }] = model.outputs;

  const arriving = cut.receive('activations', rows.rowCount);
  const [pass, activations] = await Promise.all([
    model.forward(Object.assign({}, rows.inputs, arriving)),
    recorder.stopwatch.waitFor(allOf(arriving)),
    control?.receive(),
  ]);
  const { loss, gradient } = objective.loss(pass.outputs[logits] as FloatTensor, labels.seen, share, labels.weights);
  const clean = cut.inOrder(await model.backward(pass, { [logits]: gradient }));
  const sent = await cut.send('gradients', objective.protect(clean, cut.inOrder(activations), step));
  await control?.send();
  await exchange.commit();

  // The follower is working on the gradient by now.
  await yieldToSocket();
  if (clean.length > 0) objective.leak?.observe(clean, sent(), labels.actual);
  const batchLoss = await update(context, pass, share, loss);
  freeTensors([...Object.values(rows.inputs), ...Object.values(activations), ...clean]);
  return batchLoss;
}

/** A batch of the follower's whose gradient has yet to be applied. */
export interface InFlight {
  inputs: Tensors;
  pass: Pass;
  gradients: Record<string, Promise<FloatTensor>>;
  control?: Promise<void>;
}

/** The follower sends a batch's activations. It may send further batches before the gradient is back. */
export async function followerSend(
  { exchange, cut, control }: StepDependencies,
  pass: Pass,
  { inputs, rowCount }: Rows,
): Promise<InFlight> {
  await cut.send('activations', cut.inOrder(pass.outputs));
  await control?.send();
  const inFlight = { inputs, pass, gradients: cut.receive('gradients', rowCount), control: control?.receive() };
  await exchange.commit();
  return inFlight;
}

export async function followerFinish(
  context: StepDependencies,
  { inputs, pass, gradients, control }: InFlight,
  share: number,
): Promise<void> {
  const [received] = await context.recorder.stopwatch.waitFor(Promise.all([allOf(gradients), control]));
  await context.model.backward(pass, received);
  await update(context, pass, share, 0);
  freeTensors([inputs, pass.outputs, received].flatMap(Object.values));
}

/** A step of a worker whose share of the batch is empty. Resolves to the others' loss. */
export async function idleStep(context: StepDependencies): Promise<number> {
  const { exchange, control } = context;
  if (control) {
    await exchange.start();
    await control.send();
    await control.receive();
    await exchange.commit();
  }
  return update(context, undefined, 0, 0);
}

/** Applies the gradients of all this party's workers; one with no rows gives no pass. Resolves to their summed loss. */
async function update(
  { model, team }: StepDependencies,
  pass: Pass | undefined,
  share: number,
  loss: number,
): Promise<number> {
  let total = loss;
  const combine: Parameters<TrainableModel['stepWithoutRows']>[0] = async (gradients) => {
    total = await team.combine(gradients, share, loss);
  };
  if (pass) await model.step(pass, team.size > 1 ? combine : undefined);
  else await model.stepWithoutRows(combine);
  return total;
}

/** Lets what was sent reach the socket before work that holds up the event loop. */
export async function yieldToSocket(): Promise<void> {
  await new Promise(setImmediate);
}
