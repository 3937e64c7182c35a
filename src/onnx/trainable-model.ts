import { awaitedLater } from '../core/deferred.js';
import { invalidArgument } from '../core/errors.js';
import { writeAtomically } from '../core/files.js';
import { freeTensors } from '../core/free.js';
import { silentLogger, type Logger } from '../core/logger.js';
import { deriveSeed, Random } from '../core/random.js';
import type { Tensor, Tensors, TensorSpec } from '../core/tensor.js';
import { makeBlueprint, trainingFault, type Blueprint } from './analysis/analyzed-graph.js';
import { checked, checkIndices, checkNamesKnown } from './execution/check-tensors.js';
import { Engine, shapesKey } from './execution/engine.js';
import { feedOutputGradients, inputGradients } from './training/gradients.js';
import { invalidModel, readModel, type ModelFile } from './analysis/model-file.js';
import type { OptimizerOptions } from './training/optimizer.js';
import type { ParameterPatterns } from './analysis/parameters.js';
import { PassTable, type Pass, type PassState } from './training/passes.js';
import type { Plan } from './execution/plan.js';
import { loadRuntime, type RuntimeName } from './runtime/load-runtime.js';
import { Recent } from './runtime/recent.js';
import type { Value, Values } from './runtime/sessions.js';
import { encodeWithWeights } from './training/saved-model.js';
import { drawMask } from './analysis/training-mode.js';
import { asTensors, WeightStore, type Gradients } from './training/weight-store.js';

export type { Gradients, Pass };

export interface TrainableModelOptions extends OptimizerOptions, ParameterPatterns {
  /** Inputs that the peer sends: they may arrive late, and `backward` returns their gradients. */
  peerInputs?: readonly string[];
  /** Threads for one run. Default 1. */
  threads?: number;
  /** Decides the dropout masks. Default 0. */
  seed?: number | Uint8Array;
  /** Is warned of export faults. Silent by default. */
  logger?: Logger;
  /** @internal Only `infer` will be called, so what would stop training does not matter. */
  isForInference?: boolean;
}

/** May overwrite `dense` and `statistics` in place and replace the entries of `sparse`, to average them between workers. */
export type Reduce = (gradients: Gradients) => Promise<void> | void;

/**
 * One party's ONNX model, trained in place. Calls take effect in the order in which they are made, and several passes
 * may be in flight. Nothing is copied: leave a pass's inputs, outputs and output gradients unchanged until its step.
 */
export class TrainableModel {
  readonly inputs: TensorSpec[];
  readonly outputs: TensorSpec[];
  /** Which ONNX Runtime does the arithmetic. */
  readonly runtime: RuntimeName = loadRuntime().name;
  private readonly engine: Engine;
  private readonly store: WeightStore;
  private readonly passes: PassTable;
  private readonly seed: Uint8Array;
  private readonly ownInputs: TensorSpec[];
  private readonly peerInputs: TensorSpec[];
  /** The last plan used with each shape of this party's own inputs: the best guess while the peer's are on their way. */
  private readonly expectedPlans = new Recent<Plan>(64);
  private forwardCount = 0;
  private lastCall: Promise<unknown> = Promise.resolve();

  private constructor(
    private readonly blueprint: Blueprint,
    options: TrainableModelOptions,
  ) {
    this.inputs = blueprint.inputs;
    this.outputs = [...blueprint.outputs];
    this.peerInputs = this.inputs.filter(({ name }) => blueprint.gradientInputs.includes(name));
    this.ownInputs = this.inputs.filter((input) => !this.peerInputs.includes(input));
    this.store = new WeightStore(blueprint, options);
    this.passes = new PassTable(this.store, this.outputs);
    this.engine = new Engine(blueprint, options.threads ?? 1);
    this.seed = deriveSeed('dropout', options.seed ?? 0);
  }

