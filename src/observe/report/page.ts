// The report from top to bottom: the result first, then the evidence, then what is needed to repeat it.
import { counted, formatBytes, formatCount, formatDuration, printable, quoted } from '../../core/text.js';
import type { Summary } from '../../run/summary.js';
import { evaluationCards, figuresCard, stabilityCards, stabilityWarning } from './evaluation-cards.js';
import { lossFigure, scoreFigure, taskFigure, timeFigure } from './figures.js';
import {
  formatInterval,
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
import { capitalised, card, documentOf, table, tile, warning } from './layout.js';
import { markup, type Content, type Markup } from './markup.js';
import type { History } from './run-files.js';
import { disclosureCard, importanceCard } from './tree-cards.js';

const MAX_COLUMNS = 120;

export function page(summary: Summary, history: History): Markup {
  const { validation, test, stability, rows } = summary;
  const subject = rows.test ? 'test row' : 'validation row';
  const judged = test ?? validation;
  const cards = [
    figuresCard(
      { Test: test, Validation: validation },
      `Of the kept model, on the ${test && validation ? 'rows held back' : `${subject}s`}.${positiveNote(summary)}`,
    ),
    judged && evaluationCards(judged, `On the ${subject}s.`),
    stabilityCards(stability, subject),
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
  return documentOf({
    title: `fedbridge training report: ${summary.role}`,
    headline: headline(summary),
    introduction: introduction(summary),
    tiles: tiles(summary),
    warnings: [isLeakHigh(summary) && warning('Label privacy', privacyFinding(summary)), stabilityWarning(stability)],
    cards,
  });
}

/** Test rows, if there are any, give the more honest score. */
function headline({ valid, test, baseline, rows }: Summary): string {
  const tested = test && scoreNames(test).at(0);
  if (tested) return `The joint model reached a test ${SCORE_LABELS[tested]} of ${formatScore(test[tested])}`;
  const name = valid && scoreNames(valid).at(0);
  if (valid === undefined || name === undefined) return `A joint model was trained on ${counted(rows.train, 'row')}`;
  const [label, joint, alone] = [SCORE_LABELS[name], formatScore(valid[name]), formatScore(baseline?.[name])];
  const rise = (valid[name] ?? NaN) - (baseline?.[name] ?? NaN);
  if (Number.isNaN(rise)) return `The joint model reached a validation ${label} of ${joint}`;
  if (joint === alone) return `Training together left ${label} unchanged, at ${joint}`;
  return `Training together ${rise > 0 === isHigherBetter(name) ? 'improved' : 'worsened'} ${label} from ${alone} to ${joint}`;
}

function introduction({ role, valid, test, rows }: Summary): string {
  const opening = 'Two parties trained one model without exchanging rows.';
  if (role === 'follower') return `${opening} The leader holds the labels, so the scores are in its report.`;
  if (test)
    return `${opening} The test scores come from ${counted(test.rows, 'row')} that neither trained nor chose the model.`;
  if (valid === undefined) return `${opening} Validation was off, so there are no scores.`;
  return `${opening} Scores come from ${counted(rows.valid, 'row')} held back from training.`;
}

function tiles(summary: Summary): Content {
  const { valid, test, baseline, rows, epochs, keptEpoch, steps, seconds } = summary;
  const unit = isTrees(summary) ? 'round' : 'epoch';
  const name = valid && scoreNames(valid).at(0);
  const label = name && capitalised(SCORE_LABELS[name]);
  const tested = test && scoreNames(test).at(0);
  return [
    tested &&
      tile(
        `Test ${SCORE_LABELS[tested]}`,
        formatScore(test[tested]),
        test.aucInterval ? formatInterval(test.aucInterval) : counted(test.rows, 'row'),
      ),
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

function timeCard(summary: Summary): Content {
  const { train, total } = summary.seconds;
  const advice = speedAdvice(summary);
  const note = `The steps took ${formatSeconds(train)} of the run's ${formatSeconds(total)}.`;
  return card('Where the time went', note, [timeFigure(summary), advice && markup`<p class="advice">${advice}</p>`]);
}

function positiveNote({ positiveLabel }: Summary): string {
  return positiveLabel === undefined ? '' : ` The positive label is ${quoted(positiveLabel)}.`;
}

function scoresCard(summary: Summary): Content {
  const { valid, baseline } = summary;
  if (valid === undefined) return undefined;
  const models = baseline ? [valid, baseline] : [valid];
  const rows = scoreNames(valid).map((name) => [
    capitalised(SCORE_LABELS[name]),
    ...models.map((scores) => formatScore(scores[name])),
  ]);
  const hint =
    baseline === undefined && markup`<p class="advice">Train with --baseline to see the leader's score alone.</p>`;
  return card('Scores', `Of the kept model, on the validation rows.${positiveNote(summary)}`, [
    table(rows, baseline && ['Together', 'Leader alone']),
    hint,
  ]);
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
    rows.test ? ['For the test', formatCount(rows.test)] : undefined,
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
