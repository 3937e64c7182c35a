// What a finished run leaves in its directory: its half of the model, and `summary.json`.
import type { Protocol } from '../../link/channel/link.js';
import { flagFor, flagValue, pick } from '../../options/option.js';
import type { OptionTable } from '../../options/option.js';
import type { JobOptions } from '../context.js';
import { writeTrainedHalf } from '../store/trained-half.js';
import type { InputBinding } from '../store/trained-half.js';
import { SUMMARY_VERSION } from '../summary.js';
import type { Summary } from '../summary.js';
import type { PlanValue } from './plan.js';
import { keptEpoch } from './progress.js';
import type { Progress } from './progress.js';
import { lengthOptionOf } from './schedule.js';

/** One party's half, as its method exports it. */
export interface TrainedModel extends Pick<InputBinding, 'preprocess' | 'cut' | 'reference'> {
  onnx: Uint8Array;
  /** The leader's model of its own columns alone. */
  baseline?: Uint8Array;
  /** More files for the run directory, by name. */
  files?: Record<string, string>;
  /** What the method adds to the summary. */
  summary?: Partial<Summary>;
}

export interface FinishedRun {
  table: OptionTable;
  options: JobOptions & { exportPath?: string; method?: string };
  protocol: Protocol;
  plan: Omit<PlanValue, 'runId' | 'fingerprint' | 'blocks'> & { runId?: string };
  progress: Progress;
  model: TrainedModel;
}

function settingsOf({ table, options, plan, progress }: FinishedRun): Summary['settings'] {
  const schedule = { ...plan.schedule, [lengthOptionOf(table)]: progress.epochs };
  const settings = {
    ...pick(table, schedule, ({ resume }) => resume !== 'free'),
    ...pick(table, options, ({ isReported, setBy }) => isReported || setBy === 'leader by default'),
  };
  return Object.fromEntries(
    Object.entries(settings).map(([name, value]) => [
      flagFor(name, table[name]).slice(2),
      flagValue(table[name], value),
    ]),
  ) as Summary['settings'];
}

function summarize(run: FinishedRun): Summary {
  const { options, protocol, plan, progress, model } = run;
  const { compute, wait, peerCompute, total } = progress.ms;
  const { readingMs } = progress;
  const kept = keptEpoch(progress);
  // Where the peer has not said how long it worked, the network is given a round trip for each step.
  const network =
    peerCompute > 0 ? Math.max(0, wait - peerCompute) : Math.min(wait, progress.step * progress.link.roundTripMs);
  const seconds = (ms: number): number => Number((ms / 1000).toFixed(6));
  return {
    formatVersion: SUMMARY_VERSION,
    role: options.role,
    method: options.method ?? 'network',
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
    reading: readingMs && { atStart: seconds(readingMs.atStart), inSteps: seconds(readingMs.inSteps) },
    bytes: progress.bytes,
    link: { protocol, encrypted: options.tls !== undefined, ...progress.link },
    settings: settingsOf(run),
    columns: model.preprocess.schema.columns.map(({ name }) => name),
    positiveLabel: plan.target?.classes?.length === 2 ? plan.target.classes[1] : undefined,
    valid: kept?.valid,
    ...model.summary,
    leak: progress.leak,
    chart: kept?.chart ?? model.summary?.chart,
  };
}

export async function writeFinishedRun(dir: string, run: FinishedRun): Promise<Summary> {
  const { options, plan, model } = run;
  const [binding, summary] = [
    { ...plan, preprocess: model.preprocess, cut: model.cut, reference: model.reference },
    summarize(run),
  ];
  if (options.exportPath) await writeTrainedHalf(options.exportPath, model, binding, summary);
  return writeTrainedHalf(dir, model, binding, summary);
}
