import type { Tensors, TensorSpec } from '../core/tensor.js';
import { analyzeGraph, initialWeights } from './analysis/analyzed-graph.js';
import { readModel, toModelFile } from './analysis/model-file.js';
import { Executor, type ExecutorOptions } from './execution/executor.js';
import { decodeModel } from './format/messages.js';

/** One party's half of a trained model, whichever method made it. */
export interface InferenceModel {
  inputs: TensorSpec[];
  outputs: TensorSpec[];
  /** Calls take effect in order. Rejects an input of the wrong type or shape, and an index outside its table. */
  infer(inputs: Tensors): Promise<Tensors>;
  close(): Promise<void>;
}

/** Loads any ONNX file with numeric inputs and outputs. It needs no weights, and no gradient rule for its operators. */
export async function loadForInference(model: string | Uint8Array, options: ExecutorOptions): Promise<InferenceModel> {
  const file =
    typeof model === 'string' ? await readModel(model) : toModelFile('just trained', decodeModel(model), [model]);
  const analyzed = analyzeGraph(file, { gradientInputs: [] });
  const weights = initialWeights(analyzed);
  const executor = new Executor(analyzed, options);
  const close = (): Promise<void> => executor.runner.close();
  const outputs = await executor.resolveOutputShapes(weights).catch(async (caught: unknown) => {
    await close();
    throw caught;
  });
  const infer = ({ ...inputs }: Tensors): Promise<Tensors> => executor.enqueue(() => executor.infer(inputs, weights));
  return { inputs: analyzed.inputs, outputs, infer, close };
}

/** The first output of a leader's half. */
export async function logitsOf(model: InferenceModel, inputs: Tensors): Promise<Float32Array> {
  return (await model.infer(inputs))[model.outputs[0].name].data as Float32Array;
}
