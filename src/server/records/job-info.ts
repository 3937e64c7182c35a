// A job as the library and `fedbridge jobs --json` give it.
import type { JobStatus } from '../../run/control/job-status.js';

export const END_STATES = ['done', 'failed', 'cancelled', 'rejected'] as const;
export const STATES = ['awaiting-approval', 'queued', 'running', ...END_STATES] as const;
export type JobState = (typeof STATES)[number];

export const hasEnded = (state: JobState): boolean => (END_STATES as readonly string[]).includes(state);

export interface JobInfo {
  /** The same on both parties' servers. */
  id: string;
  state: JobState;
  /** This party's own. The follower never sees the leader's flags. */
  command: string;
  /** This party's output. */
  dir: string;
  /** This party's data set. */
  dataset: string;
  /** Why it waits, or why it ended as it did. */
  reason?: string;
  /** Times are ISO 8601. */
  submittedAt: string;
  startedAt?: string;
  endedAt?: string;
}

/** @internal */
export interface JobDetails extends JobInfo {
  starts: number;
  output?: string;
  /** Of its process, or of its last one. */
  status?: JobStatus;
  /** The names of the files in `dir`. */
  files: string[];
}

/** @internal */
export interface LogPart {
  text: string;
  /** Where to read on from. */
  next: number;
  /** The job has ended, and its process is gone. */
  isComplete: boolean;
}

export interface Submission {
  /** A data set of the leader's `server.json`. */
  dataset: string;
  /** A data set of the follower's. */
  peerDataset: string;
  /** Such as `['train', '--method', 'trees']`. */
  command: string[];
}
