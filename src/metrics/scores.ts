import { areaUnderRoc, weightedAreaUnderRoc } from './auc.js';
import { floatTensor } from '../core/tensor.js';
import type { FloatTensor } from '../core/tensor.js';
import type { Target } from '../data/features/target.js';
import { countBelow } from '../data/features/value-sample.js';
import { computeLoss, probabilities } from './loss.js';

const ROC_POINTS = 100;
const SCATTER_POINTS = 400;
const MAX_CHARTED_CLASSES = 50;

export interface Scores {
  loss: number;
  auc?: number;
  accuracy?: number;
  rmse?: number;
}

/** How a model does on the validation rows, small enough to store and draw. */
export type ValidationChart =
  | { kind: 'roc'; points: [falsePositiveRate: number, truePositiveRate: number][] }
  | { kind: 'confusion'; classes: string[]; counts: number[][] }
  | { kind: 'scatter'; points: [actual: number, predicted: number][] };

/** How many logits a row has. */
export function outputWidth({ loss, classes = [] }: Target): number {
  return loss === 'ce' ? classes.length : 1;
}

export function asLogits(target: Target, values: Float32Array): FloatTensor {
  const width = outputWidth(target);
  return floatTensor([values.length / width, width], values);
}

export interface Predictions {
  /** A class index, or for regression the value in the label's own units. */
  predicted: Float64Array;
  /** The probability of the positive class, or with more than two classes of the predicted one. */
  scores: Float32Array;
}

/** A model that weighted its positive rows overstates their odds by that weight. These logits do not. */
function unweighted({ positiveWeight }: Target, logits: Float32Array): Float32Array {
  return positiveWeight === undefined ? logits : logits.map((logit) => logit - Math.log(positiveWeight));
}

/** With two classes, each row's log odds of the positive one. They keep their order where probabilities round to 1. */
export function logOddsOf({ loss }: Target, logits: Float32Array): Float32Array {
  return loss === 'bce'
    ? logits
    : new Float32Array(logits.length / 2).map((_, row) => logits[2 * row + 1] - logits[2 * row]);
}

export function interpret(target: Target, logits: Float32Array): Predictions {
  const { loss, mean = 0, scale = 1, positiveWeight = 1 } = target;
  const values = probabilities(loss, asLogits(target, unweighted(target, logits)));
  if (loss === 'mse') return { predicted: Float64Array.from(values, (value) => mean + scale * value), scores: values };
  if (loss === 'bce') {
    // The weight says how much worse it is to miss a positive row, so it still moves the threshold.
    return {
      predicted: Float64Array.from(values, (value) => Number(value >= 1 / (1 + positiveWeight))),
      scores: values,
    };
  }
  const width = outputWidth(target);
  const predicted = new Float64Array(values.length / width).map((_, row) => {
    let best = 0;
    for (let k = 1; k < width; k++) if (values[row * width + k] > values[row * width + best]) best = k;
    return best;
  });
  return {
    predicted,
    scores: Float32Array.from(predicted, (best, row) => values[row * width + (width === 2 ? 1 : best)]),
  };
}

export function scoresOf(target: Target, logits: Float32Array, labels: Float32Array, weights?: Float32Array): Scores {
  const totalWeight = weights?.reduce((sum, weight) => sum + weight, 0) ?? labels.length;
  const meanWeight = weights ? totalWeight / labels.length : 1;
  const loss =
    computeLoss(target.loss, asLogits(target, unweighted(target, logits)), labels, { weights }).loss / meanWeight;
  if (target.loss === 'mse') return { loss, rmse: Math.sqrt(loss) * (target.scale ?? 1) };
  const { predicted } = interpret(target, logits);
  const accuracy =
    predicted.reduce((hits, value, row) => hits + (value === labels[row] ? (weights?.[row] ?? 1) : 0), 0) / totalWeight;
  if (target.classes?.length !== 2) return { loss, accuracy };
  const ranks = logOddsOf(target, logits);
  return { loss, auc: weights ? weightedAreaUnderRoc(ranks, labels, weights) : areaUnderRoc(ranks, labels), accuracy };
}

export function chartOf(target: Target, logits: Float32Array, labels: Float32Array): ValidationChart | undefined {
  const { loss, classes = [], mean = 0, scale = 1 } = target;
  if (loss === 'bce') return rocOf(logits, labels);
  const { predicted } = interpret(target, logits);
  if (loss === 'mse') {
    const count = Math.min(SCATTER_POINTS, labels.length);
    const rows = Array.from({ length: count }, (_, at) => Math.floor((at * labels.length) / count));
    return { kind: 'scatter', points: rows.map((row) => [mean + scale * labels[row], predicted[row]]) };
  }
  if (classes.length > MAX_CHARTED_CLASSES) return undefined;
  const counts = classes.map(() => classes.map(() => 0));
  labels.forEach((label, row) => counts[label][predicted[row]]++);
  return { kind: 'confusion', classes, counts };
}

function rocOf(logits: Float32Array, labels: Float32Array): ValidationChart | undefined {
  const positives = logits.filter((_, row) => labels[row] === 1).sort();
  const negatives = logits.filter((_, row) => labels[row] !== 1).sort();
  if (positives.length === 0 || negatives.length === 0) return undefined;
  const all = logits.toSorted();
  const shareAtLeast = (sorted: Float32Array, threshold: number): number =>
    Number((1 - countBelow(sorted, threshold) / sorted.length).toFixed(4));
  const points = Array.from({ length: ROC_POINTS }, (_, at): [number, number] => {
    const threshold = all[Math.floor(((ROC_POINTS - 1 - at) * all.length) / ROC_POINTS)];
    return [shareAtLeast(negatives, threshold), shareAtLeast(positives, threshold)];
  });
  return { kind: 'roc', points: [[0, 0], ...points] };
}
