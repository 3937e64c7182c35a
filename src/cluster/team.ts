/** What a model's step hands over to be combined; see `TrainableModel.step`. */
export interface SharedGradients {
  dense: Float32Array;
  sparse: { rows: Int32Array; values: Float32Array; width: number }[];
  statistics: Float32Array;
}

/** The workers of one party, as one of them sees it. Every member makes the same calls in the same order. */
export interface Team {
  readonly index: number;
  readonly size: number;
  /**
   * Sums the gradients in place, and averages the running statistics by `share`, this worker's fraction of the batch.
   * Resolves to the sum of the `loss` of all.
   */
  combine(gradients: SharedGradients, share: number, loss: number): Promise<number>;
  /** Every member's values, by index. */
  gather(values: Float32Array): Promise<Float32Array[]>;
}

export const SOLO: Team = {
  index: 0,
  size: 1,
  combine: (_gradients, _share, loss) => Promise.resolve(loss),
  gather: (values) => Promise.resolve([values]),
};
