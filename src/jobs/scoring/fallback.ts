// The `--baseline` model, which takes the leader's columns alone. It scores the rows that the follower lacks.
import { invalidArgument } from '../../core/errors.js';
import type { ExecutorOptions } from '../../onnx/execution/executor.js';
import { type InferenceModel, loadForInference } from '../../onnx/inference-model.js';
import { readBaseline, type TrainedHalf } from '../../run/store/trained-half.js';

/** `logitsOf(model, inputs)` scores a batch, and `Reasons.open(half, model)` explains it. The caller closes the model. */
export interface Fallback {
  half: TrainedHalf;
  model: InferenceModel;
}

export async function openFallback(joint: TrainedHalf, options: ExecutorOptions): Promise<Fallback> {
  const half = await readBaseline(joint);
  if (half) return { half, model: await loadForInference(half.modelPath, options) };
  throw invalidArgument(
    '--fallback needs the model that --baseline trains, and the run in --from has none. ' +
      "Run the leader's training command again with --baseline added. That needs validation rows and a column of its own, but no peer.",
  );
}
