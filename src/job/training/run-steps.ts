import type { Exchange } from '../../bridge/exchange.js';
import type { Team } from '../../cluster/team.js';
import type { Cut } from '../cut.js';
import type { JobObserver } from '../events.js';
import { unnest } from '../store/bundle.js';
import type { Learner } from './learner.js';
import { TrainingLoop } from './loop.js';
import type { Checkpoint, Recorder } from './loop.js';
import { followerSide, leaderSide } from './side.js';
import type { Rider } from './steps.js';
import { Stopwatch } from './stopwatch.js';

export interface Surroundings {
  exchange: Exchange;
  cut: Cut;
  team: Team;
  recorder: Recorder;
  observe: JobObserver;
  rider?: Rider;
}

/** Trains from a checkpoint to the end of the run. */
export async function runSteps(learner: Learner, from: Checkpoint, around: Surroundings): Promise<void> {
  await learner.restore(from.tensors);
  const { model, dataset, objective, plan } = learner;
  const context = { ...around, model, stopwatch: new Stopwatch() };
  const saved = unnest(from.tensors, 'side');
  const side = objective
    ? leaderSide({ ...context, objective }, saved)
    : followerSide(context, saved, plan.value.schedule.pipelineDepth);
  around.observe({ kind: 'phase', phase: 'training' });
  const parts = { ...around, context, side, dataset, plan: plan.value };
  await new TrainingLoop(parts, from.value, unnest(from.tensors, 'best')).run();
}
