// One batch through both models without training, in one iteration.
import type { Exchange } from '../../link/bridge/exchange.js';
import type { FloatTensor, Tensors } from '../../core/tensor.js';
import type { TrainableModel } from '../../onnx/trainable-model.js';
import { allOf } from '../../protocol/cut.js';
import type { Cut } from '../../protocol/cut.js';

export interface InferenceContext {
  exchange: Exchange;
  cut: Cut;
  model: TrainableModel;
}

export async function sendActivations({ exchange, cut, model }: InferenceContext, inputs: Tensors): Promise<void> {
  const outputs = await model.infer(inputs);
  await exchange.start();
  await cut.send('activations', cut.inOrder(outputs));
  await exchange.commit();
}

export async function receiveLogits(
  { exchange, cut, model }: InferenceContext,
  { inputs, rowCount }: { inputs: Tensors; rowCount: number },
): Promise<FloatTensor> {
  await exchange.start();
  const activations = await allOf(cut.receive('activations', rowCount));
  await exchange.commit();
  return (await model.infer({ ...inputs, ...activations }))[model.outputs[0].name] as FloatTensor;
}