  /** Rejects a model that cannot be trained, naming the node at fault. */
  static load(path: string, options?: TrainableModelOptions): Promise<TrainableModel>;
  /** @internal */
  static load(file: ModelFile, options?: TrainableModelOptions): Promise<TrainableModel>;
  static async load(source: string | ModelFile, options: TrainableModelOptions = {}): Promise<TrainableModel> {
    const { peerInputs = [], threads = 1, logger = silentLogger, freeze, trainOnly } = options;
    if (!Number.isInteger(threads) || threads < 1 || threads > 1024) {
      throw invalidArgument(`threads must be a whole number from 1 to 1024, not ${threads}.`);
    }
    const file = typeof source === 'string' ? await readModel(source) : source;
    checkNamesKnown(peerInputs, file.inputs, 'input');
    const blueprint = makeBlueprint(file, { gradientInputs: [...peerInputs], freeze, trainOnly });
    const fault = options.isForInference ? undefined : trainingFault(blueprint);
    if (fault) throw invalidModel(file.name, fault);
    for (const warning of options.isForInference ? [] : blueprint.warnings)
      logger.warn(`In the model ${file.name}, ${warning}.`);
    const { warning } = loadRuntime();
    if (warning) logger.warn(warning);
    const model = new TrainableModel(blueprint, options);
    try {
      model.outputs.splice(0, Infinity, ...(await model.engine.settleOutputs(model.store.current.byName)));
    } catch (caught) {
      await model.close();
      throw caught;
    }
    return model;
  }

  /** Runs in training mode. In a large model, what needs no peer input runs before their promises are awaited. */
  forward(inputs: Record<string, Tensor | Promise<Tensor>>): Promise<Pass> {
    const given = { ...inputs };
    // A promise may reject while earlier work is still running. It is awaited below.
    for (const input of Object.values(given)) if (input instanceof Promise) void awaitedLater(input);
    return this.inTurn(async () => {
      checkNamesKnown(Object.keys(given), this.inputs, 'input');
      const weights = this.store.current.byName;
      const values: Values = new Map();
      for (const spec of this.ownInputs) values.set(spec.name, this.checkedInput(spec, await given[spec.name]));
      const key = shapesKey(this.ownInputs, values);
      const expected = this.expectedPlans.get(key);
      if (expected) await this.begin(expected, values);
      for (const spec of this.peerInputs) values.set(spec.name, this.checkedInput(spec, await given[spec.name]));
      if (this.inputs.some(({ name }) => values.get(name)?.shape[0] === 0)) {
        throw invalidArgument('A batch needs at least one row.');
      }
      const plan = await this.engine.planFor(values, weights);
      if (plan !== expected) {
        this.expectedPlans.set(key, plan);
        await this.begin(plan, values);
      }
      await this.engine.runStage(plan.forward, values, weights);
      this.forwardCount++;
      return this.passes.add({ plan, values, version: this.store.current, isBackwardDone: false });
    });
  }

  /** Returns the gradients of `peerInputs`. An output that is given no gradient counts as zero. */
  backward(pass: Pass, outputGrads: Tensors): Promise<Tensors> {
    return this.inTurn(async () => {
      const state = this.passes.get(pass);
      if (state.isBackwardDone) throw invalidArgument('backward was already called for this pass. Call step next.');
      const plan = await this.planOf(state);
      feedOutputGradients(this.blueprint, plan, state.values, outputGrads);
      await this.engine.runStage(plan.backward, state.values, state.version.byName);
      state.isBackwardDone = true;
      return inputGradients(this.blueprint, plan, state.values);
    });
  }

  /** Updates the weights with a pass's gradients, which ends the pass. */
  step(pass: Pass): Promise<void>;
  /** @internal `reduce` runs before clipping. */
  step(pass: Pass, reduce: Reduce | undefined): Promise<void>;
  step(pass: Pass, reduce?: Reduce): Promise<void> {
    return this.inTurn(async () => {
      const state = this.passes.get(pass);
      if (!state.isBackwardDone) throw invalidArgument('This pass has no gradients yet. Call backward before step.');
      const plan = await this.planOf(state);
      await this.engine.runStage(plan.late, state.values, state.version.byName);
      this.passes.end(pass);
      const gradients = await this.store.collect({ plan, values: state.values });
      freeTensors(plan.scratch.map((name) => state.values.get(name)));
      await this.update(gradients, reduce);
    });
  }

