// Training a split network with Fedlearner's workers. Its protocol has no handshake, no matching and no joint checkpoints,
// so this is a run of its own kind, which shares only the network's step with ours. This file is rank 0: it prepares the
// run, holds the `Master`, does the part of one worker (`worker.ts`), and writes the model. `blocks/` has the order of
// the data, and `workers/` what passes between rank 0 and the other ranks.
import { join } from 'node:path';
import type { WorkerRegistry } from '../cluster/worker-registry.js';
import { FedbridgeError, invalidArgument, toFedbridgeError } from '../core/errors.js';
import { otherRole } from '../core/role.js';
import { quoted } from '../core/text.js';
import { idsOf } from '../data/table/source.js';
import type { Bridge } from '../link/connect.js';
import { announceTask, warnOfPerfectScore } from '../methods/labels.js';
import type { Party } from '../methods/method.js';
import { checkTarget, readNetworkInputs } from '../methods/network/inputs.js';
import type { NetworkInputs } from '../methods/network/inputs.js';
import { digestLabels } from '../methods/network/privacy/labels-digest.js';
import { needsSecret } from '../methods/network/steps/objective.js';
import type { TrainableModel } from '../onnx/trainable-model.js';
import { runDirectoryOf } from '../options/training.js';
import { mostWorkers } from '../options/workers.js';
import type { JobContext } from '../run/context.js';
import type { JobObserver } from '../run/events.js';
import { RUN_FILES } from '../run/store/files.js';
import { MetricsLog } from '../run/store/metrics-log.js';
import { loadSecret } from '../run/store/secret.js';
import type { InputBinding } from '../run/store/trained-half.js';
import type { Summary } from '../run/summary.js';
import { startingProgress } from '../run/training/progress.js';
import { writeFinishedRun } from '../run/training/summarize.js';
import { fitBinding } from './binding.js';
import { BlockDealer, digestBlocks } from './blocks/dealer.js';
import { FedlearnerCheckpoints } from './checkpoints.js';
import type { Position } from './checkpoints.js';
import { lastTensors } from './ending.js';
import { Master } from './master.js';
import { checkFedlearnerOptions, withFedlearnerDefaults } from './options.js';
import { OPTIONS, loadHalf, scheduleOf, sharedSettings, withFedlearnerPeer, work } from './worker.js';
import { serveRanks } from './workers/serve-ranks.js';

export class FedlearnerRun {
  private sinceMs = performance.now();
  private readonly progress = startingProgress();
  private readonly position: Position;

  private constructor(
    private readonly dir: string,
    private readonly inputs: NetworkInputs,
    private readonly checkpoints: FedlearnerCheckpoints,
    private readonly binding: InputBinding,
    private readonly labelsDigest: string | undefined,
    private readonly observe: JobObserver,
  ) {
    this.position = { blocksDigest: digestBlocks(inputs), turn: 0, rowCount: 0 };
  }

  /** Checks all that can be checked without the peer. */
  static async prepare(party: Party, observe: JobObserver): Promise<FedlearnerRun> {
    const { source, logger } = party;
    const [dir, options] = [runDirectoryOf(party.options), withFedlearnerDefaults(party.options)];
    checkFedlearnerOptions(options);
    const given = await readNetworkInputs(party);
    const inputs = { ...given, options };
    if (mostWorkers(options) > 1 && source.layout === 'file') {
      throw invalidArgument(
        "In Fedlearner's protocol, workers share the data by blocks. Give --data-path a directory.",
      );
    }
    if (options.sendAtEnd && given.modelFile) lastTensors(options.sendAtEnd, given.modelFile.model);
    if (options.verifyExampleIds) idsOf(source.first);
    else {
      logger.warn(
        "The ids go unverified: nothing checks that the peer's rows are the same. --verify-example-ids does, if the peer uses it too.",
      );
    }
    // Data that cannot be used must be refused before --fresh deletes anything.
    const labelsDigest = options.labelEpsilon === undefined ? undefined : await digestLabels(source);
    const fitted = options.fresh ? await fitBinding(inputs) : undefined;
    const checkpoints = new FedlearnerCheckpoints(dir, given);
    await checkpoints.open();
    const saved = checkpoints.latest?.value;
    if (saved) options.preprocess = saved.settled.preprocess;
    if (saved?.wiring.target) checkTarget(inputs, saved.wiring.target);
    const binding = saved?.wiring ?? fitted ?? (await fitBinding(inputs));
    if (binding.target) {
      announceTask(inputs, binding.target);
      logger.info(`The follower is to send ${binding.cut.map(({ name }) => quoted(name)).join(', ')}.`);
    }
    return new FedlearnerRun(dir, inputs, checkpoints, binding, labelsDigest, observe);
  }

