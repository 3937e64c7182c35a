import type { WrittenId } from '../../../data/ids/row-ids.js';
import type { Prediction } from '../../scoring/predictions.js';

/** A request to score, with either the ids of rows that the leader holds or the rows themselves. */
export type Request = ({ ids: WrittenId[]; rows?: undefined } | { ids?: undefined; rows: unknown[] }) & {
  reasons?: number;
};

export interface ServedPrediction extends Prediction {
  /** With `--fallback`: whether the leader's columns alone gave the score. */
  fallback?: boolean;
  reasons?: string[];
}

export interface Scored {
  runId: string;
  predictions: ServedPrediction[];
  /** Of the request's rows. */
  unknownFields?: string[];
}

export type Refusal = 'away' | 'busy' | 'over-limit' | 'follower-failed' | 'model-failed';

/** `fault` says what is wrong with the request. */
export type Outcome = Scored | { fault: string } | Refusal;

/** Only requests of one kind share a round. Reasons are costly, so those that want none do not wait for them. */
export function areAlike(one: Request, other: Request): boolean {
  return !one.rows === !other.rows && one.reasons === other.reasons;
}

export function sizeOf(request: Request): number {
  return (request.ids ?? request.rows).length;
}
