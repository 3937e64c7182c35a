// The three losses with their gradients, and the probabilities that a model's outputs stand for.
import { invalidArgument } from '../core/errors.js';
import { checkTensor, floatTensor, formatShape, type FloatTensor } from '../core/tensor.js';
import { flagOf } from '../core/text.js';

export type LossName = 'bce' | 'ce' | 'mse';

export interface LossOptions {
  /** For `bce`: multiplies the loss of positive rows, as PyTorch's `pos_weight` does. Default 1. */
  positiveWeight?: number;
  /** The chance that randomized response replaced a label by one of the other classes. Default 0. */
  flipProbability?: number;
  /** Multiplies the loss of each row. The mean is still taken over the number of rows. */
  weights?: Float32Array;
}

export interface Loss {
  /** The mean over the batch. */
  loss: number;
  /** Its gradient, in the shape of the logits. */
  gradient: FloatTensor;
}

/** Each returns the sum of the rows' losses, and writes the gradient of their mean. */
type LossRule = (
  logits: Float32Array,
  targets: Float32Array,
  gradient: Float32Array,
  options: LossOptions & { positiveWeight: number; flipProbability: number },
) => number;

function sigmoid(logit: number): number {
  return 1 / (1 + Math.exp(-logit));
}

/** Fills `into` with the softmax of one row, and returns the logarithm of its denominator. */
function softmax(logits: Float32Array, start: number, into: Float64Array): number {
  let largest = -Infinity;
  for (let k = 0; k < into.length; k++) largest = Math.max(largest, logits[start + k]);
  let total = 0;
  for (let k = 0; k < into.length; k++) total += into[k] = Math.exp(logits[start + k] - largest);
  for (let k = 0; k < into.length; k++) into[k] /= total;
  return largest + Math.log(total);
}

// When labels are flipped at random, the loss uses the probability of the label as it was observed. That is
// floor + slope * p, where p is the model's probability that it is the true label.

const bce: LossRule = (logits, targets, gradient, { positiveWeight, flipProbability, weights }) => {
  const slope = 1 - 2 * flipProbability;
  let sum = 0;
  for (let row = 0; row < targets.length; row++) {
    const logit = logits[row];
    const weight = weights ? weights[row] : 1;
    const positive = weight * positiveWeight * targets[row];
    const negative = weight * (1 - targets[row]);
    const p = sigmoid(logit);
    if (flipProbability === 0) {
      const tail = Math.log1p(Math.exp(-Math.abs(logit)));
      sum += positive * (tail + Math.max(-logit, 0)) + negative * (tail + Math.max(logit, 0));
      gradient[row] = (negative * p - positive * (1 - p)) / targets.length;
    } else {
      const [seenPositive, seenNegative] = [flipProbability + slope * p, flipProbability + slope * (1 - p)];
      sum -= positive * Math.log(seenPositive) + negative * Math.log(seenNegative);
      gradient[row] = ((negative / seenNegative - positive / seenPositive) * slope * p * (1 - p)) / targets.length;
    }
  }
  return sum;
};

const ce: LossRule = (logits, targets, gradient, { flipProbability, weights }) => {
  const classes = logits.length / targets.length;
  const floor = flipProbability / (classes - 1);
  const slope = 1 - flipProbability - floor;
  const p = new Float64Array(classes);
  let sum = 0;
  for (let row = 0; row < targets.length; row++) {
    const start = row * classes;
    const label = targets[row];
    if (!Number.isInteger(label) || label < 0 || label >= classes) {
      throw invalidArgument(
        `A label is not one of the model's ${classes} classes. Give the model one logit for each class.`,
      );
    }
    const logTotal = softmax(logits, start, p);
    const seen = floor + slope * p[label];
    const weight = weights ? weights[row] : 1;
    sum += weight * (floor === 0 ? logTotal - logits[start + label] : -Math.log(seen));
    const factor = (weight * (floor === 0 ? 1 : (slope * p[label]) / seen)) / targets.length;
    for (let k = 0; k < classes; k++) gradient[start + k] = factor * (k === label ? p[k] - 1 : p[k]);
  }
  return sum;
};

const mse: LossRule = (logits, targets, gradient, { weights }) => {
  let sum = 0;
  for (let row = 0; row < targets.length; row++) {
    const error = logits[row] - targets[row];
    const weight = weights ? weights[row] : 1;
    sum += weight * error * error;
    gradient[row] = (2 * weight * error) / targets.length;
  }
  return sum;
};

const LOSSES: Record<LossName, LossRule> = { bce, ce, mse };

function checkLogits(name: LossName, logits: FloatTensor, rows: number): void {
  if (!Object.hasOwn(LOSSES, name)) throw invalidArgument(`There is no loss "${name}". Choose from bce, ce, mse.`);
  checkTensor('logits', logits);
  const { shape } = logits;
  const hasWidth = name === 'ce' ? shape.length === 2 && shape[1] > 1 : shape.length <= 2 && (shape[1] ?? 1) === 1;
  if (hasWidth && shape[0] === rows) return;
  const needed = name === 'ce' ? `[${rows}, classes]` : `[${rows}] or [${rows}, 1]`;
  const advice = `Change the model's last layer, or ${flagOf('loss')}.`;
  throw invalidArgument(`The loss ${name} needs logits of the shape ${needed}, not ${formatShape(shape)}. ${advice}`);
}

/** `targets` holds a class index for `ce`, 0 or 1 for `bce`, and the value for `mse`. */
export function computeLoss(
  name: LossName,
  logits: FloatTensor,
  targets: Float32Array,
  options: LossOptions = {},
): Loss {
  const { positiveWeight = 1, flipProbability = 0, weights } = options;
  checkLogits(name, logits, targets.length);
  if (!(positiveWeight > 0 && positiveWeight < Infinity && flipProbability >= 0 && flipProbability < 1)) {
    throw invalidArgument('positiveWeight must be above 0, and flipProbability from 0 to below 1.');
  }
  const gradient = new Float32Array(logits.data.length);
  const sum = LOSSES[name](logits.data, targets, gradient, { positiveWeight, flipProbability, weights });
  return { loss: sum / Math.max(1, targets.length), gradient: floatTensor(logits.shape, gradient) };
}

/** For `bce` the positive class's probability, for `ce` a row of them, and for `mse` the values as they are. */
export function probabilities(name: LossName, logits: FloatTensor): Float32Array {
  checkLogits(name, logits, logits.shape[0]);
  if (name !== 'ce') return name === 'bce' ? logits.data.map(sigmoid) : logits.data.slice();
  const result = new Float32Array(logits.data.length);
  const row = new Float64Array(logits.shape[1]);
  for (let start = 0; start < result.length; start += row.length) {
    softmax(logits.data, start, row);
    result.set(row, start);
  }
  return result;
}
