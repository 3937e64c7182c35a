import { join } from 'node:path';
import type { Exchange } from '../../bridge/exchange.js';
import { SOLO } from '../../cluster/team.js';
import type { Bridge } from '../../connect.js';
import { FedbridgeError } from '../../core/errors.js';
import { deriveSeed } from '../../core/random.js';
import { digestRows } from '../../data/table.js';
import type { TrainableModel } from '../../model/trainable-model.js';
import { idsOf } from '../align.js';
import { Cut } from '../cut.js';
import { invalidOption, loggerOf, observerOf } from '../options.js';
import { chartOf, joined, scoresOf } from '../scores.js';
import { receiveLogits, sendActivations } from '../scoring/joint-inference.js';
import { CheckpointStore } from '../store/checkpoint-store.js';
import { RUN_FILES } from '../store/files.js';
import { MetricsLog } from '../store/metrics-log.js';
import { loadSecret } from '../store/secret.js';
import type { Wiring } from '../store/trained-half.js';
import type { Summary } from '../summary.js';
import { writeRun } from '../training/export.js';
import type { Inputs } from '../training/inputs.js';
import { loadModel } from '../training/learner.js';
import { Objective, needsSecret } from '../training/objective.js';
import { startingProgress } from '../training/progress.js';
import { withDefaults } from '../training/schedule.js';
import { followerFinish, followerSend, leaderStep } from '../training/steps.js';
import type { StepContext } from '../training/steps.js';
import { Stopwatch } from '../training/stopwatch.js';
import { verifyExampleIds } from './example-ids.js';
import { checkFedlearnerOptions, withFedlearnerDefaults } from './options.js';
import { recordBatches } from './record-stream.js';
import type { Records } from './record-stream.js';
import { wireUp } from './wiring.js';

const DEFAULT_CHECKPOINT_STEPS = 1000;

interface LoneCheckpoint {
  modelDigest: string | undefined;
  step: number;
  metricsBytes: number;
}

/** A run with a Fedlearner worker. As there, each party checkpoints alone, and a restart reads the data from its start. */
export class FedlearnerRun {
  hasBegun = false;
  private readonly inputs: Inputs;
  private readonly store: CheckpointStore<never, LoneCheckpoint>;
  private readonly progress = startingProgress();
  private wiring?: Wiring;

  constructor(
    private readonly dir: string,
    inputs: Inputs,
  ) {
    this.inputs = { ...inputs, options: withFedlearnerDefaults(inputs.options) };
    this.store = new CheckpointStore(dir, loggerOf(inputs.options), 'checkpoints-alone');
  }

  readonly acceptBlock = (id: string): boolean => this.inputs.options.role === 'follower' && this.inputs.source.has(id);

  /** Checks all that can be checked without the peer. */
  async prepare(): Promise<Wiring> {
    const { options, source } = this.inputs;
    if (this.wiring) return this.wiring;
    checkFedlearnerOptions(options);
    if (options.verifyExampleIds) idsOf(source.first);
    else
      loggerOf(options).warn(
        "The ids go unverified: nothing checks that the peer's rows are the same. --verify-example-ids does, if the peer uses it too.",
      );
    this.wiring = await wireUp(this.inputs);
    await this.store.open(options.fresh ?? false);
    return this.wiring;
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
      await this.restore(model);
      const exchange = alreadyStarted(bridge);
      const context = {
        exchange,
        cut: new Cut(exchange, wiring.cut, 'none'),
        model,
        team: SOLO,
        stopwatch: new Stopwatch(),
      };
      const rowCount = await this.runBatches(
        bridge,
        context,
        recordBatches(bridge, inputs, wiring.preprocess, objective?.readLabels),
        objective,
      );
      const { roundTripMs, reconnects } = bridge.state();
      Object.assign(progress, {
        epochs: progress.epochsDone,
        bytes: context.cut.bytes,
        leak: objective?.leak?.finishEpoch(),
      });
      Object.assign(progress.link, { roundTripMs, reconnects });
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

  /** Resolves to the rows of an epoch. The iteration after the last batch is left open for closing to commit. */
  private async runBatches(
    bridge: Bridge,
    context: StepContext,
    batches: AsyncIterable<Records>,
    objective?: Objective,
  ): Promise<number> {
    const { progress } = this;
    const { options } = this.inputs;
    const { role, mode, verifyExampleIds: verifies, checkpointEvery = DEFAULT_CHECKPOINT_STEPS } = options;
    const observe = observerOf(options);
    const isTraining = mode !== 'eval';
    const metrics =
      objective && isTraining
        ? await MetricsLog.open(join(this.dir, RUN_FILES.metrics), progress.metricsBytes, loggerOf(options))
        : undefined;
    const evaluated: [logits: Float32Array[], labels: Float32Array[]] = [[], []];
    let rowCount = 0;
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
        rowCount += records.rowCount;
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
        if (isTraining && step % checkpointEvery === 0) await this.save(context.model, metrics);
      }
      if (rowCount === 0)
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
    return Math.round(rowCount / progress.epochsDone);
  }

  private async restore(model: TrainableModel): Promise<void> {
    const step = this.store.steps.at(-1);
    if (step === undefined) return;
    const { value, tensors } = await this.store.read(step);
    if (value.modelDigest !== this.inputs.modelFile?.digest) {
      throw invalidOption(
        `The checkpoints in ${this.dir} are of another model. Choose another --out, or give --fresh.`,
      );
    }
    model.restore(tensors);
    Object.assign(this.progress, { step, metricsBytes: value.metricsBytes });
    loggerOf(this.inputs.options).info(`Going on from the weights of step ${step}, at the start of the data.`);
  }

  private async save(model: TrainableModel, metrics: MetricsLog | undefined): Promise<void> {
    const { step } = this.progress;
    const value = { modelDigest: this.inputs.modelFile?.digest, step, metricsBytes: (await metrics?.sync()) ?? 0 };
    await this.store.write(step, { value, tensors: model.state() });
    await this.store.prune(step);
    observerOf(this.inputs.options)({ kind: 'checkpoint', step });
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
  logits.push((await receiveLogits(context, records)).data);
  labels.push(records.labels.actual);
  return undefined;
}
