import type { WrittenId } from '../../../data/ids/row-ids.js';
import type { Prediction } from '../../scoring/predictions.js';

/** A request to score, with either the ids of rows that the leader holds or the rows themselves. */
export type Request = { ids: WrittenId[]; rows?: undefined } | { ids?: undefined; rows: unknown[] };

export interface Scored {
  runId: string;
  predictions: Prediction[];
  /** Of the request's rows. */
  unknownFields?: string[];
}

export type Refusal = 'away' | 'busy' | 'over-limit' | 'follower-failed' | 'model-failed';

/** `fault` says what is wrong with the request. */
export type Outcome = Scored | { fault: string } | Refusal;

export function sizeOf(request: Request): number {
  return (request.ids ?? request.rows).length;
}
