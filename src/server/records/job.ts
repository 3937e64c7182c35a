// A job as a server stores it. Each job has a twin with the same id on the peer's server.
import * as z from 'zod';
import { count } from '../../protocol/messages.js';
import { STATES } from './job-info.js';

export const JOB_VERSION = 1;

/** What a policy may allow: a command, or for `train` a method. */
export const KINDS = ['match', 'screen', 'network', 'trees', 'scorecard', 'predict'] as const;
export type Kind = (typeof KINDS)[number];
export type CommandName = 'match' | 'screen' | 'train' | 'predict';

/** It names a directory, and the peer chooses it. */
export const JOB_ID = z.string().regex(/^[0-9a-f]{12}$/);
export const DATASET_NAME = z.string().min(1).max(100);

/** All that the leader can ask of the follower. It holds no path and no flag. */
export const REQUEST = z.object({
  /** The follower's. */
  dataset: DATASET_NAME,
  kind: z.enum(KINDS),
  /** The job whose model this one scores with, or starts from. */
  from: JOB_ID.optional(),
  countOnly: z.boolean().optional(),
});
export type JobRequest = z.infer<typeof REQUEST>;

/** What `job.json` holds. Times are ISO 8601. */
export const STORED_JOB = z.object({
  id: JOB_ID,
  /** Jobs start in this order. */
  number: count,
  state: z.enum(STATES),
  reason: z.string().optional(),
  /** What the peer is told of it. */
  publicReason: z.string().optional(),
  /** This party's own. */
  dataset: z.string(),
  request: REQUEST,
  command: z.string(),
  /** The leader's flags from its command. The follower has here only what it has fixed for the job's lifetime. */
  options: z.record(z.string(), z.unknown()).default({}),
  submittedAt: z.string(),
  startedAt: z.string().optional(),
  endedAt: z.string().optional(),
  starts: count.default(0),
  /** Of the latest starts in a row. */
  crashes: count.default(0),
  /** What its process printed as its result. */
  output: z.string().optional(),
  isApproved: z.boolean().optional(),
  /** This party's process has exited 0 since its latest start. The job is done once the peer's has too. */
  hasFinished: z.boolean().optional(),
  /** The peer has a record of it. */
  hasTwin: z.boolean().optional(),
  /** It has ended, and the peer has said how its twin did. */
  isSettled: z.boolean().optional(),
});
export type JobRecord = z.infer<typeof STORED_JOB>;

export function commandOf(kind: Kind): CommandName {
  return kind === 'match' || kind === 'screen' || kind === 'predict' ? kind : 'train';
}

/** The command that the follower runs for a request. */
export function commandLineOf({ kind, from, countOnly }: JobRequest): string {
  const command = commandOf(kind);
  const method = command === 'train' && `--method ${kind}`;
  const earlier = from && `${command === 'train' ? '--init-from' : '--from'} ${from}`;
  return [command, method, earlier, countOnly && '--count-only'].filter(Boolean).join(' ');
}
