import type { Target } from '../../data/features/target.js';
import type { WrittenId } from '../../data/ids/row-ids.js';
import { interpret } from '../../metrics/scores.js';

export interface Prediction {
  id: WrittenId;
  /** Null for an id that the follower lacks. */
  prediction: string | number | null;
  score: number | null;
}

/**
 * More digits than the model's float32 holds would only be noise. A regression's output counts in units of `scale`, so
 * an amount far from 0, such as a time, needs more digits to keep them.
 */
function rounded(value: number, scale = Infinity): number {
  const extraDigits = Math.max(0, Math.floor(Math.log10(Math.abs(value) / scale)));
  return Number(value.toPrecision(Math.min(17, 8 + extraDigits)));
}

/** A prediction for each id, from its row of the logits. */
export function predictionsFor(target: Target, ids: readonly WrittenId[], logits: Float32Array): Prediction[] {
  const { predicted, scores } = interpret(target, logits);
  return ids.map((id, row) => ({
    id,
    prediction: target.classes?.[predicted[row]] ?? rounded(predicted[row], target.scale),
    score: target.classes ? rounded(scores[row]) : null,
  }));
}
