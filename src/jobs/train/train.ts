// The `train` job. In order: `setup.ts` reads the data and prepares the method; `training-run.ts` shakes hands, has
// `make-plan.ts` match the rows, and lets the method's Learner take the steps. This file connects, and reconnects.
import type { WorkerRegistry } from '../../cluster/worker-registry.js';
import { FedbridgeError, hasCode, invalidArgument } from '../../core/errors.js';
import { otherRole } from '../../core/role.js';
import { flagOf } from '../../core/text.js';
import { checkLaunchFlags, warnOfLaunchFlags, warnOfUnusedFlags } from '../../fedlearner/launch-flags.js';
import { blockAcceptor, checkFedlearnerOptions, speaksFedlearnerOnly } from '../../fedlearner/options.js';
import type { FedlearnerRun } from '../../fedlearner/run.js';
import type { Bridge, BridgeOptions } from '../../link/connect.js';
import type { Party, TrainingOptions } from '../../methods/method.js';
import type { Given } from '../../options/option.js';
import { runDirectoryOf } from '../../options/training.js';
import type { JobContext } from '../../run/context.js';
import type { Summary } from '../../run/summary.js';
import { lengthOptionOf } from '../../run/training/schedule.js';
import { asMaster, asWorker, clusterSettings } from '../common/cluster.js';
import type { Job } from '../common/run-job.js';
import { TRAIN_OPTIONS } from './options.js';
import { hasTooManyWorkers, refuseWorkers } from './refuse-workers.js';
import { prepareTraining, readParty } from './setup.js';
import type { Training } from './setup.js';
import { TrainingRun } from './training-run.js';
import { fedlearnerWork, trainAsWorker } from './worker.js';

/** How long a party whose run is over stays for a peer that may want to hear so, or to train for more epochs. */
const LAST_CALL_MS = 3000;

/** Its result is undefined on a rank above 0, which has no run directory. */
export const trainJob: Job<TrainingOptions & Given<typeof TRAIN_OPTIONS>, Summary | undefined> = {
  options: TRAIN_OPTIONS,

  check(options) {
    checkLaunchFlags(options);
    // `run` refuses these, since it can tell the peer. They need no directory.
    if (hasTooManyWorkers(options)) return undefined;
    if (options.weightColumn !== undefined && options.labelEpsilon !== undefined) {
      throw invalidArgument('Weights can give labels away, so --label-epsilon does not hold with --weight-column.');
    }
    if (speaksFedlearnerOnly(options)) checkFedlearnerOptions(options);
    clusterSettings(options);
    return { writes: runDirectoryOf(options) };
  },

  async run(given, context) {
    if (hasTooManyWorkers(given)) return refuseWorkers(given, context);
    const options = given.exportModel === false ? { ...given, exportPath: undefined } : given;
    warnOfLaunchFlags(options, context.logger);
    const party = await readParty(options, context);
    const cluster = clusterSettings(options);
    if (speaksFedlearnerOnly(options)) {
      if (cluster?.rank) return void (await asWorker(cluster, context.stop, fedlearnerWork(party, context, cluster)));
      const run = await prepareFedlearnerRun(party, context);
      return asMaster(cluster, (registry) => run.run(context, registry));
    }
    const training = await prepareTraining(party, context);
    if (cluster?.rank) return void (await trainAsWorker(training, cluster));
    return asMaster(cluster, async (registry) => {
      const run = await TrainingRun.open(training, registry);
      return trainToTheEnd(training, run, registry).finally(() => run.close());
    });
  },
};

async function prepareFedlearnerRun(party: Party, { observe }: JobContext): Promise<FedlearnerRun> {
  return (await import('../../fedlearner/run.js')).FedlearnerRun.prepare(party, observe);
}

/** Connects, and after losing the peer waits for it and connects again, until the run is finished. */
async function trainToTheEnd(training: Training, run: TrainingRun, registry?: WorkerRegistry): Promise<Summary> {
  const { options, context, logger } = training;
  const { resetLimit = TRAIN_OPTIONS.resetLimit.default, startTimeoutMs } = options;
  const link: Partial<BridgeOptions> = { runKey: run.key, acceptBlock: blockAcceptor(training) };
  let isFedlearner = false;
  /** Set while this party is finished, and connects only to tell the peer so. */
  let finished: { summary: Summary; isConfirmed: boolean } | undefined;

  async function nextLink(): Promise<Partial<BridgeOptions>> {
    finished = run.holdsFinal ? { summary: await run.export(), isConfirmed: await run.isConfirmed() } : undefined;
    // A job server always starts both parties, and this time the peer may be the one that has something left to do.
    if (!finished?.isConfirmed || options.hosting) return link;
    const length = flagOf(lengthOptionOf(training.table));
    logger.info(
      `The run in ${runDirectoryOf(options)} is finished. A larger ${length} continues it, and --fresh starts over.`,
    );
    return { ...link, startTimeoutMs: Math.min(LAST_CALL_MS, startTimeoutMs ?? Infinity) };
  }

  async function work(peer: Bridge): Promise<Summary> {
    isFedlearner = peer.protocol === 'fedlearner';
    if (isFedlearner) return (await prepareFedlearnerRun(training, context)).run(context, registry, peer);
    if (link.protocol === undefined) warnOfUnusedFlags(options, logger);
    // From here on, only the same party may take this peer's place.
    Object.assign(link, { expectedRunKey: peer.peerRunKey, protocol: 'fedbridge' });
    await run.continueOn(peer);
    return run.export();
  }

  function reconnectsAfter({ code, message }: FedbridgeError, resets: number): boolean {
    if (code !== 'PEER_LOST' || isFedlearner || registry?.failure) return false;
    if (resets < resetLimit) return true;
    // A party that has just finished goes round once more, to write its model.
    if (run.holdsFinal) return !finished;
    throw new FedbridgeError('PEER_LOST', `${message} The run has been reset ${resets} times, which is --reset-limit.`);
  }

  try {
    return await context.withPeer(work, { link: nextLink, reconnectsAfter });
  } catch (caught) {
    if (!hasCode(caught, 'PEER_LOST', 'START_TIMEOUT') || isFedlearner) throw caught;
    if (!finished || !run.holdsFinal) {
      context.stop.check();
      throw registry?.failure ?? caught;
    }
    const peer = `the ${otherRole(options.role)}`;
    if (!finished.isConfirmed)
      logger.warn(`This party is finished, but ${peer} never said that it is too. If it is not, run both again.`);
    return finished.summary;
  }
}
