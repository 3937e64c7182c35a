import type { UnitCounts } from '../cluster/units.js';
import type { LeakScores, Scores } from './summary.js';

export type { UnitCounts };

export type Phase =
  'reading' | 'connecting' | 'matching' | 'training' | 'screening' | 'predicting' | 'serving' | 'exporting';

/** The link to the peer, as it is now. */
export interface LinkStatus {
  peer: string;
  protocol: 'fedbridge' | 'fedlearner';
  encrypted: boolean;
  state: string;
  roundTripMs: number;
  reconnects: number;
  resends: number;
  duplicates: number;
  bytesSent: number;
  bytesReceived: number;
}

export interface StepEvent {
  kind: 'step';
  step: number;
  epoch: number;
  /** How much of this epoch is done, from 0 to 1. */
  epochFraction: number;
  /** Absent when the run goes on until validation stops improving. */
  epochs?: number;
  /** Set for a boosting round, which is a step and an epoch at once. */
  isRound?: boolean;
  rows: number;
  computeMs: number;
  waitMs: number;
  /** Only the leader knows the loss and the scores. */
  loss?: number;
}

/** What a party of `serve` holds. `nextRunId` has been read, and waits for the peer to hold it too. */
export interface ServedRuns {
  runId: string;
  nextRunId?: string;
}

/** What a job tells those who watch it. */
export type JobEvent =
  | { kind: 'phase'; phase: Phase }
  | { kind: 'connected'; status: () => LinkStatus }
  | { kind: 'progress'; done: number; total: number }
  | { kind: 'units'; units: UnitCounts }
  | { kind: 'runs'; runs: ServedRuns }
  | StepEvent
  | { kind: 'epoch'; epoch: number; step: number; loss?: number; valid?: Scores; leak?: LeakScores }
  | { kind: 'checkpoint'; step: number }
  | { kind: 'resumed'; step: number };

export type JobObserver = (event: JobEvent) => void;
