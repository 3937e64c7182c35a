// How a method says why its model gave a row its score. Only the leader explains, from what it holds when it predicts.
import type { Role } from '../core/role.js';
import type { Tensors } from '../core/tensor.js';
import type { InferenceModel } from '../onnx/inference-model.js';
import type { TrainedHalf } from '../run/store/trained-half.js';

/** A column, or for a method that cannot tell the follower's columns apart, all of those. */
export interface Cause {
  party: Role;
  name: string;
}

export interface ExplainedRows {
  /** The leader's own inputs, and the follower's tensors. */
  inputs: Tensors;
  logits: Float32Array;
  /** For each logit, a factor for each row. What is explained is the sum of a row's logits times their factors. */
  factors: Float64Array[];
}

/** For each row, the base and the contributions add up to what is explained. */
export interface Contributions {
  base: Float64Array;
  /** For each cause, a value for each row. */
  byCause: Float64Array[];
}

export interface Explainer {
  /** The follower's columns go by their aliases. */
  causes: Cause[];
  explain(rows: ExplainedRows): Promise<Contributions>;
}

export interface Explaining {
  /** What the follower tells a leader that may know its names, in the order of their aliases. */
  sharedNames(half: TrainedHalf): string[] | undefined;
  explainer(half: TrainedHalf, model: InferenceModel, warn: (message: string) => void): Promise<Explainer>;
}
