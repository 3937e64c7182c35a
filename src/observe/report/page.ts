// The report from top to bottom: the result first, then the evidence, then what is needed to repeat it.
import { formatBytes, formatCount, formatDuration, printable, quoted } from '../../core/text.js';
import type { Summary } from '../../run/summary.js';
import { capitalised, card, lossFigure, scoreFigure, taskFigure, timeFigure } from './figures.js';
import {
  counted,
  formatScore,
  formatSeconds,
  formatShare,
  isHigherBetter,
  isLeakHigh,
  isTrees,
  privacyFinding,
  SCORE_LABELS,
  scoreNames,
  speedAdvice,
} from './findings.js';
import { markup, type Content, type Markup } from './markup.js';
import type { History } from './run-files.js';
import { STYLE } from './style.js';
import { disclosureCard, importanceCard } from './tree-cards.js';

const MAX_COLUMNS = 120;

export function page(summary: Summary, history: History): Markup {
  const warning = isLeakHigh(summary) ? privacyFinding(summary) : undefined;
  const cards = [
    lossFigure(summary, history),
    scoreFigure(summary, history),
    taskFigure(summary),
    importanceCard(summary),
    disclosureCard(summary),
    timeCard(summary),
    scoresCard(summary),
    leakCard(summary),
    rowsCard(summary),
    linkCard(summary),
    settingsCard(summary),
    columnsCard(summary),
  ];
  return markup`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>fedbridge training report: ${summary.role}</title>
<style>${STYLE}</style>
</head>
<body>
<header><p class="eyebrow">fedbridge training report &middot; ${summary.role}</p>
<h1>${headline(summary)}</h1><p>${introduction(summary)}</p></header>
<div class="tiles">${tiles(summary)}</div>
${warning && markup`<p class="warning"><b>Label privacy.</b> ${warning}</p>`}
<main>${cards}</main>
</body>
</html>
`;
}

function headline({ valid, baseline, rows }: Summary): string {
  const name = valid && scoreNames(valid).at(0);
  if (valid === undefined || name === undefined) return `A joint model was trained on ${counted(rows.train, 'row')}`;
  const [label, joint, alone] = [SCORE_LABELS[name], formatScore(valid[name]), formatScore(baseline?.[name])];
  const rise = (valid[name] ?? NaN) - (baseline?.[name] ?? NaN);
  if (Number.isNaN(rise)) return `The joint model reached a validation ${label} of ${joint}`;
  if (joint === alone) return `Training together left ${label} unchanged, at ${joint}`;
  return `Training together ${rise > 0 === isHigherBetter(name) ? 'improved' : 'worsened'} ${label} from ${alone} to ${joint}`;
}

function introduction({ role, valid, rows }: Summary): string {
  const opening = 'Two parties trained one model without exchanging rows.';
  if (role === 'follower') return `${opening} The leader holds the labels, so the scores are in its report.`;
  if (valid === undefined) return `${opening} Validation was off, so there are no scores.`;
  return `${opening} Scores come from ${counted(rows.valid, 'row')} held back from training.`;
}

function tiles(summary: Summary): Content {
  const { valid, baseline, rows, epochs, keptEpoch, steps, seconds } = summary;
  const unit = isTrees(summary) ? 'round' : 'epoch';
  const tile = (label: string, value: string, note: string): Markup =>
    markup`<div><span>${label}</span><b>${value}</b><span>${note}</span></div>`;
  const name = valid && scoreNames(valid).at(0);
  const label = name && capitalised(SCORE_LABELS[name]);
  return [
    name && tile(`${label} together`, formatScore(valid[name]), "both parties' columns"),
    name && baseline && tile(`${label} alone`, formatScore(baseline[name]), "the leader's columns"),
    tile('Rows matched', formatCount(rows.shared), `of ${formatCount(rows.own)} held here`),
    tile(
      `${capitalised(unit)}s`,
      formatCount(epochs),
      keptEpoch === epochs ? 'the last was kept' : `${unit} ${formatCount(keptEpoch)} was kept`,
    ),
    tile('Training time', formatSeconds(seconds.train), counted(steps, 'step')),
  ];
}

