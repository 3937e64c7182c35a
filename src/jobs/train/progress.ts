import type { LeakScores, Scores, ValidationChart } from '../../run/summary.js';
import { EPOCH_START } from '../../methods/network/batch-order.js';
import type { Cursor } from '../../methods/network/batch-order.js';

/** Epochs without a better validation loss after which training stops. */
const PATIENCE = 10;
/** Ends a run whose validation loss creeps down for ever. */
const MAX_EPOCHS_UNASKED = 1000;

/** How an epoch's weights do. Only the leader knows more than the epoch. */
export interface Outcome {
  epoch: number;
  /** The validation loss that early stopping goes by. */
  criterion?: number;
  valid?: Scores;
  chart?: ValidationChart;
}

/** Where a run stands. A checkpoint is this, with the tensors of the model. */
export interface Progress {
  step: number;
  epochsDone: number;
  /** The `--epochs` in force. */
  epochs?: number;
  cursor: Cursor;
  /** This epoch's losses so far, each times its rows. */
  lossSum: number;
  best?: Outcome;
  last?: Outcome;
  /** Of the worst epoch. */
  leak?: LeakScores;
  metricsBytes: number;
  ms: { compute: number; wait: number; peerCompute: number; total: number };
  bytes: { sent: number; received: number };
  link: { roundTripMs: number; reconnects: number; resumes: number };
}

export function startingProgress(): Progress {
  return {
    step: 0,
    epochsDone: 0,
    cursor: EPOCH_START,
    lossSum: 0,
    metricsBytes: 0,
    ms: { compute: 0, wait: 0, peerCompute: 0, total: 0 },
    bytes: { sent: 0, received: 0 },
    link: { roundTripMs: 0, reconnects: 0, resumes: 0 },
  };
}

export function isFinished({ epochsDone, best }: Progress, epochs: number | undefined): boolean {
  if (epochs !== undefined) return epochsDone >= epochs;
  return epochsDone - (best?.epoch ?? 0) >= PATIENCE || epochsDone >= MAX_EPOCHS_UNASKED;
}

/** Whether a run may go on with another `--epochs`: only by being given more. */
export function allowsEpochs({ epochs: before, epochsDone }: Progress, epochs: number | undefined): boolean {
  return epochs === before || (epochs !== undefined && epochs > (before ?? epochsDone));
}

export function keptOutcome({ epochs, best, last }: Progress): Outcome | undefined {
  return epochs === undefined ? best : last;
}

export function worstLeak(one: LeakScores | undefined, other: LeakScores | undefined): LeakScores | undefined {
  if (!one || !other) return one ?? other;
  return {
    normAuc: Math.max(one.normAuc, other.normAuc),
    directionAuc: Math.max(one.directionAuc, other.directionAuc),
  };
}
