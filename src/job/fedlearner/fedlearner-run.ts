import { join } from 'node:path';
import type { Exchange } from '../../bridge/exchange.js';
import { SOLO } from '../../cluster/team.js';
import type { Bridge } from '../../connect.js';
import { joined } from '../../core/arrays.js';
import { FedbridgeError } from '../../core/errors.js';
import { deriveSeed } from '../../core/random.js';
import { quoted } from '../../core/text.js';
import { digestRows } from '../../data/table.js';
import type { TrainableModel } from '../../model/trainable-model.js';
import { idsOf } from '../align.js';
import { Cut } from '../cut.js';
import { loggerOf, observerOf } from '../options.js';
import { chartOf, scoresOf } from '../scores.js';
import { receiveLogits, sendActivations } from '../scoring/joint-inference.js';
import { RUN_FILES } from '../store/files.js';
import { MetricsLog } from '../store/metrics-log.js';
import { loadSecret } from '../store/secret.js';
import type { Wiring } from '../store/trained-half.js';
import type { Summary } from '../summary.js';
import { writeRun } from '../training/export.js';
import { announceTask } from '../training/inputs.js';
import type { Inputs } from '../training/inputs.js';
import { loadModel } from '../training/learner.js';
import { Objective, needsSecret } from '../training/objective.js';
import { startingProgress } from '../training/progress.js';
import { withDefaults } from '../training/schedule.js';
import { followerFinish, followerSend, leaderStep } from '../training/steps.js';
import type { StepContext } from '../training/steps.js';
import { Stopwatch } from '../training/stopwatch.js';
import { verifyExampleIds } from './example-ids.js';
import { LoneCheckpoints } from './lone-checkpoints.js';
import type { Position } from './lone-checkpoints.js';
import { checkFedlearnerOptions, withFedlearnerDefaults } from './options.js';
import { recordBatches } from './record-stream.js';
import type { Records } from './record-stream.js';
import { wireUp } from './wiring.js';

const DEFAULT_CHECKPOINT_STEPS = 1000;

/** A run with a Fedlearner worker. */
export class FedlearnerRun {
  hasBegun = false;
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
    this.hasBegun = true;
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
      const exchange = alreadyStarted(bridge);
      const context = {
        exchange,
        cut: new Cut(exchange, wiring.cut, 'none'),
        model,
        team: SOLO,
        stopwatch: new Stopwatch(),
      };
      const reading = {
        preprocess: wiring.preprocess,
        readLabels: objective?.readLabels,
        firstTurn: this.position.turn,
      };
      await this.runBatches(bridge, context, recordBatches(bridge, inputs, reading), objective);
      const rowCount = Math.round(this.position.rowCount / progress.epochsDone);
      const { roundTripMs, reconnects } = bridge.state();
      Object.assign(progress, {
        epochs: progress.epochsDone,
        bytes: context.cut.bytes,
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

  /** The iteration after the last batch is left open for closing to commit. */
  private async runBatches(
    bridge: Bridge,
    context: StepContext,
    batches: AsyncIterable<Records>,
    objective?: Objective,
  ): Promise<void> {
    const { progress, position } = this;
    const { options } = this.inputs;
    const { role, mode, verifyExampleIds: verifies, checkpointEvery = DEFAULT_CHECKPOINT_STEPS } = options;
    const observe = observerOf(options);
    const isTraining = mode !== 'eval';
    const metrics =
      objective && isTraining
        ? await MetricsLog.open(join(this.dir, RUN_FILES.metrics), progress.metricsBytes, loggerOf(options))
        : undefined;
    const evaluated: [logits: Float32Array[], labels: Float32Array[]] = [[], []];
    try {
      observe({ kind: 'phase', phase: 'training' });
      await bridge.start();
      for await (const records of batches) {
        const { epoch, epochFraction } = records;
        const step = progress.step + 1;
        const verified = verifies ? verifyExampleIds(bridge, role, records.ids, step) : undefined;
        const loss = isTraining
          ? await trainOn(context, records, step, verified, objective)
          : await evaluate(context, records, evaluated);
        await verified;
        await bridge.start();
        const { computeMs, waitMs } = context.stopwatch.lap();
        Object.assign(progress, { step, epochsDone: epoch });
        progress.ms.compute += computeMs;
        progress.ms.wait += waitMs;
        position.rowCount += records.rowCount;
        position.turn = records.turn;
        observe({
          kind: 'step',
          step,
          epoch,
          epochFraction,
          epochs: Math.max(epoch, options.epochs ?? 1),
          rows: records.rowCount,
          computeMs,
          waitMs,
          loss,
        });
        if (loss !== undefined) await metrics?.add({ kind: 'step', step, epoch, loss });
        if (isTraining && step % checkpointEvery === 0) await this.save(context.model, metrics, position);
      }
      if (progress.epochsDone === 0)
        throw new FedbridgeError(
          'MISMATCH',
          'The parties have no full batch in common. Check the data on both, and --batch-size.',
        );
      if (isTraining) await this.save(context.model, metrics);
    } finally {
      await metrics?.close();
    }
    if (objective && !isTraining) {
      const [logits, labels] = evaluated.map(joined);
      progress.last = {
        epoch: progress.epochsDone,
        valid: scoresOf(objective.target, logits, labels),
        chart: chartOf(objective.target, logits, labels),
      };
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

  /** The last checkpoint of a run has no position, so the next run reads its data from the start. */
  private async save(model: TrainableModel, metrics: MetricsLog | undefined, position?: Position): Promise<void> {
    const metricsBytes = (await metrics?.sync()) ?? 0;
    const state = { step: this.progress.step, metricsBytes, wiring: await this.prepare(), position };
    await this.checkpoints.save(state, model.state());
  }
}

/** Fedlearner starts an iteration before it knows whether a batch follows, so the steps must not start their own. */
function alreadyStarted(bridge: Bridge): Exchange {
  return {
    start: () => Promise.resolve(),
    send: (name, tensor) => bridge.send(name, tensor),
    receive: (name) => bridge.receive(name),
    commit: () => bridge.commit(),
  };
}

async function trainOn(
  context: StepContext,
  records: Records,
  step: number,
  verified?: Promise<void>,
  objective?: Objective,
): Promise<number | undefined> {
  if (objective) return leaderStep({ ...context, objective }, records, 1, step);
  const inFlight = await followerSend(context, await context.model.forward(records.inputs), records.rowCount);
  await followerFinish(context, { ...inFlight, rider: verified }, 1);
  return undefined;
}

async function evaluate(
  context: StepContext,
  records: Records,
  [logits, labels]: [Float32Array[], Float32Array[]],
): Promise<undefined> {
  if (!records.labels) return void (await sendActivations(context, records.inputs));
  logits.push((await context.stopwatch.waitFor(receiveLogits(context, records))).data);
  labels.push(records.labels.actual);
  return undefined;
}
