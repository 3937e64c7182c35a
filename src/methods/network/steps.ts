// One training step, on each side.
import type { Exchange } from '../../link/bridge/exchange.js';
import type { Team } from '../../cluster/team.js';
import { freeTensors } from '../../core/free.js';
import type { FloatTensor, Tensors } from '../../core/tensor.js';
import type { Pass, TrainableModel } from '../../onnx/trainable-model.js';
import { allOf } from '../../protocol/cut.js';
import type { Cut } from '../../protocol/cut.js';
import type { Labels, Rows } from './dataset.js';
import type { Objective } from './objective.js';
import type { Stopwatch } from './stopwatch.js';

/** What else rides in a step's iteration. Both are called while it is open. */
export interface Rider {
  send(): Promise<void>;
  receive(): Promise<void>;
}

export interface StepContext {
  exchange: Exchange;
  cut: Cut;
  model: TrainableModel;
  team: Team;
  stopwatch: Stopwatch;
  rider?: Rider;
}

export interface LeaderContext extends StepContext {
  objective: Objective;
}

/**
 * The leader runs its model on the follower's activations, returns their gradient, and updates. Resolves to the loss.
 * On either side, a step uses up its rows' inputs.
 */
export async function leaderStep(context: LeaderContext, rows: Rows, share: number, step: number): Promise<number> {
  const { exchange, cut, model, objective, stopwatch, rider } = context;
  const labels = rows.labels as Labels;
  const [{ name: logits }] = model.outputs;

  await exchange.start();
  const arriving = cut.receive('activations', rows.rowCount);
  const [pass, activations] = await Promise.all([
    model.forward({ ...rows.inputs, ...arriving }),
    stopwatch.waitFor(allOf(arriving)),
    rider?.receive(),
  ]);
  const { loss, gradient } = objective.loss(pass.outputs[logits] as FloatTensor, labels.seen, share);
  const clean = cut.inOrder(await model.backward(pass, { [logits]: gradient }));
  const sent = await cut.send('gradients', objective.protect(clean, cut.inOrder(activations), step));
  await rider?.send();
  await exchange.commit();

  // The follower is working on the gradient by now.
  await sentOff();
  objective.leak?.observe(clean, sent(), labels.actual);
  const batchLoss = await update(context, pass, share, loss);
  freeTensors([...Object.values(rows.inputs), ...Object.values(activations), ...clean]);
  return batchLoss;
}

/** A batch of the follower's whose gradient has yet to be applied. */
export interface InFlight {
  inputs: Tensors;
  pass: Pass;
  gradients: Record<string, Promise<FloatTensor>>;
  rider?: Promise<void>;
}

/** The follower sends a batch's activations. It may send further batches before the gradient is back. */
export async function followerSend(
  { exchange, cut, rider }: StepContext,
  pass: Pass,
  { inputs, rowCount }: Rows,
): Promise<InFlight> {
  await exchange.start();
  await cut.send('activations', cut.inOrder(pass.outputs));
  await rider?.send();
  const inFlight = { inputs, pass, gradients: cut.receive('gradients', rowCount), rider: rider?.receive() };
  await exchange.commit();
  return inFlight;
}

export async function followerFinish(
  context: StepContext,
  { inputs, pass, gradients, rider }: InFlight,
  share: number,
): Promise<void> {
  const [received] = await context.stopwatch.waitFor(Promise.all([allOf(gradients), rider]));
  await context.model.backward(pass, received);
  await update(context, pass, share, 0);
  freeTensors([inputs, pass.outputs, received].flatMap(Object.values));
}

/** A step of a worker whose share of the batch is empty. Resolves to the others' loss. */
export async function idleStep(context: StepContext): Promise<number> {
  const { exchange, rider } = context;
  if (rider) {
    await exchange.start();
    await rider.send();
    await rider.receive();
    await exchange.commit();
  }
  return update(context, undefined, 0, 0);
}

/** Applies the gradients of all this party's workers; one with no rows gives no pass. Resolves to their summed loss. */
async function update(
  { model, team }: StepContext,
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
export async function sentOff(): Promise<void> {
  await new Promise(setImmediate);
}
