import type { ClusterSettings } from '../../cluster/settings.js';
import { invalidArgument, toFedbridgeError } from '../../core/errors.js';
import { linkSettings } from '../../link/transport/net/settings.js';
import { lockDirectory } from '../../run/control/directory-lock.js';
import { FedlearnerRun } from '../../fedlearner/fedlearner-run.js';
import { checkFedlearnerOptions, speaksFedlearnerOnly } from '../../fedlearner/options.js';
import { withBridge } from '../linked.js';
import { checkOptionNames } from '../option-names.js';
import { checkOptions } from '../option-rules.js';
import { observerOf, runDirectoryOf } from '../options.js';
import type { TrainOptions } from '../options.js';
import { StopRequest } from '../stop-request.js';
import type { Summary } from '../../run/summary.js';
import { readInputs } from './inputs.js';
import { survive } from './survive.js';
import { TrainingRun } from './training-run.js';
import { clusterSettings } from '../workers/cluster-settings.js';
import { asMaster } from '../workers/roles.js';
import { trainAsWorker } from '../workers/training-worker.js';

/** Trains this party's half with its peer, resuming the run in `out` if there is one. Resolves to `summary.json`. */
export async function train(options: TrainOptions): Promise<Summary> {
  checkOptionNames(options);
  checkTrainOptions(options);
  const lock = await lockDirectory(runDirectoryOf(options));
  try {
    return await trainInLockedDirectory(options);
  } finally {
    await lock.release();
  }
}

export function checkTrainOptions(options: TrainOptions): void {
  linkSettings(options);
  checkOptions(options);
  if (speaksFedlearnerOnly(options)) checkFedlearnerOptions(options);
  if (clusterSettings(options) && (options.pipelineDepth ?? 1) > 1) {
    throw invalidArgument('--pipeline-depth above 1 does not work with --workers. Leave one of them out.');
  }
}

/** A rank above 0, which has no run directory. */
export async function workForRankZero(given: TrainOptions): Promise<void> {
  const stop = new StopRequest(given);
  await trainAsWorker(given, clusterSettings(given) as ClusterSettings, stop).finally(() => stop.dispose());
}

/** For a caller that has checked the options and holds the directory's lock. */
export async function trainInLockedDirectory(given: TrainOptions): Promise<Summary> {
  const stop = new StopRequest(given);
  const options = { ...given, signal: stop.signal };
  try {
    observerOf(options)({ kind: 'phase', phase: 'reading' });
    const inputs = await readInputs(options);
    const dir = runDirectoryOf(options);
    const fedlearner = new FedlearnerRun(dir, inputs);
    if (speaksFedlearnerOnly(options)) {
      await fedlearner.prepare();
      return await withBridge({ ...options, protocol: 'fedlearner', acceptBlock: fedlearner.acceptBlock }, (bridge) =>
        fedlearner.runOn(bridge),
      );
    }
    return await asMaster(clusterSettings(options), async (lobby) => {
      const run = await TrainingRun.prepare(dir, inputs, stop);
      const link = { ...options, acceptBlock: fedlearner.acceptBlock };
      return survive(run, link, { stop, lobby, fallBack: (bridge) => fedlearner.runOn(bridge) }).finally(() =>
        run.close(),
      );
    });
  } catch (caught) {
    throw toFedbridgeError(caught);
  } finally {
    stop.dispose();
  }
}
