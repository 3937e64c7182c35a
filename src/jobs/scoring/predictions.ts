import type { WrittenId } from '../../data/ids/row-ids.js';

export interface Prediction {
  id: WrittenId;
  /** Null for an id that the follower lacks. */
  prediction: string | number | null;
  score: number | null;
}
