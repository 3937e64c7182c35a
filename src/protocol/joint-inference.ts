// One batch through both models without training, in one iteration.
import type { Exchange } from '../link/bridge/exchange.js';
import type { FloatTensor, TensorSpec, Tensors } from '../core/tensor.js';
import { allOf } from './cut.js';
import type { Cut } from './cut.js';

export interface InferenceContext {
  exchange: Exchange;
  cut: Cut;
  /** This party's half. The leader's first output is its logits. */
  model: { outputs: TensorSpec[]; infer(inputs: Tensors): Promise<Tensors> };
}

interface Rows {
  inputs: Tensors;
  rowCount: number;
}

export async function sendActivations(context: InferenceContext, inputs: Tensors): Promise<void> {
  const outputs = await context.model.infer(inputs);
  await context.exchange.start();
  await sendActivationsIn(context, outputs);
}

export async function receiveLogits(context: InferenceContext, rows: Rows): Promise<FloatTensor> {
  await context.exchange.start();
  return receiveLogitsIn(context, rows);
}

/** All that the leader's half takes: its own inputs, and the follower's tensors for the same rows. */
export async function receiveInputs({ exchange, cut }: InferenceContext, rows: Rows): Promise<Tensors> {
  await exchange.start();
  const activations = await allOf(cut.receive('activations', rows.rowCount));
  await exchange.commit();
  return { ...rows.inputs, ...activations };
}

/** For an iteration that is open already. */
export async function sendActivationsIn({ exchange, cut }: InferenceContext, outputs: Tensors): Promise<void> {
  await cut.send('activations', cut.inOrder(outputs));
  await exchange.commit();
}

/** For an iteration that is open already. */
export async function receiveLogitsIn({ exchange, cut, model }: InferenceContext, rows: Rows): Promise<FloatTensor> {
  const activations = await allOf(cut.receive('activations', rows.rowCount));
  await exchange.commit();
  return (await model.infer({ ...rows.inputs, ...activations }))[model.outputs[0].name] as FloatTensor;
}
