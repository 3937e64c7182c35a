// What a run's figures mean. The report, the closing summary and the progress lines all say it in these words.
import { formatCount, formatDuration } from '../../core/text.js';
import type { LeakScores, Scores, Summary } from '../../run/summary.js';

const HIGH_LEAK_AUC = 0.8;
/**
 * From this share of the time on, we advise pipelining even if computing takes longer, since it hides nearly all
 * latency.
 */
const SLOW_LINK_SHARE = 1 / 3;
const FAR_MS_PER_STEP = 5;

export type ScoreName = keyof Scores;

export const SCORE_LABELS = { auc: 'AUC', accuracy: 'accuracy', rmse: 'RMSE', loss: 'loss' } as const;

/** The scores that are present, the one by which the task is usually judged first. */
export function scoreNames(scores: Scores): ScoreName[] {
  return (Object.keys(SCORE_LABELS) as ScoreName[]).filter((name) => Number.isFinite(scores[name]));
}

export function isHigherBetter(name: ScoreName): boolean {
  return name === 'auc' || name === 'accuracy';
}

export function formatScore(score: number | undefined): string {
  if (score === undefined || !Number.isFinite(score)) return 'n/a';
  const size = Math.abs(score);
  if (size >= 1e9 || (size > 0 && size < 1e-4)) return score.toExponential(2);
  if (size >= 1000) return formatCount(Math.round(score));
  return size > 0 && size < 0.1 ? score.toPrecision(3) : score.toFixed(size < 10 ? 3 : 1);
}

export function formatShare(share: number): string {
  return `${Math.round(100 * share)}%`;
}

export function formatSeconds(seconds: number): string {
  if (seconds < 120) return formatDuration(seconds * 1000);
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function counted(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export interface TimePart {
  seconds: number;
  share: number;
}

export function timeSplit({ seconds }: Summary): Record<'compute' | 'peer' | 'network', TimePart> {
  const total = seconds.compute + seconds.wait;
  const part = (partSeconds: number): TimePart => ({
    seconds: partSeconds,
    share: total > 0 ? partSeconds / total : 0,
  });
  const network = Math.min(seconds.network, seconds.wait);
  return { compute: part(seconds.compute), peer: part(seconds.wait - network), network: part(network) };
}

/** What to try for a faster run, or nothing if no step ran. */
export function speedAdvice(summary: Summary): string | undefined {
  const { compute, peer, network } = timeSplit(summary);
  if (compute.seconds + peer.seconds + network.seconds === 0) return undefined;
  const isFar = (1000 * network.seconds) / summary.steps >= FAR_MS_PER_STEP;
  if (network.share >= Math.max(compute.share, peer.share) || (isFar && network.share >= SLOW_LINK_SHARE))
    return `The link is the bottleneck: try ${linkFlags(summary)} on the leader.`;
  return compute.share >= peer.share
    ? 'Computing here takes the most time: with a large model and idle cores, try more --threads.'
    : "The peer's computing takes the most time: with a large model and idle cores, it could try more --threads.";
}

function linkFlags({ settings }: Summary): string {
  const depth = Number(settings['pipeline-depth'] ?? 1);
  const codec = settings.codec ?? 'none';
  const flags = [depth < 4 ? '--pipeline-depth 4' : 'a larger --pipeline-depth or --batch-size'];
  if (codec !== 'int8') flags.push(`--codec ${codec === 'none' ? 'bf16' : 'int8'}`);
  return flags.join(' and ');
}

/** A plain warning when the gradients give the labels away. */
export function leakWarning(leak: LeakScores | undefined): string | undefined {
  const worstAuc = Math.max(...[leak?.normAuc ?? 0, leak?.directionAuc ?? 0].filter(Number.isFinite));
  if (worstAuc < HIGH_LEAK_AUC) return undefined;
  return (
    `The follower could work out the labels from the gradients that it received (leak AUC ${worstAuc.toFixed(2)}; ` +
    '0.5 is a guess). If the labels are secret, set or raise --label-noise, or use --label-epsilon.'
  );
}
