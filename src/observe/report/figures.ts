// The charts of a report. Each is left out when the run has no data for it.
import { formatCount, printable } from '../../core/text.js';
import type { Summary } from '../../run/summary.js';
import type { Point } from './curve.js';
import {
  formatScore,
  formatSeconds,
  formatShare,
  isHigherBetter,
  SCORE_LABELS,
  scoreNames,
  timeSplit,
  isTrees,
} from './findings.js';
import { capitalised, card } from './layout.js';
import { markup, type Markup } from './markup.js';
import { isDrawable, plot, type PlotOptions, type Trace } from './plot.js';
import type { History } from './run-files.js';

const MAX_CLASSES = 10;

function keptMark({ keptEpoch, epochs }: Summary, { keptStep }: History): PlotOptions['mark'] {
  return keptStep === undefined || keptEpoch === epochs ? undefined : { x: keptStep, label: 'Kept model' };
}

export function lossFigure(summary: Summary, history: History): Markup | undefined {
  const traces: Trace[] = [
    { label: 'Batches', look: 'faint', points: isTrees(summary) ? [] : history.batchLoss.points() },
    { label: 'Training', look: 'training', points: history.epochLoss.points() },
    { label: 'Validation', look: 'validation', points: history.valid.loss.points() },
  ];
  const picture = plot({ xLabel: 'Step', yLabel: 'Loss', traces, mark: keptMark(summary, history) });
  return card('Loss', "The model's error as it learned. Lower is better.", picture);
}

export function scoreFigure(summary: Summary, history: History): Markup | undefined {
  const name = summary.valid && scoreNames(summary.valid).at(0);
  if (name === undefined || name === 'loss') return undefined;
  const points = history.valid[name].points();
  const alone = summary.baseline?.[name] ?? NaN;
  const level = points.slice(-1).flatMap(([lastStep]): Point[] => [
    [0, alone],
    [lastStep, alone],
  ]);
  const traces: Trace[] = [
    { label: 'Together', look: 'validation', points },
    { label: 'Leader alone', look: 'reference', points: level },
  ];
  const picture = plot({
    xLabel: 'Step',
    yLabel: capitalised(SCORE_LABELS[name]),
    traces,
    mark: keptMark(summary, history),
  });
  const note = `On rows held back from training. ${isHigherBetter(name) ? 'Higher' : 'Lower'} is better.`;
  return card(`Validation ${SCORE_LABELS[name]}`, note, picture);
}

export function rocFigure(points: Point[], auc: number | undefined, where = ''): Markup | undefined {
  const traces = [
    diagonal('A guess', 0, 1),
    { label: `Model, AUC ${formatScore(auc)}`, look: 'validation' as const, points },
  ];
  const picture = plot({ xLabel: 'False positive rate', yLabel: 'True positive rate', traces });
  return card('ROC curve', `${where} Cases caught against false alarms. The top left is best.`, picture);
}

/** An evaluation has its own ROC curve and confusion matrix, which take the place of these. */
export function taskFigure({ chart, valid, validation }: Summary): Markup | undefined {
  if (validation && chart?.kind !== 'scatter') return undefined;
  switch (chart?.kind) {
    case 'roc':
      return rocFigure(chart.points, valid?.auc);
    case 'scatter': {
      const values = chart.points
        .filter(isDrawable)
        .flat()
        .sort((a, b) => a - b);
      const traces = [
        diagonal('Exactly right', values[0], values[values.length - 1]),
        { label: 'Validation rows', look: 'dots' as const, points: chart.points },
      ];
      const picture = plot({ xLabel: 'Actual', yLabel: 'Predicted', traces });
      return card('Predicted against actual', 'Nearer the line is better.', picture);
    }
    case 'confusion':
      return confusionFigure(chart.classes, chart.counts);
    case undefined:
      return undefined;
  }
}

export function diagonal(label: string, from: number, to: number): Trace {
  return {
    label,
    look: 'reference',
    points: [
      [from, from],
      [to, to],
    ],
  };
}

/** `counts[actual][predicted]`. */
export function confusionFigure(classes: string[], counts: number[][], where = ''): Markup | undefined {
  const totals = classes.map((_, actual) => counts.at(actual)?.reduce((sum, count) => sum + count, 0) ?? 0);
  const commonest = [...classes.keys()].sort((a, b) => totals[b] - totals[a]).slice(0, MAX_CLASSES);
  const shown = commonest.sort((a, b) => a - b);
  const heading = (index: number): Markup =>
    markup`<th title="${classes[index]}">${printable(classes[index], 24)}</th>`;
  const cell = (actual: number, predicted: number): Markup => {
    const count = counts.at(actual)?.at(predicted) ?? 0;
    const share = count / (totals[actual] || 1);
    const color = actual === predicted ? '13,122,110' : '194,87,12';
    return markup`<td style="background:rgba(${color},${share})${share > 0.65 && ';color:#fff'}">${count >= 100 || Number.isInteger(count) ? formatCount(Math.round(count)) : formatScore(count)}</td>`;
  };
  const rows = shown.map(
    (actual) => markup`<tr>${heading(actual)}${shown.map((predicted) => cell(actual, predicted))}</tr>`,
  );
  const cut =
    classes.length > MAX_CLASSES ? ` The ${MAX_CLASSES} commonest of ${formatCount(classes.length)} classes.` : '';
  const table = markup`<table class="confusion"><tr><td></td>${shown.map(heading)}</tr>${rows}</table>`;
  return card('Confusion matrix', `${where} Actual class down, predicted class across.${cut}`, table);
}

export function timeFigure(summary: Summary): Markup {
  const { compute, peer, network } = timeSplit(summary);
  const parts = [
    { look: 'training', label: 'Computing here', ...compute },
    { look: 'validation', label: 'Waiting for the peer', ...peer },
    { look: 'network', label: 'On the network', ...network },
  ];
  const slices = parts.map(({ look, share }) => markup`<i class="${look}" style="width:${100 * share}%"></i>`);
  const rows = parts.map(
    ({ look, label, seconds, share }) =>
      markup`<tr><th><i class="key ${look}"></i>${label}</th><td>${formatSeconds(seconds)}</td><td>${formatShare(share)}</td></tr>`,
  );
  return markup`<div class="bar">${slices}</div><table>${rows}</table>`;
}
