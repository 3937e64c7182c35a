// The figures by which a finished model is judged. `evaluate` gives them for any task, from the logits of labelled rows.
// ranking.ts has those that depend on the order of the scores, and stability.ts those that need no label.
import type { Target } from '../../data/features/target.js';
import { interpret, logOddsOf, outputWidth, scoresOf } from '../scores.js';
import type { Comparison, Evaluation } from './figures.js';
import { decilesOf, discriminationOf, type Estimate, Ranking, sumOf, unbiased } from './ranking.js';

/** 95% of a normal distribution lies within this many deviations of its mean. */
const Z_95 = 1.959963984540054;
const MAX_CONFUSION_CLASSES = 100;
const HISTOGRAM_BARS = 30;

export interface ScoredRows {
  logits: Float32Array;
  /** NaN for a row without one. */
  labels: Float32Array;
  weights?: Float32Array;
  /** The logits of the `--baseline` model for the same rows. */
  alone?: Float32Array;
}

type Rows = ScoredRows & { weights: Float32Array };

/** A task's figures, and the one that two models are compared by. */
interface Findings {
  figures: Partial<Evaluation>;
  main?: Estimate & { metric: Comparison['metric'] };
}

/** Undefined if no row has both a label and a weight above 0. */
export function evaluate(target: Target, given: ScoredRows): Evaluation | undefined {
  const rows = rowsThatCount(target, given);
  const { logits, labels, weights, alone } = rows;
  if (labels.length === 0) return undefined;
  const judge = target.loss === 'mse' ? ofAmounts : target.classes?.length === 2 ? ofTwoClasses : ofManyClasses;
  const { figures, main } = judge(target, rows);
  const baseline = alone && judge(target, { ...rows, logits: alone }).main;
  return {
    rows: labels.length,
    isWeighted: given.weights !== undefined,
    loss: scoresOf(target, logits, labels, given.weights && weights).loss,
    ...figures,
    partner: main && baseline && compare(main, baseline),
    notes: figures.notes ?? [],
  };
}

/** Those with a label and a weight above 0. */
export function rowsThatCount(target: Target, { logits, labels, weights, alone }: ScoredRows): Rows {
  const width = outputWidth(target);
  const kept = new Int32Array(labels.length)
    .map((_, row) => row)
    .filter((row) => !Number.isNaN(labels[row]) && (!weights || weights[row] > 0));
  const pick = (values: Float32Array, each: number): Float32Array =>
    new Float32Array(kept.length * each).map((_, at) => values[kept[Math.floor(at / each)] * each + (at % each)]);
  return {
    logits: pick(logits, width),
    labels: pick(labels, 1),
    weights: weights ? pick(weights, 1) : new Float32Array(kept.length).fill(1),
    alone: alone && pick(alone, width),
  };
}

/** Undefined if the rows are too few to show any spread. */
function intervalOf({ value, influences }: Estimate): [number, number] | undefined {
  const margin = Z_95 * Math.sqrt(sumOf(influences.map((influence) => influence ** 2)));
  return Number.isFinite(margin) ? [value - margin, value + margin] : undefined;
}

/** Both models score the same rows, so much of their luck cancels, and the interval is narrower than either's own. */
function compare(together: NonNullable<Findings['main']>, alone: Estimate): Comparison {
  const difference = together.value - alone.value;
  const influences = together.influences.map((influence, row) => influence - alone.influences[row]);
  const interval = intervalOf({ value: difference, influences });
  return { metric: together.metric, together: together.value, alone: alone.value, difference, interval };
}

function weightedMean(weights: Float32Array, valueOf: (row: number) => number): Estimate {
  const values = new Float64Array(weights.length).map((_, row) => valueOf(row));
  const total = sumOf(Float64Array.from(weights));
  const value = sumOf(values.map((one, row) => one * weights[row])) / total;
  const factor = unbiased(weights.length) / total;
  return { value, influences: values.map((one, row) => factor * weights[row] * (one - value)) };
}

