// The shape of an evaluation, as `summary.json` and `predict --metrics` hold it. docs/scoring.md defines each figure.
import * as z from 'zod';

/** JSON stores a figure that has overflowed as null. */
export const figure = z.union([z.number(), z.null().transform(() => NaN)]);
const pair = z.tuple([figure, figure]);

/** A tenth of the weight, counted from the highest score. */
const decile = z.object({
  lowestScore: figure,
  meanScore: figure,
  /** The share of positive rows, or in a regression the mean label. */
  actual: figure,
  /** `actual` as a multiple of its value over all rows. Only two classes have this and the next. */
  lift: figure.optional(),
  /** The share of all positive rows that lie in this decile or a higher one. */
  gain: figure.optional(),
});

const comparison = z.object({
  metric: z.enum(['auc', 'accuracy', 'rmse']),
  together: figure,
  alone: figure,
  /** `together` minus `alone`, so for `rmse` a gain is negative. */
  difference: figure,
  interval: pair.optional(),
});

const stabilityShape = z.object({
  /** The population stability index. */
  psi: figure,
  /** What chance alone stays below 95 times in 100, with this many rows. */
  chance: figure,
});

const columnStabilityShape = stabilityShape.extend({ column: z.string() });

export const evaluationShape = z.object({
  /** The rows that have a label and a weight above 0. */
  rows: z.number(),
  isWeighted: z.boolean(),
  loss: figure,
  accuracy: figure.optional(),
  auc: figure.optional(),
  aucInterval: pair.optional(),
  gini: figure.optional(),
  ks: figure.optional(),
  prAuc: figure.optional(),
  brier: figure.optional(),
  positiveRate: figure.optional(),
  rmse: figure.optional(),
  mae: figure.optional(),
  r2: figure.optional(),
  /** What the follower's columns add to the `--baseline` model. */
  partner: comparison.optional(),
  /** Of the label minus the prediction. The histogram has each bar's middle and its share of the weight. */
  residuals: z.object({ mean: figure, p5: figure, median: figure, p95: figure, histogram: z.array(pair) }).optional(),
  deciles: z.array(decile).optional(),
  /** False and true positive rates. */
  roc: z.array(pair).optional(),
  /** `counts[actual][predicted]`, as sums of weights. */
  confusion: z.object({ classes: z.array(z.string()), counts: z.array(z.array(figure)) }).optional(),
  /** Why a figure that the task usually has is absent. */
  notes: z.array(z.string()),
});

/** The shares of the rows in each band of scores, in training and now. */
const scoreStabilityShape = stabilityShape.extend({ trained: z.array(figure), now: z.array(figure) });

export type Evaluation = z.infer<typeof evaluationShape>;
export type Decile = z.infer<typeof decile>;
export type Comparison = z.infer<typeof comparison>;
export type Stability = z.infer<typeof stabilityShape>;
export type ColumnStability = z.infer<typeof columnStabilityShape>;
export type ScoreStability = z.infer<typeof scoreStabilityShape>;

export const stabilitiesShape = z.object({
  /** The rows that were compared with the training rows. */
  rows: z.number(),
  /** Only the leader has scores. */
  score: scoreStabilityShape.optional(),
  /** This party's own, the least stable first. */
  columns: z.array(columnStabilityShape),
});

export type Stabilities = z.infer<typeof stabilitiesShape>;

/** What `predict --metrics` writes. Without labels, and on the follower, there is only the stability. */
export type PredictionMetrics = Partial<Evaluation> & {
  /** The rows that both parties scored together. */
  scored: number;
  positiveLabel?: string;
  /** The score's population stability index, as in `stability`. */
  psi?: number;
  stability: Stabilities;
  notes: string[];
};
