// Where a run stands. A step is one exchange that changes the model, and an epoch is one pass over the training rows.
import type { Traffic } from '../../protocol/cut.js';
import type { Bundle } from '../store/bundle.js';
import type { LeakScores, Scores, ValidationChart } from '../summary.js';

/** How a run ends when it was not told how many epochs to take. */
export interface EarlyStopping {
  /** Epochs without a better validation loss after which training stops. */
  patience: number;
  /** Ends a run whose validation loss creeps down for ever. */
  maxEpochs: number;
}

/** How the model does after an epoch. The follower knows only the epoch. */
export interface EpochResult {
  epoch: number;
  /** The validation loss that early stopping goes by. */
  criterion?: number;
  valid?: Scores;
  chart?: ValidationChart;
}

export interface Progress {
  step: number;
  epochsDone: number;
  /** How many epochs the run was told to take. */
  epochs?: number;
  /** Whether the method has ended a run of no given length for a reason of its own. */
  hasEnded?: boolean;
  best?: EpochResult;
  last?: EpochResult;
  /** Of the worst epoch. */
  leak?: LeakScores;
  /** The length of `metrics.jsonl` at this step. */
  metricsBytes: number;
  ms: { compute: number; wait: number; peerCompute: number; total: number };
  /** The time spent on reading the data at the first start, and the part of `compute` that steps waited for blocks. */
  readingMs?: { atStart: number; inSteps: number };
  bytes: Traffic;
  link: { roundTripMs: number; reconnects: number; resumes: number };
}

/** All that a run needs to go on from a step. `State` and the tensors are the method's own. */
export type Checkpoint<State = object> = Bundle<Progress & State>;

export function startingProgress(): Progress {
  return {
    step: 0,
    epochsDone: 0,
    metricsBytes: 0,
    ms: { compute: 0, wait: 0, peerCompute: 0, total: 0 },
    bytes: { sent: 0, received: 0 },
    link: { roundTripMs: 0, reconnects: 0, resumes: 0 },
  };
}

export function isFinished(
  { epochs, epochsDone, best, hasEnded }: Progress,
  { patience, maxEpochs }: EarlyStopping,
): boolean {
  if (epochs !== undefined) return epochsDone >= epochs;
  return hasEnded === true || epochsDone - (best?.epoch ?? 0) >= patience || epochsDone >= maxEpochs;
}

/** The method's rule, with the patience that it chose for this run's rows, if it did. */
export function earlyStoppingOf(rule: EarlyStopping, plan?: { chosen?: { patience?: number } }): EarlyStopping {
  return { ...rule, patience: plan?.chosen?.patience ?? rule.patience };
}

/** A run of a given length keeps its last model, and one that stops early its best. */
export function keptEpoch({ epochs, best, last }: Progress): EpochResult | undefined {
  return epochs === undefined ? best : last;
}
