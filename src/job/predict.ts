import type { Writable } from 'node:stream';
import type { Exchange } from '../bridge/exchange.js';
import { toFedbridgeError } from '../core/errors.js';
import type { Target } from '../data/target.js';
import { nameBlock } from './align.js';
import { stoppingAtOnce, withBridge } from './linked.js';
import { invalidOption, observerOf } from './options.js';
import { checkOutput, writePredictions } from './scoring/prediction-output.js';
import type { PredictResult } from './scoring/prediction-output.js';
import { followBlocks, leadBlock } from './scoring/score-block.js';
import type { ScoredBlock } from './scoring/score-block.js';
import { Scorer } from './scoring/scorer.js';
import type { ScoringOptions } from './scoring/scorer.js';

export interface PredictOptions extends ScoringOptions {
  /** Where the leader writes its CSV: a file's path, or a stream. */
  out?: string | Writable;
}

/** Scores new rows jointly, with the halves of one training run. */
export async function predict(given: PredictOptions): Promise<PredictResult> {
  const { role, out, data } = given;
  if (role === 'leader' && out === undefined) throw invalidOption('The leader needs --out, for its predictions.');
  if (role === 'leader' && typeof out === 'string') await checkOutput(out, data ?? '');
  const scorer = await Scorer.open(stoppingAtOnce(given), 'predict').catch((caught: unknown) =>
    Promise.reject(toFedbridgeError(caught)),
  );
  try {
    return await withBridge(scorer.options, async (bridge) => {
      await scorer.meet(bridge, 'predict');
      observerOf(given)({ kind: 'phase', phase: 'predicting' });
      if (role === 'follower' || out === undefined) return { scored: await followBlocks(bridge, scorer) };
      const result = await writePredictions(out, scorer.half.target as Target, scoreInTurn(bridge, scorer));
      await nameBlock(bridge, undefined);
      return result;
    });
  } finally {
    await scorer.model.close();
  }
}

async function* scoreInTurn(exchange: Exchange, scorer: Scorer): AsyncIterable<ScoredBlock> {
  const { blockIds } = scorer.source;
  for (const [at, id] of blockIds.entries()) {
    yield await leadBlock(exchange, scorer, id);
    observerOf(scorer.options)({ kind: 'progress', done: at + 1, total: blockIds.length });
  }
}
