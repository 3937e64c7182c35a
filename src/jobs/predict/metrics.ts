// What `predict` measures besides the scores themselves, and the files that `--metrics` and `--report` ask for.
import { joined } from '../../core/tensor.js';
import { writeAtomically } from '../../core/files.js';
import { quoted } from '../../core/text.js';
import type { Target } from '../../data/features/target.js';
import { evaluate, rowsThatCount, type ScoredRows } from '../../metrics/evaluation/evaluate.js';
import type { PredictionMetrics } from '../../metrics/evaluation/figures.js';
import { ColumnCounter, scoreStabilityOf } from '../../metrics/evaluation/stability.js';
import { type Scores, scoresOf } from '../../metrics/scores.js';
import { toJsonText } from '../../run/store/files.js';
import type { Predictor } from './predictor.js';

/** Of one block's rows that both parties scored. The follower has only the counts. */
export interface Measured extends Partial<ScoredRows> {
  rowCount: number;
  /** From `ColumnCounter`, if the figures are wanted. */
  counts?: Float64Array;
}

/** The blocks' rows end to end. Weights and the baseline's logits count only if every block has them. */
function allRowsOf(blocks: readonly Measured[]): ScoredRows {
  const all = (name: keyof ScoredRows): Float32Array | undefined =>
    blocks.every((block) => block[name]) ? joined(blocks.map((block) => block[name] as Float32Array)) : undefined;
  const none = new Float32Array();
  return { logits: all('logits') ?? none, labels: all('labels') ?? none, weights: all('weights'), alone: all('alone') };
}

/** Undefined without labels. */
export function plainScores(target: Target, blocks: readonly Measured[]): Scores | undefined {
  const all = allRowsOf(blocks);
  const { logits, labels, weights } = rowsThatCount(target, all);
  return labels.length > 0 ? scoresOf(target, logits, labels, all.weights && weights) : undefined;
}

/** A figure that the data cannot support is left out, with a warning and a note that say why. */
export async function writeFigures(
  { half, options, context, source }: Predictor,
  blocks: readonly Measured[],
  scored: number,
): Promise<PredictionMetrics> {
  const { target, reference, profile } = half;
  const rows = allRowsOf(blocks);
  const evaluation = target && evaluate(target, rows);
  const score = target && reference && scoreStabilityOf(reference.scores, target, rows);
  const columns = new ColumnCounter(profile).stabilities(blocks.flatMap(({ counts }) => counts ?? []));
  const notes = [...(evaluation?.notes ?? [])];
  if (target && !evaluation) {
    const cause = source.first.labels
      ? 'No scored row has both a label that training knew and a weight above 0'
      : `The data has no column ${quoted(half.labelColumn ?? 'label')}, and no --label-column was given`;
    notes.push(`${cause}, so the figures that need labels are left out.`);
  }
  if (!profile || (target && !reference))
    notes.push(
      'The run stored too little of its training rows to measure all stability against them. Train it again, with --fresh.',
    );
  for (const note of notes) context.logger.warn(note);
  const positiveLabel = target?.classes?.length === 2 ? target.classes[1] : undefined;
  const stability = { rows: scored, score, columns };
  const metrics = { scored, positiveLabel, psi: score?.psi, ...evaluation, stability, notes };
  if (options.metrics !== undefined) await writeAtomically(options.metrics, toJsonText(metrics));
  if (options.report !== undefined) {
    const { predictionPage } = await import('../../observe/report/prediction-page.js');
    await writeAtomically(options.report, predictionPage(options.role, metrics, half.pairing).source);
  }
  return metrics;
}
