// A round: the leader asks for ids, and the follower says which it has and sends their activations.
//
// Between two parties that have the feature, many rounds are in flight and end in any order (streamed-rounds.ts). With
// the first release they take turns (rounds-in-turn.ts). stay-linked.ts connects, and finds out which it is to be.
import type { Tensors } from '../../../core/tensor.js';
import type { LoadedRun } from '../runs/loaded-run.js';

export const MAX_IDS_PER_ROUND = 4096;

/** `found` has a 1 for each id that the follower has, and `activations` a row for each of those. */
export type Answer = { found: Uint8Array; activations: Tensors } | 'over-limit' | 'failed';

export const NOTHING_FOUND: Answer = { found: new Uint8Array(), activations: {} };

/** The follower's side of a round. It rejects only if the job must end. */
export type Answerer = (run: LoadedRun, keys: string[]) => Promise<Answer>;

/** The follower as the leader sees it, for the life of one link. */
export interface Follower {
  readonly maxRounds: number;
  /** How long the follower may wait for its own service in a round. */
  readonly lookupTimeoutMs: number;
  /** Resolves when the follower wants to stop. It goes on answering until `release` is called. */
  readonly leaving: Promise<void>;
  /** Rejects when the link ends, as all unanswered calls then do. */
  readonly ended: Promise<never>;
  ask(run: LoadedRun, keys: string[]): Promise<Answer>;
  /** Those of its columns in the run, if it shares them. */
  namesIn(run: LoadedRun): readonly string[] | undefined;
  /** A round without ids, which shows that the follower is well. */
  probe(): Promise<unknown>;
  release(): void;
}

export function countFound(found: Uint8Array): number {
  return found.reduce((sum, isFound) => sum + isFound, 0);
}
