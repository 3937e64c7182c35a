import { counted, formatBytes, formatCount, printable, quoted } from '../core/text.js';
import type { Summary } from '../run/summary.js';
import {
  formatInterval,
  formatScore,
  formatSeconds,
  formatShare,
  isTrees,
  partnerShare,
  partnerFinding,
  privacyFinding,
  SCORE_LABELS,
  scoreNames,
  speedAdvice,
  timeSplit,
} from './report/findings.js';

const MAX_IMPORTANT_COLUMNS = 3;
const MAX_DISCLOSED_COLUMNS = 30;

/** The lines that end a training run. */
export function closingSummary(summary: Summary, runDir: string): string[] {
  const { epochs, steps, keptEpoch, seconds } = summary;
  const kept =
    keptEpoch === epochs ? '' : `; kept ${isTrees(summary) ? 'round' : 'epoch'} ${formatCount(keptEpoch)}, the best`;
  const length = isTrees(summary)
    ? counted(epochs, 'round')
    : `${counted(epochs, 'epoch')} (${counted(steps, 'step')})`;
  const scorecard = summary.role === 'leader' ? 'scorecard.csv, ' : 'scorecard-bins.csv, ';
  const { partner } = summary.test ?? summary.validation ?? {};
  const facts = Object.entries({
    Scores: scoresLine(summary),
    Test: testLine(summary),
    Partner: partner && partnerFinding(partner),
    Columns: importanceLine(summary),
    Rows: rowsLine(summary),
    Time: timeLine(summary),
    Speed: speedAdvice(summary),
    Link: linkLine(summary),
    Privacy: [privacyFinding(summary), ...disclosureLines(summary)],
    Files: `${printable(runDir, Infinity)} holds ${summary.method === 'scorecard' ? scorecard : ''}model.onnx and report.html`,
  });
  return [
    `${summary.rows.train === 0 ? 'Evaluated' : 'Trained'} ${length} in ${formatSeconds(seconds.train)}${kept}.`,
    ...facts.flatMap(([label, text]) =>
      [text ?? []].flat().map((line, i) => `  ${(i === 0 ? label : '').padEnd(8)} ${line}`),
    ),
  ];
}

function scoresLine({ valid, baseline, positiveLabel }: Summary): string | undefined {
  if (valid === undefined) return undefined;
  const scores = scoreNames(valid).map((name, index) => {
    const alone = baseline && index === 0 ? ` together, ${formatScore(baseline[name])} for the leader alone` : '';
    return `${SCORE_LABELS[name]} ${formatScore(valid[name])}${alone}`;
  });
  if (positiveLabel !== undefined) scores.push(`positive label ${quoted(positiveLabel)}`);
  return `Validation ${scores.join('; ')}`;
}

function importanceLine({ importance }: Summary): string | undefined {
  if (importance === undefined) return undefined;
  const first = importance
    .slice(0, MAX_IMPORTANT_COLUMNS)
    .map(
      ({ party, column, share }) =>
        `${party === 'leader' ? '' : "the partner's "}${quoted(column)} ${formatShare(share)}`,
    );
  return `The partner has ${formatShare(partnerShare(importance))} of the importance. Most important: ${first.join(', ')}`;
}

function disclosureLines(summary: Summary): string[] {
  const columns = summary.disclosure?.columns.filter(({ cuts }) => cuts > 0).sort((a, b) => b.share - a.share) ?? [];
  const lines = columns.slice(0, MAX_DISCLOSED_COLUMNS).map(({ column, alias, cuts, share }) => {
    return `${alias} is ${quoted(column)}: ${counted(cuts, 'cut')}, ${formatShare(share)} of its bins' information disclosed`;
  });
  const rest = columns.length - lines.length;
  const more = rest > 0 ? [`and ${counted(rest, 'more column')}, which the report lists`] : [];
  return [...lines, ...more];
}

function testLine({ test }: Summary): string | undefined {
  const interval = test?.aucInterval && ` (95% interval ${formatInterval(test.aucInterval)})`;
  return (
    test &&
    scoreNames(test)
      .map((name) => `${SCORE_LABELS[name]} ${formatScore(test[name])}${(name === 'auc' && interval) || ''}`)
      .join('; ')
  );
}

function rowsLine({ rows }: Summary): string {
  const test = rows.test ? `, ${formatCount(rows.test)} for the test` : '';
  const unlabelled = rows.unlabelled ? `, ${formatCount(rows.unlabelled)} without a label` : '';
  const uses = `${formatCount(rows.train)} for training, ${formatCount(rows.valid)} for validation${test}${unlabelled}`;
  return `${formatCount(rows.shared)} of ${formatCount(rows.own)} matched: ${uses}`;
}

function timeLine(summary: Summary): string {
  const { compute, peer, network } = timeSplit(summary);
  return `${formatShare(compute.share)} computing here, ${formatShare(peer.share)} waiting for the peer, ${formatShare(network.share)} on the network`;
}

function linkLine({ bytes, link }: Summary): string {
  const parts = [`${formatBytes(bytes.sent)} sent`, `${formatBytes(bytes.received)} received`];
  if (link.reconnects > 0) parts.push(counted(link.reconnects, 'reconnect'));
  if (link.resumes > 0) parts.push(counted(link.resumes, 'resume'));
  return parts.join(', ');
}
