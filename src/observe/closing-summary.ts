import { formatBytes, formatCount, printable, quoted } from '../core/text.js';
import type { Summary } from '../run/summary.js';
import {
  counted,
  formatScore,
  formatSeconds,
  formatShare,
  privacyFinding,
  SCORE_LABELS,
  scoreNames,
  speedAdvice,
  timeSplit,
} from './report/findings.js';

/** The lines that end a training run. */
export function closingSummary(summary: Summary, runDir: string): string[] {
  const { epochs, steps, keptEpoch, seconds } = summary;
  const kept = keptEpoch === epochs ? '' : `; kept epoch ${formatCount(keptEpoch)}, the best`;
  const facts = Object.entries({
    Scores: scoresLine(summary),
    Rows: rowsLine(summary),
    Time: timeLine(summary),
    Speed: speedAdvice(summary),
    Link: linkLine(summary),
    Privacy: privacyFinding(summary),
    Files: `${printable(runDir, Infinity)} holds model.onnx and report.html`,
  });
  return [
    `${summary.rows.train === 0 ? 'Evaluated' : 'Trained'} ${counted(epochs, 'epoch')} (${counted(steps, 'step')}) in ${formatSeconds(seconds.train)}${kept}.`,
    ...facts.flatMap(([label, text]) => (text === undefined ? [] : `  ${label.padEnd(8)} ${text}`)),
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

function rowsLine({ rows }: Summary): string {
  const unlabelled = rows.unlabelled ? `, ${formatCount(rows.unlabelled)} without a label` : '';
  const uses = `${formatCount(rows.train)} for training, ${formatCount(rows.valid)} for validation${unlabelled}`;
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
