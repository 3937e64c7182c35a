import type { Assignment } from '../../cluster/notices.js';
import { Ring } from '../../cluster/ring.js';
import type { ClusterSettings } from '../../cluster/settings.js';
import type { Work } from '../../cluster/worker.js';
import { invalidArgument } from '../../core/errors.js';
import type { Learner, Party } from '../../methods/method.js';
import type { JobContext } from '../../run/context.js';
import { changesSince } from '../../run/training/plan.js';
import { Recorder } from '../../run/training/recorder.js';
import { asWorker } from '../common/cluster.js';
import type { Training } from './setup.js';
import { receiveRunState } from './team.js';
import type { RunState } from './team.js';

/** A rank above 0 in training. It needs its data and its model, and learns all else from rank 0. */
export async function trainAsWorker(training: Training, cluster: ClusterSettings): Promise<void> {
  const { context, table, trainer } = training;
  let loaded: { runId: string; learner: Learner } | undefined;

  async function learnerFor({ plan, secret }: RunState): Promise<Learner> {
    const { runId, schedule } = plan.value;
    if (loaded?.runId === runId) return loaded.learner;
    const changes = changesSince(table, plan.value, {
      schedule,
      fingerprint: await training.fingerprint(schedule, secret),
    });
    if (changes)
      throw invalidArgument(`Rank ${cluster.rank} differs from rank 0 in ${changes.named}. Give all workers the same.`);
    await loaded?.learner.close();
    loaded = { runId, learner: await trainer.load(plan, secret) };
    return loaded.learner;
  }

  async function work(assignment: Assignment, signal: AbortSignal): Promise<void> {
    if (assignment.protocol) return fedlearnerWork(training, context, cluster)(assignment, signal);
    const team = await Ring.form(cluster, assignment, signal);
    try {
      const state = await receiveRunState(team);
      const learner = await learnerFor(state);
      // Every worker holds the same state, so rank 0 writes the checkpoints for all.
      const session = { team, recorder: new Recorder(state.from.value, context.observe), onSafePoint: () => undefined };
      await context.withPeer(
        (exchange) => {
          context.observe({ kind: 'phase', phase: 'training' });
          return context.stop.whileStepping(() => learner.train({ ...session, exchange }, state.from));
        },
        { link: () => ({ protocol: 'fedbridge', signal, runKey: assignment.key, expectedRunKey: assignment.key }) },
      );
      await team.close();
    } finally {
      await team.abandon();
    }
  }

  await asWorker(cluster, context.stop, work).finally(() => loaded?.learner.close());
}

export function fedlearnerWork(party: Party, context: JobContext, cluster: ClusterSettings): Work {
  return async (assignment, signal) => {
    if (!assignment.protocol)
      throw invalidArgument(`Rank ${cluster.rank} differs from rank 0 in --protocol or --mode.`);
    await (await import('../../fedlearner/worker.js')).workAsLaterRank(party, context, cluster, assignment, signal);
  };
}
