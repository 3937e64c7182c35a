import type { Bridge } from '../link/connect.js';
import { deriveSeed } from '../core/random.js';
import { quoted } from '../core/text.js';
import { digestRows } from '../data/table/digest-rows.js';
import type { TrainableModel } from '../onnx/trainable-model.js';
import { idsOf } from '../jobs/align.js';
import { loggerOf, observerOf } from '../jobs/options.js';
import type { MetricsLog } from '../run/store/metrics-log.js';
import { loadSecret } from '../run/store/secret.js';
import type { Wiring } from '../run/store/trained-half.js';
import type { Summary } from '../run/summary.js';
import { writeRun } from '../jobs/train/export.js';
import { announceTask } from '../jobs/train/inputs.js';
import type { Inputs } from '../jobs/train/inputs.js';
import { loadModel } from '../methods/network/learner.js';
import { Objective, needsSecret } from '../methods/network/objective.js';
import { startingProgress } from '../jobs/train/progress.js';
import { withDefaults } from '../jobs/train/schedule.js';
import { runBatches } from './batch-loop.js';
import { LoneCheckpoints } from './lone-checkpoints.js';
import type { Position } from './lone-checkpoints.js';
import { checkFedlearnerOptions, withFedlearnerDefaults } from './options.js';
import { recordBatches } from './record-stream.js';
import { wireUp } from './wiring.js';

/** A run with a Fedlearner worker. */
export class FedlearnerRun {
  private readonly inputs: Inputs;
  private readonly checkpoints: LoneCheckpoints;
  private readonly progress = startingProgress();
  private readonly position: Position;
  private wiring?: Wiring;

  constructor(
    private readonly dir: string,
    inputs: Inputs,
  ) {
    this.inputs = { ...inputs, options: withFedlearnerDefaults(inputs.options) };
    this.checkpoints = new LoneCheckpoints(dir, inputs);
    this.position = {
      blocksDigest: deriveSeed(JSON.stringify(inputs.source.blockIds)).toString('hex'),
      turn: 0,
      rowCount: 0,
    };
  }

  readonly acceptBlock = (id: string): boolean => {
    const { options, source } = this.inputs;
    if (options.role === 'follower' && source.has(id)) return true;
    const why =
      options.role === 'leader'
        ? 'this party is the leader. Check --role'
        : `it is not among the blocks of ${source.path}. Check --data-path and --data-path-wildcard`;
    loggerOf(options).warn(`Refused the block ${quoted(id)}, since ${why}.`);
    return false;
  };

  /** Checks all that can be checked without the peer. */
  async prepare(): Promise<Wiring> {
    const { options, source } = this.inputs;
    const logger = loggerOf(options);
    if (this.wiring) return this.wiring;
    checkFedlearnerOptions(options);
    if (options.verifyExampleIds || options.labelEpsilon !== undefined) idsOf(source.first);
    if (!options.verifyExampleIds) {
      logger.warn(
        "The ids go unverified: nothing checks that the peer's rows are the same. --verify-example-ids does, if the peer uses it too.",
      );
    }
    // Data that cannot be used must be refused before --fresh deletes anything.
    const fitted = options.fresh ? await wireUp(this.inputs) : undefined;
    await this.checkpoints.open();
    const saved = this.checkpoints.latest?.value;
    if (saved) options.preprocess = saved.settled.preprocess;
    const wiring = saved?.wiring ?? fitted ?? (await wireUp(this.inputs));
    if (wiring.target) {
      announceTask(wiring.target, options);
      logger.info(`The follower is to send ${wiring.cut.map(({ name }) => quoted(name)).join(', ')}.`);
    }
    return (this.wiring = wiring);
  }

  async runOn(bridge: Bridge): Promise<Summary> {
    const sinceMs = performance.now();
    const { inputs, progress, dir } = this;
    const { options } = inputs;
    const wiring = await this.prepare();
    const schedule = { ...withDefaults(options), loss: wiring.target?.loss ?? 'auto' } as const;
    const secret = needsSecret(options) ? await loadSecret(options.secretFile, dir) : undefined;
    const objective = wiring.target && new Objective(wiring.target, options, secret);
    const privateSeed = deriveSeed(schedule.seed, digestRows(inputs.source.first)).toString('hex');
    const model = await loadModel(inputs, wiring, schedule, privateSeed);
    try {
      this.restore(model);
      const reading = {
        preprocess: wiring.preprocess,
        readLabels: objective?.readLabels,
        firstTurn: this.position.turn,
      };
      const run = { dir, options, model, cut: wiring.cut, objective, progress, position: this.position };
      await runBatches(bridge, recordBatches(bridge, inputs, reading), {
        ...run,
        save: (metrics, position) => this.save(model, metrics, position),
      });
      const rowCount = Math.round(this.position.rowCount / progress.epochsDone);
      const { roundTripMs, reconnects } = bridge.state();
      Object.assign(progress, {
        epochs: progress.epochsDone,
        leak: objective?.leak?.finishEpoch(),
      });
      Object.assign(progress.link, { roundTripMs, reconnects });
      observerOf(options)({
        kind: 'epoch',
        epoch: progress.epochsDone,
        step: progress.step,
        valid: progress.last?.valid,
        leak: progress.leak,
      });
      progress.ms.total = performance.now() - sinceMs;
      const isEval = options.mode === 'eval';
      const rows = { own: rowCount, shared: rowCount, train: isEval ? 0 : rowCount, valid: isEval ? rowCount : 0 };
      return await writeRun(dir, model, {
        options,
        protocol: 'fedlearner',
        plan: { ...wiring, schedule, rows },
        progress,
      });
    } finally {
      await model.close();
    }
  }

  private restore(model: TrainableModel): void {
    const { options, source } = this.inputs;
    const logger = loggerOf(options);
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
    const state = { step: this.progress.step, metricsBytes, wiring: await this.prepare(), position };
    await this.checkpoints.save(state, model.state());
  }
}
