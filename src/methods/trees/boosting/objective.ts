// The loss of the training rows, and its first two derivatives by each logit.
import type { LossName } from '../../../metrics/loss.js';

/** Keeps the first logits finite when a class has no training row. */
const MIN_SHARE = 1e-9;

export interface TrainingLabels {
  loss: LossName;
  /** Logits a row: one, or one for each of several classes. */
  width: number;
  /** For each training row, a class or a value. */
  labels: Float32Array;
  /** For each training row. Their mean is 1. */
  weights: Float32Array;
}

export class Objective {
  /** Logit after logit, a probability or a value for each training row. */
  private readonly predictions: Float64Array;

  constructor(private readonly data: TrainingLabels) {
    this.predictions = new Float64Array(data.width * data.labels.length);
  }

  /** The constant logits that fit best. */
  base(): number[] {
    const { loss, width, labels, weights } = this.data;
    const means = new Float64Array(width);
    labels.forEach((label, row) => {
      if (loss === 'ce') means[label] += weights[row] / labels.length;
      else means[0] += (weights[row] * label) / labels.length;
    });
    const log = (share: number): number => Math.log(Math.max(share, MIN_SHARE));
    return Array.from(means, (mean) => (loss === 'mse' ? mean : loss === 'ce' ? log(mean) : log(mean) - log(1 - mean)));
  }

  /** Takes each logit of each row, the training rows first, and returns the mean loss of those. */
  update(logits: readonly Float64Array[]): number {
    const { loss, labels } = this.data;
    const total =
      loss === 'ce' ? this.softmax(logits) : loss === 'bce' ? this.sigmoid(logits[0]) : this.copy(logits[0]);
    return total / labels.length;
  }

  /** Writes each training row's gradient and hessian by one logit, as of the last `update`. */
  derivatives(logit: number, into: Float64Array): void {
    const { loss, width, labels, weights } = this.data;
    const predictions = this.predictions.subarray(logit * labels.length);
    const [isClass, isValue] = [loss === 'ce', loss === 'mse'];
    // All of a softmax's logits move at once, so Friedman's factor shortens the step of each.
    const factor = isClass ? width / (width - 1) : 1;
    for (let row = 0; row < labels.length; row++) {
      const p = predictions[row];
      into[2 * row] = weights[row] * (p - (isClass ? Number(labels[row] === logit) : labels[row]));
      into[2 * row + 1] = weights[row] * (isValue ? 1 : factor * p * (1 - p));
    }
  }

  private copy(logits: Float64Array): number {
    const { labels, weights } = this.data;
    this.predictions.set(logits.subarray(0, labels.length));
    let total = 0;
    for (let row = 0; row < labels.length; row++) total += weights[row] * (logits[row] - labels[row]) ** 2;
    return total;
  }

  private sigmoid(logits: Float64Array): number {
    const { labels, weights } = this.data;
    let total = 0;
    for (let row = 0; row < labels.length; row++) {
      const odds = Math.exp(-logits[row]);
      this.predictions[row] = 1 / (1 + odds);
      const logSum = odds < Infinity ? Math.log(1 + odds) : -logits[row];
      total += weights[row] * (logSum + (1 - labels[row]) * logits[row]);
    }
    return total;
  }

  private softmax(logits: readonly Float64Array[]): number {
    const { predictions, data } = this;
    const { width, labels, weights } = data;
    let total = 0;
    for (let row = 0; row < labels.length; row++) {
      let [largest, sum] = [-Infinity, 0];
      for (let k = 0; k < width; k++) largest = Math.max(largest, logits[k][row]);
      for (let k = 0; k < width; k++) sum += predictions[k * labels.length + row] = Math.exp(logits[k][row] - largest);
      for (let k = 0; k < width; k++) predictions[k * labels.length + row] /= sum;
      total += weights[row] * (largest + Math.log(sum) - logits[labels[row]][row]);
    }
    return total;
  }
}

/** The integers that stand for the derivatives in histograms, and what one unit of each is worth. */
export interface Quantized {
  pairs: Int32Array;
  gradientUnit: number;
  hessianUnit: number;
}

/** Scales the largest gradient and the largest hessian to `maxValue`, and rounds each up or down at random, fairly. */
export function quantize(
  derivatives: Float64Array,
  maxValue: number,
  random: { next(): number },
  pairs: Int32Array,
): Quantized {
  let [gradientUnit, hessianUnit] = [0, 0];
  for (let i = 0; i < derivatives.length; i += 2) {
    gradientUnit = Math.max(gradientUnit, Math.abs(derivatives[i]));
    hessianUnit = Math.max(hessianUnit, derivatives[i + 1]);
  }
  [gradientUnit, hessianUnit] = [gradientUnit / maxValue || 1, hessianUnit / maxValue || 1];
  for (let i = 0; i < derivatives.length; i += 2) {
    // A quotient may come out a hair too large, hence the bounds.
    pairs[i] = Math.max(-maxValue, Math.min(maxValue, Math.floor(derivatives[i] / gradientUnit + random.next())));
    pairs[i + 1] = Math.min(maxValue, Math.floor(derivatives[i + 1] / hessianUnit + random.next()));
  }
  return { pairs, gradientUnit, hessianUnit };
}
