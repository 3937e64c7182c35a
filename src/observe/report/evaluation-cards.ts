// The cards that show an evaluation and the stabilities, in the reports of training and of prediction alike.
import { counted, formatCount } from '../../core/text.js';
import type { Evaluation, Stabilities } from '../../metrics/evaluation/figures.js';
import type { Point } from './curve.js';
import { confusionFigure, diagonal, rocFigure } from './figures.js';
import { formatInterval, formatScore, isShifted, partnerFinding, stabilityVerdict } from './findings.js';
import { card, gauge, named, table, warning } from './layout.js';
import { markup, type Content } from './markup.js';
import { plot } from './plot.js';

const MAX_COLUMNS = 40;
const FIGURE_LABELS = {
  auc: 'AUC',
  gini: 'Gini',
  ks: 'KS',
  prAuc: 'PR-AUC',
  brier: 'Brier score',
  accuracy: 'Accuracy',
  positiveRate: 'Positive rate',
  rmse: 'RMSE',
  mae: 'MAE',
  r2: 'R²',
  loss: 'Loss',
} as const;

/** Figures by the rows that they are of, such as "Test". */
export type Evaluations = Record<string, Partial<Evaluation> | undefined>;

const percent = (share = NaN): string => (Number.isFinite(share) ? `${(100 * share).toFixed(1)}%` : 'n/a');

export function figuresCard(evaluations: Evaluations, note: string): Content {
  const headings = Object.keys(evaluations).filter((heading) => evaluations[heading]?.rows);
  const all = headings.map((heading) => evaluations[heading] as Evaluation);
  if (all.length === 0) return undefined;
  const rows = Object.entries(FIGURE_LABELS).flatMap(([key, label]) => {
    const values = all.map((evaluation) => evaluation[key as keyof typeof FIGURE_LABELS]);
    if (values.every((value) => value === undefined)) return [];
    const intervals = key === 'auc' && ['95% interval', ...all.map(({ aucInterval }) => formatInterval(aucInterval))];
    return [[label, ...values.map(formatScore)], intervals];
  });
  return card('Figures', `${note}${all[0].isWeighted ? ' Each row counts by its weight.' : ''}`, [
    table([['Rows', ...all.map(({ rows }) => formatCount(rows))], ...rows], all.length > 1 ? headings : undefined),
    all.flatMap(({ notes }, at) =>
      notes.map((text) => markup`<p class="advice">${all.length > 1 && `${headings[at]}: `}${text}</p>`),
    ),
  ]);
}

/** `where` begins each card's note, as in "On the test rows." */
export function evaluationCards(evaluation: Partial<Evaluation>, where: string): Content[] {
  const { partner, roc, auc, confusion } = evaluation;
  const rows = partner && [
    ['Together', formatScore(partner.together)],
    ['Leader alone', formatScore(partner.alone)],
    ['Difference', formatScore(partner.difference)],
    ['95% interval', formatInterval(partner.interval)],
  ];
  return [
    rows && card('What the partner adds', `${where} ${partnerFinding(partner)}`, table(rows)),
    roc && rocFigure(roc, auc, where),
    calibrationCard(evaluation, where),
    gainsCard(evaluation, where),
    decilesCard(evaluation, where),
    residualsCard(evaluation, where),
    confusion && confusionFigure(confusion.classes, confusion.counts, where),
  ];
}

function calibrationCard({ deciles, residuals }: Partial<Evaluation>, where: string): Content {
  if (!deciles) return undefined;
  const points = deciles.map(({ meanScore, actual }): Point => [meanScore, actual]);
  const values = points.flat();
  const traces = [
    diagonal('Exactly right', Math.min(...values), Math.max(...values)),
    { label: 'Model', look: 'validation' as const, points },
    { label: 'Deciles', look: 'dots' as const, points },
  ];
  const [xLabel, yLabel] = residuals ? ['Mean prediction', 'Mean label'] : ['Mean score', 'Positive rate'];
  const note = `${where} What was predicted against what happened. Nearer the dashed line is better.`;
  return card('Calibration', note, plot({ xLabel, yLabel, traces }));
}

