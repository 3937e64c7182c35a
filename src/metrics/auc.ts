/** The chance that a positive row outscores a negative one, ties counting half. Undefined without both kinds. */
export function areaUnderRoc(scores: ArrayLike<number>, isPositive: ArrayLike<number>): number | undefined {
  const all = new Float64Array(scores.length);
  let positiveCount = 0;
  let negativesFrom = scores.length;
  for (let i = 0; i < scores.length; i++) all[isPositive[i] ? positiveCount++ : --negativesFrom] = scores[i];
  const positives = all.subarray(0, positiveCount).sort();
  const negatives = all.subarray(positiveCount).sort();
  if (positives.length === 0 || negatives.length === 0) return undefined;

  let wins = 0;
  let below = 0;
  let notAbove = 0;
  for (const score of positives) {
    while (below < negatives.length && negatives[below] < score) below++;
    while (notAbove < negatives.length && negatives[notAbove] <= score) notAbove++;
    wins += (below + notAbove) / 2;
  }
  return wins / positives.length / negatives.length;
}