  /** @internal A step from zero gradients, for a worker whose share of a batch is empty. */
  stepWithoutRows(reduce: Reduce): Promise<void> {
    return this.inTurn(async () => this.update(await this.store.collect(), reduce));
  }

  /** Runs in inference mode, as the saved model would. */
  infer(inputs: Tensors): Promise<Tensors> {
    const given = { ...inputs };
    return this.inTurn(async () => {
      checkNamesKnown(Object.keys(given), this.inputs, 'input');
      const values = new Map(this.inputs.map((spec) => [spec.name, this.checkedInput(spec, given[spec.name])]));
      return Object.fromEntries(await this.engine.infer(values, this.store.current.byName));
    });
  }

  /** One plain ONNX file, in inference mode. */
  toBytes(): Uint8Array {
    return encodeWithWeights(this.blueprint.model, this.store.current.byName);
  }

  async save(path: string): Promise<void> {
    await writeAtomically(path, await this.lastCall.then(() => this.toBytes()));
  }

  /** Frees the runtime's memory and thread, once a run in progress has ended. Later runs reject. */
  close(): Promise<void> {
    return this.engine.runner.close();
  }

  /** @internal Whether any run was slow enough to leave the main thread. */
  get hasThread(): boolean {
    return this.engine.runner.hasThread;
  }

  /** @internal Views of all that training changes; valid until the next step. */
  state(): Tensors {
    const counters = Float64Array.of(this.store.optimizer.steps, this.forwardCount);
    return { ...asTensors(this.store.stateArrays()), counters: { dtype: 'float64', shape: [2], data: counters } };
  }

  /** @internal Drops the passes in flight. */
  restore(state: Tensors): void {
    const counters = state.counters?.data;
    if (!(counters instanceof Float64Array) || counters.length !== 2)
      throw invalidArgument('The saved state has no counters.');
    this.store.overwrite(this.store.stateArrays(), state);
    [this.store.optimizer.steps, this.forwardCount] = counters;
    this.passes.dropAll();
  }

  /** @internal A copy of the weights and running statistics. */
  weights(): Tensors {
    return asTensors(
      Object.fromEntries(Object.entries(this.store.weightArrays()).map(([name, data]) => [name, data.slice()])),
    );
  }

  /** @internal */
  setWeights(weights: Tensors): void {
    this.store.overwrite(this.store.weightArrays(), weights);
  }

  /** @internal Views of a pass in flight, with the weights that it used; valid until the next step. */
  savePass(pass: Pass): Tensors {
    return this.passes.save(pass);
  }

  /** @internal Call it after `restore`. */
  restorePass(tensors: Tensors): Pass {
    return this.passes.restore(tensors);
  }

  private inTurn<Result>(call: () => Promise<Result>): Promise<Result> {
    const result = this.lastCall.then(() => {
      this.engine.runner.checkOpen();
      return call();
    });
    this.lastCall = result.then(ignore, ignore);
    return result;
  }

  private checkedInput(spec: TensorSpec, tensor: Tensor | undefined): Value {
    const value = checked(spec, tensor, 'input');
    const ranges = this.blueprint.indexRanges.get(spec.name);
    if (ranges) checkIndices(spec.name, value, ranges);
    return value;
  }

  /** Adds to `values` what the plan makes without the peer's inputs. */
  private begin(plan: Plan, values: Values): Promise<void> | undefined {
    plan.masks.forEach((mask, at) =>
      values.set(mask.name, drawMask(mask, new Random(this.seed, this.forwardCount, at))),
    );
    return this.engine.runStage(plan.early, values, this.store.current.byName);
  }

  /** A restored pass has no plan yet. */
  private async planOf(state: PassState): Promise<Plan> {
    return (state.plan ??= await this.engine.planFor(state.values, state.version.byName));
  }

  private async update(gradients: Gradients, reduce: Reduce | undefined): Promise<void> {
    if (!reduce) return this.store.apply(gradients);
    await reduce(gradients);
    await this.store.apply({ ...gradients, sparse: this.store.tidy(gradients.sparse) });
  }
}

function ignore(): void {}
