// The report of `predict`: how good the scores are, if there are labels, and how far the rows have moved since training.
import type { Role } from '../../core/role.js';
import { counted, formatCount, quoted } from '../../core/text.js';
import type { PredictionMetrics } from '../../metrics/evaluation/figures.js';
import { formatInterval, formatScore, SCORE_LABELS, stabilityVerdict } from './findings.js';
import { documentOf, tile, warning } from './layout.js';
import type { Markup } from './markup.js';
import { evaluationCards, figuresCard, stabilityCards, stabilityWarning } from './evaluation-cards.js';

export function predictionPage(role: Role, metrics: PredictionMetrics, pairing: string): Markup {
  const { scored, rows, auc, aucInterval, gini, ks, rmse, r2, accuracy, positiveLabel, stability, notes } = metrics;
  const main = (['auc', 'rmse', 'accuracy'] as const).find((name) => metrics[name] !== undefined);
  const positive = positiveLabel === undefined ? '' : ` The positive label is ${quoted(positiveLabel)}.`;
  const labels = role === 'follower' ? ' The leader holds the labels, so the scores are in its report.' : '';
  return documentOf({
    title: `fedbridge prediction report: ${role}`,
    headline: main
      ? `The model's ${SCORE_LABELS[main]} is ${formatScore(metrics[main])} on ${counted(rows ?? 0, 'labelled row')}`
      : `The model scored ${counted(scored, 'row')}`,
    introduction: `Both parties scored these rows together, with the run ${pairing}.${labels}`,
    tiles: [
      tile('Rows scored', formatCount(scored), rows ? `${formatCount(rows)} with a label` : 'by both parties'),
      auc !== undefined && tile('AUC', formatScore(auc), aucInterval ? formatInterval(aucInterval) : 'no interval'),
      gini !== undefined && tile('Gini', formatScore(gini), '2 × AUC − 1'),
      ks !== undefined && tile('KS', formatScore(ks), "the classes' widest gap"),
      rmse !== undefined && tile('RMSE', formatScore(rmse), "in the label's units"),
      r2 !== undefined && tile('R²', formatScore(r2), 'of the variance explained'),
      main === 'accuracy' && tile('Accuracy', formatScore(accuracy), 'the share predicted rightly'),
      stability.score && tile('Score PSI', stability.score.psi.toFixed(3), stabilityVerdict(stability.score)),
    ],
    warnings: [stabilityWarning(stability), !rows && notes.map((note) => warning('Not measured', note))],
    cards: [
      figuresCard({ Scored: metrics }, `Of the scored rows that have a label.${positive}`),
      evaluationCards(metrics, ''),
      stabilityCards(stability, 'scored row'),
    ],
  });
}
