import { messageOf } from '../../core/errors.js';
import { allRows } from '../../data/table/source.js';
import type { JobContext } from '../../run/context.js';
import type { ServeConfig } from './options.js';
import { RateLimiter } from './rate-limiter.js';
import { NOTHING_FOUND } from './rounds/round.js';
import type { Answer, Answerer } from './rounds/round.js';
import { answerInTurn } from './rounds/rounds-in-turn.js';
import { stayLinked } from './rounds/stay-linked.js';
import { answerOnStream } from './rounds/streamed-rounds.js';
import type { FeatureSource } from './rows/feature-source.js';
import type { HeldRuns } from './runs/held-runs.js';
import type { LoadedRun } from './runs/loaded-run.js';

export async function follow(runs: HeldRuns, options: ServeConfig, context: JobContext): Promise<never> {
  const { logger, stop } = context;
  const limiter = await RateLimiter.open(options.maxIdsPerMinute, options.auditLog);
  const answer: Answerer = async (run, keys) => {
    if (keys.length === 0) return NOTHING_FOUND;
    if (!(await limiter.permit(keys))) return 'over-limit';
    return activationsFor(run, keys).catch((caught: unknown) => {
      // The cause may quote the service or a row, so it stays in this party's log.
      logger.warn(`Could not answer a round: ${messageOf(caught)}`);
      return 'failed';
    });
  };
  // The work ends by itself after a stop, once the leader has had its answers.
  let working: Promise<unknown> = Promise.resolve();
  return stayLinked(runs, options, context, {
    work(bridge, isStreamed) {
      const work = (isStreamed ? answerOnStream : answerInTurn)(bridge, runs, answer, stop);
      working = work.catch(() => {});
      return work;
    },
    drain: () => working,
  }).finally(() => limiter.close());
}

async function activationsFor({ source, joint: { model } }: LoadedRun, keys: string[]): Promise<Answer> {
  const { found, features } = await (source as FeatureSource).lookup(keys);
  return { found, activations: features.rowCount > 0 ? await model.infer(features.gather(allRows(features))) : {} };
}
