// Training a split network with a Fedlearner worker. Its protocol has no handshake, no matching and no joint checkpoints,
// so this is a run of its own kind, which shares only the network's step with ours.
import { deriveSeed } from '../core/random.js';
import { quoted } from '../core/text.js';
import { idsOf } from '../data/table/source.js';
import { digestRows } from '../data/table/digest-rows.js';
import type { Bridge } from '../link/connect.js';
import { announceTask, warnOfPerfectScore } from '../methods/labels.js';
import type { Party } from '../methods/method.js';
import { checkTarget, readNetworkInputs } from '../methods/network/inputs.js';
import type { NetworkInputs } from '../methods/network/inputs.js';
import { completeSchedule, loadModel } from '../methods/network/learner.js';
import { NETWORK_OPTIONS } from '../methods/network/options.js';
import { digestLabels } from '../methods/network/privacy/labels-digest.js';
import { Objective, needsSecret } from '../methods/network/steps/objective.js';
import type { TrainableModel } from '../onnx/trainable-model.js';
import { TRAINING_OPTIONS, runDirectoryOf } from '../options/training.js';
import type { JobObserver } from '../run/events.js';
import type { MetricsLog } from '../run/store/metrics-log.js';
import { loadSecret } from '../run/store/secret.js';
import type { InputBinding } from '../run/store/trained-half.js';
import type { Summary } from '../run/summary.js';
import { startingProgress } from '../run/training/progress.js';
import { scheduleFrom } from '../run/training/schedule.js';
import { writeFinishedRun } from '../run/training/summarize.js';
import { runBatches } from './batch-loop.js';
import { fitBinding } from './binding.js';
import { FedlearnerCheckpoints } from './checkpoints.js';
import type { Position } from './checkpoints.js';
import { checkFedlearnerOptions, withFedlearnerDefaults } from './options.js';
import { recordBatches } from './record-stream.js';

const OPTIONS = { ...TRAINING_OPTIONS, ...NETWORK_OPTIONS };

export class FedlearnerRun {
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
    const blocksDigest = deriveSeed(JSON.stringify(inputs.source.blockIds)).toString('hex');
    this.position = { blocksDigest, turn: 0, rowCount: 0 };
  }

  /** Checks all that can be checked without the peer. */
  static async prepare(party: Party, observe: JobObserver): Promise<FedlearnerRun> {
    const { source, logger } = party;
    const [dir, options] = [runDirectoryOf(party.options), withFedlearnerDefaults(party.options)];
    checkFedlearnerOptions(options);
    const given = await readNetworkInputs(party);
    const inputs = { ...given, options };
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

  async runOn(bridge: Bridge): Promise<Summary> {
    const sinceMs = performance.now();
    const { inputs, progress, position, dir, binding, observe } = this;
    const { options } = inputs;
    const { preprocess, cut, target } = binding;
    const schedule = completeSchedule(scheduleFrom(OPTIONS, { ...options, loss: target?.loss }));
    const secret = needsSecret(options) ? await loadSecret(options.secretFile, dir) : undefined;
    const objective = target && new Objective(target, options, secret, this.labelsDigest);
    const privateSeed = deriveSeed(schedule.seed, digestRows(inputs.source.first)).toString('hex');
    const model = await loadModel(inputs, { ...binding, privateSeed }, schedule);
    try {
      this.restore(model);
      const batches = recordBatches(bridge, inputs, {
        preprocess,
        readLabels: objective?.readLabels,
        firstTurn: position.turn,
      });
      const save = this.save.bind(this, model);
      await runBatches(bridge, batches, { dir, inputs, observe, model, cut, objective, progress, position, save });

      const { roundTripMs, reconnects } = bridge.state();
      const { step, epochsDone, last } = progress;
      Object.assign(progress, { epochs: epochsDone, leak: objective?.leak?.finishEpoch() });
      Object.assign(progress.link, { roundTripMs, reconnects });
      observe({ kind: 'epoch', epoch: epochsDone, step, valid: last?.valid, leak: progress.leak });
      progress.ms.total = performance.now() - sinceMs;
      const rowCount = Math.round(position.rowCount / epochsDone);
      const isEval = options.mode === 'eval';
      const rows = { own: rowCount, shared: rowCount, train: isEval ? 0 : rowCount, valid: isEval ? rowCount : 0 };
      const summary = await writeFinishedRun(dir, {
        table: OPTIONS,
        options,
        protocol: 'fedlearner',
        plan: { ...binding, schedule, rows },
        progress,
        model: { onnx: model.toBytes(), preprocess, cut },
      });
      warnOfPerfectScore(inputs.logger, summary, target);
      return summary;
    } finally {
      await model.close();
    }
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
      ? `, at the block ${quoted(source.blockIds[this.position.turn % source.blockIds.length])}`
      : '';
    logger.info(`Going on from the weights of step ${step}${place}.`);
  }

  private async save(model: TrainableModel, metrics: MetricsLog | undefined, position?: Position): Promise<void> {
    const metricsBytes = (await metrics?.sync()) ?? 0;
    const { formatVersion } = this.binding.preprocess;
    const state = { formatVersion, step: this.progress.step, metricsBytes, wiring: this.binding, position };
    await this.checkpoints.save(state, model.state());
    this.observe({ kind: 'checkpoint', step: state.step });
  }
}
