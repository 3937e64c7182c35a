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

/** The same, where a row counts as often as its weight says. */
export function weightedAreaUnderRoc(
  scores: ArrayLike<number>,
  isPositive: ArrayLike<number>,
  weights: ArrayLike<number>,
): number | undefined {
  const order = new Int32Array(scores.length).map((_, row) => row).sort((a, b) => scores[a] - scores[b]);
  let [wins, positives, negatives] = [0, 0, 0];
  for (let i = 0; i < order.length;) {
    const tied = [0, 0];
    const score = scores[order[i]];
    do tied[isPositive[order[i]] ? 1 : 0] += weights[order[i]];
    while (++i < order.length && scores[order[i]] === score);
    wins += tied[1] * (negatives + tied[0] / 2);
    negatives += tied[0];
    positives += tied[1];
  }
  return positives > 0 && negatives > 0 ? wins / positives / negatives : undefined;
}
