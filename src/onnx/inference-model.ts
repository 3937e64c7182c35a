import type { Logger } from '../core/logger.js';
import type { Tensors, TensorSpec } from '../core/tensor.js';
import { TrainableModel } from './trainable-model.js';

/** One party's half of a trained model, whichever method made it. */
export interface InferenceModel {
  inputs: TensorSpec[];
  outputs: TensorSpec[];
  /** Calls take effect in order. Rejects an input of the wrong type or shape, and an index outside its table. */
  infer(inputs: Tensors): Promise<Tensors>;
  close(): Promise<void>;
}

/** Loads any ONNX file with numeric inputs and outputs. It needs no weights, and no gradient rule for its operators. */
export function loadForInference(
  path: string,
  options: { threads?: number; logger?: Logger },
): Promise<InferenceModel> {
  // SGD keeps no moments, so it takes the least memory.
  return TrainableModel.load(path, { ...options, optimizer: 'sgd', isForInference: true });
}
