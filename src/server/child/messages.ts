// What a server and a job's process say to each other, over Node's IPC channel.
import type { ErrorCode } from '../../core/errors.js';
import type { Values } from '../../options/option.js';
import type { SharedBudget } from '../../run/hosting.js';

/** Tells the program that a server has started it, and will send its options. */
export const HOSTED_VARIABLE = 'FEDBRIDGE_HOSTED';

export interface Assignment {
  id: string;
  dir: string;
  options: Values;
  hasBudget: boolean;
}

export interface Failure {
  code: ErrorCode;
  message: string;
  publicReason: string;
}

export type BudgetCall = {
  [Name in keyof SharedBudget]: { name: Name; args: Parameters<SharedBudget[Name]> };
}[keyof SharedBudget];

export type ToJob =
  | { kind: 'assignment'; assignment: Assignment }
  /** It comes with a socket, on which the caller is waiting for an answer. */
  | { kind: 'connection' }
  /** The server has let go of the oldest such socket, so the job may answer. These were its first bytes, in base64. */
  | { kind: 'opening'; bytes: string }
  /** To the oldest call that has none. */
  | { kind: 'answer'; value?: unknown; failure?: Failure }
  | { kind: 'abort' };

export type FromJob =
  | { kind: 'call'; call: BudgetCall }
  /** The counts in its result, such as that of the shared ids. */
  | { kind: 'result'; counts: Record<string, number> }
  | { kind: 'failure'; failure: Failure };
