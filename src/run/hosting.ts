// What a job server lends to a job that it runs.
import type { FedbridgeError } from '../core/errors.js';
import type { Bins } from '../data/features/binning/bins.js';

/** The follower's limits on what all jobs together disclose of one data set. Each call is on disk before it resolves. */
export interface SharedBudget {
  /**
   * Takes the bins of the numeric columns, and resolves to those to use. The first job fixes them, so that a later one
   * can make use of the cuts that are disclosed already.
   */
  fixBins(own: [column: string, bins: Bins][]): Promise<[column: string, bins: Bins][]>;
  /** `cut` describes the values that it sets apart. If it is refused, resolves to the cuts that the column is left with. */
  admitCut(column: string, cut: string): Promise<string[] | undefined>;
  /** Rejects unless these queries may be answered. `firstQuery` is their place in a run that can repeat them exactly. */
  admitQueries(queries: number, firstQuery?: number): Promise<void>;
}

export interface Hosting {
  /** The job holds this directory, and answers `status` there, whatever its kind. */
  dir: string;
  budget?: SharedBudget;
  onResult(result: unknown): void;
  onFailure(error: FedbridgeError): void;
}
