// The leader's half of a round: the joint model for the rows that the follower has, and the fallback for the others.
import type { FloatTensor, Tensors } from '../../../core/tensor.js';
import type { Features } from '../../../data/features/preprocess.js';
import type { Target } from '../../../data/features/target.js';
import type { WrittenId } from '../../../data/ids/row-ids.js';
import { mainCauses } from '../../scoring/reasons.js';
import { predictionsFor } from '../../scoring/predictions.js';
import type { ServedModel } from '../runs/served-model.js';
import type { LoadedRun } from '../runs/loaded-run.js';
import type { ServedPrediction } from './request.js';

/** The leader's rows for a round. `places` gives, for each row of `features`, its place among the round's ids. */
export interface OwnRows {
  features: Features;
  places: number[];
}

export interface Round extends OwnRows {
  ids: WrittenId[];
  /** For each row of `features`, 1 if `activations` has a row for it. */
  found: Uint8Array;
  activations: Tensors;
  reasonCount: number;
  followerNames?: readonly string[];
}

/** A prediction for each of the round's ids. */
export async function predictRows({ half, joint, fallback }: LoadedRun, round: Round): Promise<ServedPrediction[]> {
  const { ids, features, places, found, reasonCount } = round;
  const predictions = ids.map((id): ServedPrediction => ({ id, prediction: null, score: null }));

  async function scoreWith(scorer: ServedModel, rows: number[], activations?: Tensors): Promise<void> {
    if (rows.length === 0) return;
    const { model } = scorer;
    const inputs = { ...features.gather(Int32Array.from(rows)), ...activations };
    const logits = ((await model.infer(inputs))[model.outputs[0].name] as FloatTensor).data;
    if (!logits.every(Number.isFinite)) throw new Error("the model's output is NaN or infinite.");
    const scored: ServedPrediction[] = predictionsFor(
      half.target as Target,
      rows.map((row) => ids[places[row]]),
      logits,
    );
    scored.forEach((prediction, at) => (predictions[places[rows[at]]] = prediction));
    if (scorer === fallback) for (const prediction of scored) prediction.fallback = true;
    if (reasonCount === 0) return;
    const reasons = await scorer.reasons(round.followerNames);
    const causes = mainCauses(await reasons.contributions(inputs, logits), reasonCount);
    scored.forEach((prediction, at) => {
      const own = [...causes.subarray(at * reasonCount, (at + 1) * reasonCount)];
      prediction.reasons = own.flatMap((cause) => reasons.names[cause] ?? []);
    });
  }

  const rowsWhere = (isFound: number): number[] => [...places.keys()].filter((row) => found[row] === isFound);
  await scoreWith(joint, rowsWhere(1), round.activations);
  if (!fallback) return predictions;
  await scoreWith(fallback, rowsWhere(0));
  for (const prediction of predictions) prediction.fallback ??= false;
  return predictions;
}
