import type { Protocol } from '../../link/channel/link.js';
import { hasCode } from '../../core/errors.js';
import { FORMAT_VERSION } from '../../core/files.js';
import type { TrainableModel } from '../../onnx/trainable-model.js';
import { stoppingAtOnce } from '../linked.js';
import { flagOf, loggerOf, observerOf } from '../options.js';
import type { TrainOptions } from '../options.js';
import { unnest } from '../../run/store/bundle.js';
import { writeTrainedHalf } from '../../run/store/trained-half.js';
import type { Wiring } from '../../run/store/trained-half.js';
import type { Scores, Summary } from '../../run/summary.js';
import { baselineScores } from '../../methods/network/baseline.js';
import type { Learner } from '../../methods/network/learner.js';
import type { Checkpoint } from '../../methods/network/loop.js';
import type { PlanValue } from './plan.js';
import { keptOutcome } from './progress.js';
import type { Progress } from './progress.js';

const SHOWN_OPTIONS = [
  'optimizer',
  'lr',
  'preprocess',
  'weightDecay',
  'clipNorm',
  'positiveWeight',
  'labelNoise',
  'labelEpsilon',
  'threads',
] as const;

export interface FinishedRun {
  options: TrainOptions;
  protocol: Protocol;
  plan: Wiring & Pick<PlanValue, 'schedule' | 'rows'> & { runId?: string };
  progress: Progress;
  baseline?: Scores;
}

function settingsOf({ options, plan, progress }: FinishedRun): Summary['settings'] {
  const own = SHOWN_OPTIONS.map((name) => [name, options[name]] as const);
  const { shuffle, ...schedule } = { ...plan.schedule, epochs: progress.epochs, checkpointEvery: undefined };
  const entries = [...Object.entries({ ...schedule, noShuffle: !shuffle }), ...own].filter(
    ([, value]) => value !== undefined,
  );
  return Object.fromEntries(entries.map(([name, value]) => [flagOf(name).slice(2), value])) as Summary['settings'];
}

function summarize(run: FinishedRun): Summary {
  const { options, protocol, plan, progress, baseline } = run;
  const { compute, wait, peerCompute, total } = progress.ms;
  const kept = keptOutcome(progress);
  // Where the peer has not said how long it worked, the network is given a round trip for each step.
  const network =
    peerCompute > 0 ? Math.max(0, wait - peerCompute) : Math.min(wait, progress.step * progress.link.roundTripMs);
  const seconds = (ms: number): number => Number((ms / 1000).toFixed(6));
  return {
    formatVersion: FORMAT_VERSION,
    role: options.role,
    runId: plan.runId,
    steps: progress.step,
    epochs: progress.epochsDone,
    keptEpoch: kept?.epoch ?? progress.epochsDone,
    rows: plan.rows,
    seconds: {
      train: seconds(compute + wait),
      compute: seconds(compute),
      wait: seconds(wait),
      network: seconds(network),
      total: seconds(total),
    },
    bytes: progress.bytes,
    link: { protocol, encrypted: options.tls !== undefined, ...progress.link },
    settings: settingsOf(run),
    columns: plan.preprocess.schema.columns.map(({ name }) => name),
    positiveLabel: plan.target?.classes?.length === 2 ? plan.target.classes[1] : undefined,
    valid: kept?.valid,
    baseline,
    leak: progress.leak,
    chart: kept?.chart,
  };
}

export async function writeRun(runDir: string, model: TrainableModel, run: FinishedRun): Promise<Summary> {
  const [bytes, summary] = [model.toBytes(), summarize(run)];
  if (run.options.exportPath) await writeTrainedHalf(run.options.exportPath, bytes, run.plan, summary);
  return writeTrainedHalf(runDir, bytes, run.plan, summary);
}

/** Everything written follows from the final checkpoint, so this needs no peer and can be repeated. */
export async function exportRun(
  runDir: string,
  learner: Learner,
  final: Checkpoint,
  options: TrainOptions,
): Promise<Summary> {
  observerOf(options)({ kind: 'phase', phase: 'exporting' });
  await learner.restore(final.tensors);
  if (final.value.epochs === undefined && final.value.best) learner.model.setWeights(unnest(final.tensors, 'best'));
  const baseline = options.baseline ? await tryBaseline(learner, options) : undefined;
  return writeRun(runDir, learner.model, {
    options,
    protocol: 'fedbridge',
    plan: learner.plan.value,
    progress: final.value,
    baseline,
  });
}

async function tryBaseline(learner: Learner, options: TrainOptions): Promise<Scores | undefined> {
  const skip = (why: string): undefined => void loggerOf(options).warn(`There is no baseline. ${why}`);
  if (!learner.objective || learner.plan.value.rows.valid === 0) return skip('It needs validation rows.');
  try {
    return await baselineScores(learner, learner.objective, stoppingAtOnce(options).signal);
  } catch (caught) {
    if (hasCode(caught, 'INVALID_ARGUMENT', 'DIVERGED')) return skip(caught.message);
    throw caught;
  }
}