function gainsCard({ deciles }: Partial<Evaluation>, where: string): Content {
  if (deciles?.at(0)?.gain === undefined) return undefined;
  const points = deciles.map(({ gain = NaN }, at): Point => [(at + 1) / deciles.length, gain]);
  const traces = [
    diagonal('A guess', 0, 1),
    { label: 'Model', look: 'validation' as const, points: [[0, 0] as Point, ...points] },
  ];
  const picture = plot({ xLabel: 'Share of rows, highest scores first', yLabel: 'Share of positives', traces });
  return card('Gains', `${where} How many of the positive rows the highest scores take in.`, picture);
}

function decilesCard({ deciles }: Partial<Evaluation>, where: string): Content {
  if (deciles?.at(0)?.lift === undefined) return undefined;
  const rows = deciles.map(({ lowestScore, actual, lift = NaN, gain }, at) => [
    String(at + 1),
    formatScore(lowestScore),
    percent(actual),
    lift.toFixed(2),
    percent(gain),
  ]);
  const note = `${where} The first decile has the highest scores. Lift is its positive rate over that of all rows.`;
  return card('Lift by decile', note, table(rows, ['From score', 'Positive', 'Lift', 'Gain']));
}

function residualsCard({ residuals }: Partial<Evaluation>, where: string): Content {
  if (!residuals) return undefined;
  const traces = [{ label: 'Residuals', look: 'validation' as const, points: residuals.histogram }];
  const { mean, median, p5, p95 } = residuals;
  return card('Residuals', `${where} The label minus the prediction. They should gather around 0.`, [
    plot({ xLabel: 'Residual', yLabel: 'Share of rows', traces, startsAtZero: true }),
    table([
      ['Mean', formatScore(mean)],
      ['Median', formatScore(median)],
      ['Middle 90%', formatInterval([p5, p95])],
    ]),
  ]);
}

/** `subject` names the rows that were compared with training, as in "test rows". */
export function stabilityCards(stability: Stabilities | undefined, subject: string): Content[] {
  if (!stability) return [];
  const { score, columns, rows } = stability;
  const bands = (shares: number[]): Point[] => shares.map((share, band) => [band + 1, share]);
  const picture =
    score &&
    plot({
      xLabel: 'Band of scores, lowest first',
      yLabel: 'Share of rows',
      startsAtZero: true,
      traces: [
        { label: 'Training', look: 'training', points: bands(score.trained) },
        { label: `The ${subject}s`, look: 'validation', points: bands(score.now) },
      ],
    });
  const compared = `${counted(rows, subject)} against the training rows.`;
  const largest = Math.max(0.25, columns.at(0)?.psi ?? 0);
  const lines = columns
    .slice(0, MAX_COLUMNS)
    .map((one) => [
      named(one.column),
      gauge(isShifted(one) ? 'reference' : 'validation', one.psi / largest),
      one.psi.toFixed(3),
      stabilityVerdict(one),
    ]);
  const cut = columns.length > MAX_COLUMNS ? ` The ${MAX_COLUMNS} least stable of ${formatCount(columns.length)}.` : '';
  return [
    score &&
      card('Stability of the score', `${compared} PSI ${score.psi.toFixed(3)}: ${stabilityVerdict(score)}.`, picture),
    card(
      "Stability of this party's columns",
      `${compared} A population stability index (PSI) below 0.1 is stable, and one above 0.25 has shifted.${cut}`,
      lines.length > 0 && table(lines, ['', 'PSI', '']),
    ),
  ];
}

export function stabilityWarning(stability: Stabilities | undefined): Content {
  const count = stability?.columns.filter(isShifted).length ?? 0;
  const moved = [stability?.score && isShifted(stability.score) && 'the score', count > 0 && counted(count, 'column')];
  const subjects = moved.filter(Boolean).join(' and ');
  return subjects && warning('Stability', `Against the training rows, there is a shift in ${subjects}.`);
}