function table(rows: (string[] | undefined | false)[], headings?: string[]): Markup {
  const head = headings && markup`<tr class="head"><td></td>${headings.map((text) => markup`<th>${text}</th>`)}</tr>`;
  const body = rows.map(
    (row) => row && markup`<tr><th>${row[0]}</th>${row.slice(1).map((text) => markup`<td>${text}</td>`)}</tr>`,
  );
  return markup`<table>${head}${body}</table>`;
}

function timeCard(summary: Summary): Content {
  const { train, total } = summary.seconds;
  const advice = speedAdvice(summary);
  const note = `The steps took ${formatSeconds(train)} of the run's ${formatSeconds(total)}.`;
  return card('Where the time went', note, [timeFigure(summary), advice && markup`<p class="advice">${advice}</p>`]);
}

function scoresCard({ valid, baseline, positiveLabel }: Summary): Content {
  if (valid === undefined) return undefined;
  const models = baseline ? [valid, baseline] : [valid];
  const rows = scoreNames(valid).map((name) => [
    capitalised(SCORE_LABELS[name]),
    ...models.map((scores) => formatScore(scores[name])),
  ]);
  const positive = positiveLabel === undefined ? '' : ` The positive label is ${quoted(positiveLabel)}.`;
  const hint =
    baseline === undefined && markup`<p class="advice">Train with --baseline to see the leader's score alone.</p>`;
  return card('Scores', `Of the kept model.${positive}`, [table(rows, baseline && ['Together', 'Leader alone']), hint]);
}

function leakCard({ leak }: Summary): Content {
  if (leak === undefined) return undefined;
  const rows = [
    ['From their size', formatScore(leak.normAuc)],
    ['From their direction', formatScore(leak.directionAuc)],
  ];
  const note =
    'How well the follower could tell the labels from the gradients, as an AUC: 0.5 is a guess, 1 is certainty.';
  return card('Label leakage', note, table(rows));
}

function rowsCard({ rows }: Summary): Content {
  const note = `${formatShare(rows.shared / Math.max(1, rows.own))} of this party's rows matched one of the peer's.`;
  const body = table([
    ['Held here', formatCount(rows.own)],
    ['Matched', formatCount(rows.shared)],
    ['For training', formatCount(rows.train)],
    ['For validation', formatCount(rows.valid)],
    rows.unlabelled ? ['Without a label', formatCount(rows.unlabelled)] : undefined,
  ]);
  return card('Rows', note, body);
}

function linkCard({ link, bytes }: Summary): Content {
  const body = table([
    ['Round trip', link.roundTripMs > 0 ? formatDuration(link.roundTripMs) : 'not measured'],
    ['Sent', formatBytes(bytes.sent)],
    ['Received', formatBytes(bytes.received)],
    ['Reconnects', formatCount(link.reconnects)],
    ['Resumes from a checkpoint', formatCount(link.resumes)],
  ]);
  return card(
    'The link',
    `The ${printable(link.protocol, 40)} protocol, ${link.encrypted ? 'encrypted' : 'not encrypted'}.`,
    body,
  );
}

function settingsCard({ settings }: Summary): Content {
  const rows = Object.entries(settings).map(([flag, value]) => [`--${flag}`, String(value)]);
  return card('Settings', 'The flags in force, defaults included.', rows.length > 0 && table(rows));
}

function columnsCard({ columns }: Summary): Content {
  const chips = columns.slice(0, MAX_COLUMNS).map((name) => markup`<li>${printable(name, 60)}</li>`);
  const rest = columns.length > MAX_COLUMNS && markup`<li>and ${formatCount(columns.length - MAX_COLUMNS)} more</li>`;
  const note = `This party brought ${counted(columns.length, 'column')}.`;
  return card('Columns', note, chips.length > 0 && markup`<ul class="chips">${chips}${rest}</ul>`);
}
