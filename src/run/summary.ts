// The shapes of `summary.json` and of the lines of `metrics.jsonl`.
import type { Role } from '../core/role.js';
import type { Evaluation, Stabilities } from '../metrics/evaluation/figures.js';
import type { Scores, ValidationChart } from '../metrics/scores.js';

export type { Scores, ValidationChart };

export const SUMMARY_VERSION = 1;

export interface LeakScores {
  normAuc: number;
  directionAuc: number;
}

/** What the follower of a run of trees has told the leader about its columns. */
export interface Disclosure {
  /** Each gave the leader two noisy sums for each bin. */
  queries: number;
  /** Those that were asked again after a resume. */
  repeatedQueries: number;
  sharesNames: boolean;
  /** `share` is how much of the information in a column's bins its disclosed cuts hold, from 0 to 1. */
  columns: { column: string; alias: string; bins: number; cuts: number; share: number }[];
}

export interface Summary {
  formatVersion: number;
  role: Role;
  /** `network`, `trees` or `scorecard`. A run without it trained a network. */
  method?: string;
  /** The same in both parties' summaries. Absent with a Fedlearner peer. */
  runId?: string;
  modelSha256?: string;
  /** Of `baseline.onnx`. */
  baselineSha256?: string;
  steps: number;
  epochs: number;
  /** The epoch whose weights `model.onnx` holds. */
  keptEpoch: number;
  rows: {
    own: number;
    shared: number;
    train: number;
    valid: number;
    /** @internal `test.rows` has those of them that count. */
    test?: number;
    unlabelled?: number;
  };
  /** `train` is `compute` plus `wait`. `network` is the part of `wait` that is put down to the link, not the peer. */
  seconds: { train: number; compute: number; wait: number; network: number; total: number };
  /** @internal Seconds of reading: before the run, and as a part of `compute`. */
  reading?: { atStart: number; inSteps: number };
  bytes: { sent: number; received: number };
  /** @internal This and the next two are for the report. */
  link: { protocol: string; encrypted: boolean; roundTripMs: number; reconnects: number; resumes: number };
  /** @internal The settings in force, by flag name. */
  settings: Record<string, string | number | boolean>;
  /** @internal This party's own feature columns. */
  columns: string[];
  positiveLabel?: string;
  valid?: Scores;
  /** The leader's score from its own columns alone. */
  baseline?: Scores;
  /** The exported model's figures, on the validation rows and on those of the test column. */
  validation?: Evaluation;
  test?: Evaluation;
  /** Of the test rows, or else the validation rows. */
  stability?: Stabilities;
  leak?: LeakScores;
  /** For the leader of trees: each column's share of the gain of all cuts, the largest first. */
  importance?: { party: Role; column: string; share: number }[];
  disclosure?: Disclosure;
  /** @internal */
  chart?: ValidationChart;
}

export type MetricLine =
  | { kind: 'step'; step: number; epoch: number; loss: number }
  | { kind: 'epoch'; step: number; epoch: number; loss: number; valid?: Scores; leak?: LeakScores };