function ofTwoClasses(target: Target, { logits, labels, weights }: Rows): Findings {
  const { predicted, scores } = interpret(target, logits);
  const ranking = new Ranking(logOddsOf(target, logits));
  const positiveRate = weightedMean(weights, (row) => labels[row]).value;
  const always = {
    accuracy: weightedMean(weights, (row) => Number(predicted[row] === labels[row])).value,
    brier: weightedMean(weights, (row) => (scores[row] - labels[row]) ** 2).value,
    positiveRate,
    confusion: confusionOf(target, labels, predicted, weights),
  };
  const deciles = decilesOf(ranking, scores, labels, weights);
  if (labels.every((label) => label === labels[0])) {
    const note = 'All labelled rows are of one class, so there is no AUC, Gini, KS, PR-AUC or lift.';
    return { figures: { ...always, deciles, notes: [note] } };
  }
  let gain = 0;
  for (const decile of deciles) {
    decile.lift = decile.actual / positiveRate;
    decile.gain = Math.min(1, (gain += decile.lift / deciles.length));
  }
  const { auc, ks, prAuc, roc } = discriminationOf(ranking, labels, weights);
  const interval = intervalOf(auc);
  const aucInterval = interval && ([Math.max(0, interval[0]), Math.min(1, interval[1])] as [number, number]);
  const notes = interval ? [] : ['One class has only one row, so the AUC has no interval.'];
  return {
    figures: { auc: auc.value, aucInterval, gini: 2 * auc.value - 1, ks, prAuc, ...always, deciles, roc, notes },
    main: { metric: 'auc', ...auc },
  };
}

function ofManyClasses(target: Target, { logits, labels, weights }: Rows): Findings {
  const { predicted } = interpret(target, logits);
  const accuracy = weightedMean(weights, (row) => Number(predicted[row] === labels[row]));
  const confusion = confusionOf(target, labels, predicted, weights);
  const notes = confusion ? [] : [`There is no confusion matrix for more than ${MAX_CONFUSION_CLASSES} classes.`];
  return { figures: { accuracy: accuracy.value, confusion, notes }, main: { metric: 'accuracy', ...accuracy } };
}

function confusionOf(
  { classes = [] }: Target,
  labels: Float32Array,
  predicted: Float64Array,
  weights: Float32Array,
): Evaluation['confusion'] {
  if (classes.length > MAX_CONFUSION_CLASSES) return undefined;
  const counts = classes.map(() => classes.map(() => 0));
  labels.forEach((label, row) => (counts[label][predicted[row]] += weights[row]));
  return { classes, counts };
}

function ofAmounts(target: Target, { logits, labels, weights }: Rows): Findings {
  const { mean = 0, scale = 1 } = target;
  const residuals = labels.map((label, row) => scale * (label - logits[row]));
  const squared = weightedMean(weights, (row) => residuals[row] ** 2);
  const rmse = Math.sqrt(squared.value);
  const meanLabel = weightedMean(weights, (row) => labels[row]).value;
  const variance = weightedMean(weights, (row) => (scale * (labels[row] - meanLabel)) ** 2).value;
  const varies = labels.some((label) => label !== labels[0]);
  const actuals = Float64Array.from(labels, (label) => mean + scale * label);
  return {
    figures: {
      rmse,
      mae: weightedMean(weights, (row) => Math.abs(residuals[row])).value,
      r2: varies ? 1 - squared.value / variance : undefined,
      residuals: spreadOf(residuals, weights),
      deciles: decilesOf(new Ranking(logits), interpret(target, logits).predicted, actuals, weights),
      notes: varies ? [] : ['All labels are the same, so there is no R².'],
    },
    main: { metric: 'rmse', value: rmse, influences: squared.influences.map((one) => one / (2 * rmse || 1)) },
  };
}

/** The histogram spans the middle 99%, and its end bars take in the rest, so that one outlier does not squeeze it. */
function spreadOf(residuals: Float32Array, weights: Float32Array): Evaluation['residuals'] {
  const ascending = new Ranking(residuals).order.reverse();
  const total = sumOf(Float64Array.from(weights));
  const [low, p5, median, p95, high] = [0.005, 0.05, 0.5, 0.95, 0.995].map((share) => {
    let [at, below] = [0, weights[ascending[0]]];
    while (below < share * total && at + 1 < ascending.length) below += weights[ascending[++at]];
    return residuals[ascending[at]];
  });
  const width = (high - low) / HISTOGRAM_BARS;
  const length = width > 0 ? HISTOGRAM_BARS : 1;
  const histogram = Array.from({ length }, (_, bar): [number, number] => [low + (bar + 0.5) * width, 0]);
  residuals.forEach((residual, row) => {
    const bar = Math.max(0, Math.min(length - 1, Math.floor((residual - low) / width) || 0));
    histogram[bar][1] += weights[row] / total;
  });
  return { mean: weightedMean(weights, (row) => residuals[row]).value, p5, median, p95, histogram };
}
