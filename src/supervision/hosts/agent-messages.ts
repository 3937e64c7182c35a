// What the launcher and the agent on a host say to each other, a line of JSON at a time, over the agent's standard input
// and output. The job's arguments and its tokens travel here, so no shell reads them and `ps` shows no token.

/** Each end sends this many pulses in the time after which the other end gives it up. */
export const PULSES_PER_TIMEOUT = 6;

export interface WorkerOrder {
  cwd: string;
  /** The script to run, and then its arguments. */
  args: string[];
  env: NodeJS.ProcessEnv;
  /** Where rank 0 keeps the job's files. */
  jobDirectory: string;
  /** Whether the arguments have `--fresh`, which must hold only until the run has begun. */
  isFresh: boolean;
  /** How long ago `launch` began. It is a length of time, since the hosts' clocks may differ. */
  ageMs: number;
  /** Silence after which either end takes the other for dead. */
  timeoutMs: number;
}

export type ToAgent =
  ({ kind: 'start' } & WorkerOrder) | { kind: 'signal'; signal: NodeJS.Signals } | { kind: 'pulse' };

export interface WorkerExit {
  code: number;
  description: string;
  /** The host is to blame and not the job: the worker crashed, or could not start, or its host stopped it. */
  isHostFault: boolean;
}

export type FromAgent = { kind: 'pulse' } | { kind: 'output'; line: string } | ({ kind: 'exit' } & WorkerExit);