  /** `peer` is rank 0's link, if it has been made already. */
  async run(context: JobContext, registry?: WorkerRegistry, peer?: Bridge): Promise<Summary> {
    const { inputs, progress, position, dir, binding, checkpoints, labelsDigest, observe } = this;
    const { options, logger } = inputs;
    const secret = needsSecret(options) ? Buffer.from(await loadSecret(options.secretFile, dir)) : undefined;
    const state = { binding, labelsDigest, secret: secret?.toString('hex'), settings: sharedSettings(inputs) };
    const model = await loadHalf(inputs, binding);
    let metrics: MetricsLog | undefined;
    try {
      this.restore(model);
      if (binding.target && options.mode !== 'eval')
        metrics = await MetricsLog.open(join(dir, RUN_FILES.metrics), progress.metricsBytes, logger);
      this.sinceMs = performance.now();
      const master = new Master({ inputs, state, model, checkpoints, progress, position, metrics, observe });
      await this.runWorkers(context, master, { registry, model: registry ? undefined : model, connected: peer });
      await master.finish();
      const summary = await this.write(model);
      if (!master.peerFault) return summary;
      throw new FedbridgeError(
        'PEER_FAILED',
        `The ${otherRole(options.role)} failed after the last step: ${master.peerFault}. This party's model is complete, in ${dir}. ` +
          "The partner's log says why. If it expects a last tensor, such as reflux_embedding, give --send-at-end.",
      );
    } finally {
      await metrics?.close();
      await model.close();
    }
  }

  /** Rank 0's own part, beside the other ranks if there is a registry of them. The first failure ends all. */
  private async runWorkers(
    context: JobContext,
    master: Master,
    { registry, model, connected }: { registry?: WorkerRegistry; model?: TrainableModel; connected?: Bridge },
  ): Promise<void> {
    const { inputs, observe } = this;
    const end = new AbortController();
    const signal = AbortSignal.any([context.stop.signal, end.signal]);
    let isOwnPartDone = false;
    const ownPart = async (peer: Bridge): Promise<void> => {
      // The wait for the first peer is no part of the run's time.
      if (this.progress.epochsDone === 0) this.sinceMs += master.recorder.stopwatch.lap().computeMs;
      observe({ kind: 'phase', phase: 'training' });
      await work(peer, { inputs, rank: 0, call: master.callsOf(0), recorder: master.recorder, model });
      isOwnPartDone = true;
    };
    const served = {
      callsOf: master.callsOf.bind(master),
      lose: master.lose.bind(master),
      isOwnPartDone: () => isOwnPartDone,
    };
    const parts = [
      connected ? ownPart(connected) : withFedlearnerPeer(inputs, context, { signal }, ownPart),
      ...(registry ? [serveRanks(registry, served, signal)] : []),
    ];
    try {
      await Promise.all(parts);
    } catch (caught) {
      const error = toFedbridgeError(caught);
      end.abort(error);
      await connected?.fail(error);
      await Promise.allSettled(parts);
      throw caught;
    } finally {
      end.abort();
    }
  }

  private async write(model: TrainableModel): Promise<Summary> {
    const { inputs, progress, binding } = this;
    const { options } = inputs;
    const { step, epochsDone, last, leak } = progress;
    progress.epochs = epochsDone;
    progress.ms.total = performance.now() - this.sinceMs;
    this.observe({ kind: 'epoch', epoch: epochsDone, step, valid: last?.valid, leak });
    const rowCount = Math.round(this.position.rowCount / epochsDone);
    const isEval = options.mode === 'eval';
    const rows = { own: rowCount, shared: rowCount, train: isEval ? 0 : rowCount, valid: isEval ? rowCount : 0 };
    const summary = await writeFinishedRun(this.dir, {
      table: OPTIONS,
      options,
      protocol: 'fedlearner',
      plan: { ...binding, schedule: scheduleOf(inputs, binding), rows },
      progress,
      model: { onnx: model.toBytes(), preprocess: binding.preprocess, cut: binding.cut },
    });
    warnOfPerfectScore(inputs.logger, summary, binding.target);
    return summary;
  }

  private restore(model: TrainableModel): void {
    const { options, source, logger } = this.inputs;
    const { latest } = this.checkpoints;
    if (options.mode === 'eval') {
      if (latest) model.setWeights(latest.tensors);
      const weights = latest
        ? `step ${latest.value.step} in ${this.dir}`
        : `--model, since ${this.dir} has no checkpoint`;
      return logger.info(`Evaluating the weights of ${weights}.`);
    }
    if (!latest) return;
    const { step, metricsBytes, position } = latest.value;
    model.restore(latest.tensors);
    Object.assign(this.progress, { step, metricsBytes });
    // Only a leader with blocks can take the peer along to another place in the data.
    const isLeading = options.role === 'leader' && source.layout === 'blocks';
    const turns = source.blockIds.length * (options.epochs ?? 1);
    if (isLeading && position?.blocksDigest === this.position.blocksDigest && position.turn < turns) {
      Object.assign(this.position, position);
    }
    const place = isLeading
      ? `, at the block ${quoted(new BlockDealer(this.inputs).blockAt(this.position.turn).id)}`
      : '';
    logger.info(`Going on from the weights of step ${step}${place}.`);
  }
}
