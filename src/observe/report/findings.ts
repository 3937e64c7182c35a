// What a run's figures mean. The report, the closing summary and the progress lines all say it in these words.
import { counted, formatCount, formatDuration, printable } from '../../core/text.js';
import type { Comparison, Stability } from '../../metrics/evaluation/figures.js';
import type { Measure } from '../../metrics/information-value.js';
import type { Scores, Summary } from '../../run/summary.js';

const SOME_LEAK_AUC = 0.6;
const HIGH_LEAK_AUC = 0.8;
/**
 * From this share of the time on, we advise pipelining even if computing takes longer, since it hides nearly all
 * latency.
 */
const SLOW_LINK_SHARE = 1 / 3;
const FAR_MS_PER_STEP = 5;
/** Reading for less than this is not worth any advice. */
const NOTICED_SECONDS = 2;
/** Up to one query for this many rows, the leader recovers few of them. docs/benchmarks.md has the figures. */
const ROWS_PER_SAFE_QUERY = 50;
const TREES_FINDING =
  'Every gradient was encrypted. The follower learnt which of its cuts were chosen, which hints at how its own columns predict the label.';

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

export function formatInterval(interval: [number, number] | undefined): string {
  return interval?.map(formatScore).join(' to ') ?? 'n/a';
}

export function formatShare(share: number): string {
  return `${Math.round(100 * share)}%`;
}

