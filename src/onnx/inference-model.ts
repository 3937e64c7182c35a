import type { Tensors, TensorSpec } from '../core/tensor.js';
import { analyzeGraph, initialWeights } from './analysis/analyzed-graph.js';
import { readModel } from './analysis/model-file.js';
import { Executor, type ExecutorOptions } from './execution/executor.js';

/** One party's half of a trained model, whichever method made it. */
export interface InferenceModel {
  inputs: TensorSpec[];
  outputs: TensorSpec[];
  /** Calls take effect in order. Rejects an input of the wrong type or shape, and an index outside its table. */
  infer(inputs: Tensors): Promise<Tensors>;
  close(): Promise<void>;
}

/** Loads any ONNX file with numeric inputs and outputs. It needs no weights, and no gradient rule for its operators. */
export async function loadForInference(path: string, options: ExecutorOptions): Promise<InferenceModel> {
  const analyzed = analyzeGraph(await readModel(path), { gradientInputs: [] });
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
