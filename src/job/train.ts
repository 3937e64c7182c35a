import type { Lobby } from '../cluster/lobby.js';
import type { ClusterSettings } from '../cluster/settings.js';
import { FedbridgeError, hasCode, toFedbridgeError } from '../core/errors.js';
import { otherRole } from '../core/role.js';
import { linkSettings } from '../transport/settings.js';
import { lockDirectory } from './directory-lock.js';
import { FedlearnerRun } from './fedlearner/fedlearner-run.js';
import { checkFedlearnerOptions, speaksFedlearnerOnly } from './fedlearner/options.js';
import { withBridge } from './linked.js';
import { checkOptions } from './option-rules.js';
import { invalidOption, loggerOf, observerOf, runDirectoryOf } from './options.js';
import type { TrainOptions } from './options.js';
import { StopRequest } from './stop-request.js';
import type { Summary } from './summary.js';
import { readInputs } from './training/inputs.js';
import type { Inputs } from './training/inputs.js';
import { TrainingRun } from './training/training-run.js';
import { clusterSettings } from './workers/cluster-settings.js';
import { asMaster } from './workers/roles.js';
import { trainAsWorker } from './workers/training-worker.js';

const DEFAULT_RESET_LIMIT = 100;
/** How long a party whose run is over stays for a peer that may want its word, or more epochs. */
const LAST_CALL_MS = 3000;

/** Trains this party's half with its peer, resuming the run in `out` if there is one. Resolves to `summary.json`. */
export async function train(options: TrainOptions): Promise<Summary> {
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
    throw invalidOption('--pipeline-depth above 1 does not work with --workers. Leave one of them out.');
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
      return survive(run, fedlearner, inputs, { stop, lobby }).finally(() => run.close());
    });
  } catch (caught) {
    throw toFedbridgeError(caught);
  } finally {
    stop.dispose();
  }
}

/** Connects, and after losing the peer waits for it and connects again, until the run is finished. */
async function survive(
  run: TrainingRun,
  fedlearner: FedlearnerRun,
  { options }: Inputs,
  { stop, lobby }: { stop: StopRequest; lobby?: Lobby },
): Promise<Summary> {
  const { resetLimit = DEFAULT_RESET_LIMIT, startTimeoutMs } = options;
  const [logger, peer] = [loggerOf(options), `the ${otherRole(options.role)}`];
  const link = { ...options, runKey: run.stored.store.key, acceptBlock: fedlearner.acceptBlock };
  for (let resets = 0; ; resets++) {
    const summary = run.holdsFinal ? await run.export() : undefined;
    const isOver = await run.isConfirmed();
    if (isOver)
      logger.info(`The run in ${run.stored.dir} is finished. A larger --epochs continues it, and --fresh starts over.`);
    link.startTimeoutMs = isOver ? Math.min(LAST_CALL_MS, startTimeoutMs ?? Infinity) : startTimeoutMs;
    try {
      return await withBridge(link, async (bridge) => {
        if (bridge.protocol === 'fedlearner') return fedlearner.runOn(bridge);
        Object.assign(link, { expectedRunKey: bridge.peerRunKey, protocol: 'fedbridge' });
        await run.continueOn(bridge, lobby);
        return run.export();
      });
    } catch (caught) {
      if (!hasCode(caught, 'PEER_LOST', 'START_TIMEOUT') || fedlearner.hasBegun) throw caught;
      if (summary && run.holdsFinal && (caught.code === 'START_TIMEOUT' || resets >= resetLimit)) {
        if (!isOver)
          logger.warn(`This party is finished, but ${peer} never said that it is too. If it is not, run both again.`);
        return summary;
      }
      stop.check();
      if (lobby?.failure) throw lobby.failure;
      if (caught.code === 'START_TIMEOUT') throw caught;
      if (resets >= resetLimit && !run.holdsFinal) {
        throw new FedbridgeError(
          'PEER_LOST',
          `${caught.message} The run has been reset ${resets} times, which is --reset-limit.`,
        );
      }
      logger.warn(
        `${caught.message} ${lobby ? 'Regrouping at the last checkpoint' : `Waiting for ${peer} to come back`}.`,
      );
    }
  }
}
