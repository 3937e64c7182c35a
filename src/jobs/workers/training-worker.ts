import type { Assignment } from '../../cluster/notices.js';
import { Ring } from '../../cluster/ring.js';
import type { ClusterSettings } from '../../cluster/settings.js';
import { FedbridgeError } from '../../core/errors.js';
import { Cut } from '../../protocol/cut.js';
import { withBridge } from '../linked.js';
import { observerOf } from '../options.js';
import type { TrainOptions } from '../options.js';
import type { StopRequest } from '../stop-request.js';
import { readInputs } from '../train/inputs.js';
import { Learner } from '../../methods/network/learner.js';
import type { Recorder } from '../../methods/network/loop.js';
import { changesSince, fingerprintOf } from '../train/plan.js';
import { runSteps } from '../train/run-steps.js';
import { beBriefed } from './briefing.js';
import type { Briefing } from './briefing.js';
import { asWorker, quietened } from './roles.js';

/** Every worker holds the same state, so rank 0 records it for all. */
const NO_RECORDER: Recorder = { add: () => undefined, atRest: () => undefined };

/** A rank above 0 in training. It needs its data and its model, and learns all else from rank 0. */
export async function trainAsWorker(options: TrainOptions, cluster: ClusterSettings, stop: StopRequest): Promise<void> {
  const inputs = await readInputs(quietened(options));
  let learner: Learner | undefined;

  async function learnerFor({ plan, secret }: Briefing): Promise<Learner> {
    if (learner?.plan.value.runId === plan.value.runId) return learner;
    const changes = changesSince(
      plan.value,
      plan.value.schedule,
      await fingerprintOf(inputs, plan.value.schedule, secret),
    );
    if (changes) {
      throw new FedbridgeError(
        'INVALID_ARGUMENT',
        `Rank ${cluster.rank} differs from rank 0 in ${changes.named}. Give all workers the same.`,
      );
    }
    await learner?.model.close();
    return (learner = await Learner.create(inputs, plan, secret));
  }

  async function work(assignment: Assignment, dismissal: AbortSignal): Promise<void> {
    const signal = AbortSignal.any([stop.signal, dismissal]);
    const ring = await Ring.form(cluster, assignment, signal);
    try {
      const briefing = await beBriefed(ring);
      const ready = await learnerFor(briefing);
      const link = {
        ...inputs.options,
        protocol: 'fedbridge',
        signal,
        runKey: assignment.key,
        expectedRunKey: assignment.key,
      } as const;
      await withBridge(link, (bridge) => {
        const cut = new Cut(bridge, ready.plan.value.cut, ready.plan.value.schedule.codec);
        const around = { exchange: bridge, cut, team: ring, recorder: NO_RECORDER, observe: observerOf(options) };
        return stop.whileStepping(() => runSteps(ready, briefing.from, around));
      });
      await ring.close();
    } finally {
      await ring.abandon();
    }
  }

  try {
    await asWorker(cluster, stop, work);
  } finally {
    await learner?.model.close();
  }
}