export function formatSeconds(seconds: number): string {
  if (seconds < 120) return formatDuration(seconds * 1000);
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** A boosting round is a step and an epoch at once, so for trees one word serves for both. */
export function isTrees({ method = 'network' }: Summary): boolean {
  return method !== 'network';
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
  const { reading: { atStart = 0, inSteps = 0 } = {}, seconds } = summary;
  if (Math.max(atStart, inSteps) >= NOTICED_SECONDS && atStart + inSteps > seconds.train - inSteps) {
    const advice = atStart > inSteps ? 'leave out unused columns with --exclude' : 'use one file, if it fits in memory';
    return `Reading the data, not the model, takes the most time (${formatSeconds(atStart + inSteps)}): ${advice}.`;
  }
  if (isTrees(summary)) return network.share >= SLOW_LINK_SHARE ? treeLinkAdvice(summary) : undefined;
  const isFar = (1000 * network.seconds) / summary.steps >= FAR_MS_PER_STEP;
  const isLinkSlow =
    network.share >= Math.max(compute.share, peer.share) || (isFar && network.share >= SLOW_LINK_SHARE);
  // Fedlearner's protocol has no pipeline and no codec, and its time for computing includes reading the blocks.
  if (summary.link.protocol === 'fedlearner') {
    if (isLinkSlow) return 'The link is the bottleneck: try a larger --batch-size on both parties.';
    const subject = compute.share >= peer.share ? 'Reading and computing here take' : 'The peer takes';
    return `${subject} the most time: more --workers on both sides would share it.`;
  }
  if (isLinkSlow) return `The link is the bottleneck: try ${linkFlags(summary)} on the leader.`;
  return compute.share >= peer.share
    ? 'Computing here takes the most time: with a large model and idle cores, try more --threads.'
    : "The peer's computing takes the most time: with a large model and idle cores, it could try more --threads.";
}

function treeLinkAdvice({ settings }: Summary): string {
  const advice = Number(settings.depth) > 1 ? ": each level less of the leader's --depth halves the bytes" : '';
  return `The link takes much of the time${advice}.`;
}

function linkFlags({ settings }: Summary): string {
  const depth = Number(settings['pipeline-depth'] ?? 1);
  const codec = settings.codec ?? 'none';
  const flags = [depth < 4 ? '--pipeline-depth 4' : 'a larger --pipeline-depth or --batch-size'];
  if (codec !== 'int8') flags.push(`--codec ${codec === 'none' ? 'bf16' : 'int8'}`);
  return flags.join(' and ');
}

/** The worse of the two leak scores. They are measured only for two classes. */
function worstLeakAuc({ leak }: Summary): number | undefined {
  const scores = [leak?.normAuc, leak?.directionAuc].filter((auc): auc is number => Number.isFinite(auc));
  return scores.length > 0 ? Math.max(...scores) : undefined;
}

export function isLeakHigh(summary: Summary): boolean {
  return (worstLeakAuc(summary) ?? 0) >= HIGH_LEAK_AUC;
}

/** What protects the labels, how much of them the gradients gave away, and what would protect them more. */
export function privacyFinding(summary: Summary): string {
  const { role, rows, settings } = summary;
  if (isTrees(summary)) return disclosureText(summary) ?? TREES_FINDING;
  if (role === 'follower')
    return "The leader received each shared row's activations, with no noise. They can leak this party's features.";
  if (rows.train === 0) return 'No gradients were sent, so the follower learnt nothing of the labels.';
  const inForce = ['label-epsilon', 'label-noise'].filter((flag) => settings[flag]);
  const protection = inForce.map((flag) => `--${flag} ${printable(String(settings[flag]))}`).join(' and ');
  const auc = worstLeakAuc(summary);
  const verdict = isLeakHigh(summary)
    ? `could work out ${inForce.length > 0 ? 'most of them' : 'the labels'}`
    : (auc ?? 0) >= SOME_LEAK_AUC
      ? 'could guess them better than by chance'
      : 'could tell little of them, by the two attacks measured,';
  const leak =
    auc === undefined
      ? 'The gradients that the follower received can give them away; the leak is measured only for two classes.'
      : `The follower ${verdict} from the gradients that it received (leak AUC ${auc.toFixed(2)}; 0.5 is a guess).`;
  const needsAdvice = auc === undefined ? inForce.length === 0 : auc >= SOME_LEAK_AUC;
  const advice = needsAdvice
    ? ` If the labels are secret, train with --method trees, which encrypts the gradients; or ${privacyAdvice(summary)}.`
    : '';
  return `The labels ${protection ? `are protected by ${protection}` : 'have no protection'}. ${leak}${advice}`;
}

function privacyAdvice({ settings }: Summary): string {
  const noise = `${settings['label-noise'] ? 'raise' : 'set'} --label-noise`;
  // Another epsilon would flip the labels afresh, and so spend more privacy. Amounts cannot be flipped at all.
  return settings['label-epsilon'] || settings.loss === 'mse' ? noise : `${noise}, or use --label-epsilon`;
}

export function partnerShare(importance: NonNullable<Summary['importance']>): number {
  return importance.reduce((sum, { party, share }) => sum + (party === 'follower' ? share : 0), 0);
}

/** What the follower's replies have told the leader, beside the bits of its cuts. */
export function disclosureText({ disclosure, rows, settings }: Summary): string | undefined {
  if (disclosure === undefined) return undefined;
  const { queries, repeatedQueries, sharesNames } = disclosure;
  const repeats = repeatedQueries > 0 ? ` (and ${formatCount(repeatedQueries)} again after resuming)` : '';
  const noise = settings['histogram-noise'] === 0 ? 'without noise' : 'with noise';
  const answered = `Answered ${formatCount(queries)} ${queries === 1 ? 'query' : 'queries'}${repeats} about ${counted(rows.train, 'row')}, ${noise}.`;
  const warning =
    queries > rows.train / ROWS_PER_SAFE_QUERY &&
    `With more than one for every ${ROWS_PER_SAFE_QUERY} rows, the leader can work out many rows' bins, even in columns with no cut; --max-queries sets a limit.`;
  const names = sharesNames ? "The leader has the columns' names." : 'The leader knows the columns only by alias.';
  return [answered, warning, names].filter(Boolean).join(' ');
}

export function partnerFinding({ metric, difference, interval }: Comparison): string {
  const change = `The follower's columns ${difference < 0 ? 'lower' : 'raise'} ${SCORE_LABELS[metric]} by ${formatScore(Math.abs(difference))}`;
  if (!interval) return `${change}, on too few rows for an interval.`;
  const range = interval.map((end) => (difference < 0 ? -end : end)).sort((a, b) => a - b) as [number, number];
  return `${change} (95% interval ${formatInterval(range)})${range[0] > 0 ? '' : ', which may be chance'}.`;
}

/** The limits are those that model-risk teams commonly use. */
export function stabilityVerdict({ psi, chance }: Stability): string {
  if (psi < 0.1) return 'stable';
  if (psi < chance) return 'too few rows';
  return psi < 0.25 ? 'moving' : 'shifted';
}

export function isShifted(stability: Stability): boolean {
  return stabilityVerdict(stability) === 'shifted';
}

export const MEASURE_LABELS = { iv: 'IV', 'mean-iv': 'Mean IV', r2: 'R²' } as const;

/** The usual limits: those of credit scoring for the information value, and Cohen's for a share of the variance. */
export function strengthOf(measure: Measure, worth: number): string {
  const limits = measure === 'r2' ? [0.01, 0.06, 0.14] : [0.02, 0.1, 0.3];
  return ['useless', 'weak', 'medium', 'strong'][limits.filter((limit) => worth >= limit).length];
}
