import type { Exchange } from '../../link/bridge/exchange.js';
import type { Team } from '../../cluster/team.js';
import type { Cut } from '../../protocol/cut.js';
import type { JobObserver } from '../../run/events.js';
import { unnest } from '../../run/store/bundle.js';
import type { Learner } from '../../methods/network/learner.js';
import { TrainingLoop } from '../../methods/network/loop.js';
import type { Checkpoint, Recorder } from '../../methods/network/loop.js';
import { followerSide, leaderSide } from '../../methods/network/side.js';
import type { Rider } from '../../methods/network/steps.js';
import { Stopwatch } from '../../methods/network/stopwatch.js';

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
