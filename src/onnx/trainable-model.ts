// Training for any ONNX model, without Python. A model passes through these folders in order:
//   format/     reads and writes the file, and builds graphs;
//   analysis/   repairs the export and decides which initializers are trained;
//   autodiff/   writes the backward pass as more ONNX nodes;
//   execution/  cuts both passes into programs, which runtime/ runs on ONNX Runtime;
//   training/   holds the weights, the optimizer and the passes in flight.
import { awaitedLater } from '../core/deferred.js';
import { invalidArgument } from '../core/errors.js';
import { writeAtomically } from '../core/files.js';
import { freeTensors } from '../core/tensor.js';
import { type Logger } from '../core/logger.js';
import { deriveSeed, Random } from '../core/random.js';
import type { Tensor, Tensors, TensorSpec } from '../core/tensor.js';
import { analyzeGraph, trainingFault, type AnalyzedGraph } from './analysis/analyzed-graph.js';
import { checkNamesKnown } from './execution/checks.js';
import { Executor, shapesKey } from './execution/executor.js';
import { feedOutputGradients, inputGradients } from './training/gradients.js';
import { invalidModel, readModel, type ModelFile } from './analysis/model-file.js';
import type { OptimizerOptions } from './training/optimizer.js';
import type { ParameterPatterns } from './analysis/parameters.js';
import { PassTable, type Pass, type PassState } from './training/passes.js';
import type { CompiledStep } from './execution/compiled-step.js';
import { loadRuntime, type RuntimeName } from './runtime/load-runtime.js';
import { LruCache } from './runtime/lru-cache.js';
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
  /** @internal With Adam, how many steps lie between a pass and its own. `forward` then uses the weights expected by then. */
  lookAhead?: number;
  /** @internal Runs a step's quick programs without a turn of the event loop. The caller must let it turn in each step. */
  runsAtOnce?: boolean;
  /** Is warned of export faults. Silent by default. */
  logger?: Logger;
  /** @internal Stops the trial run at load. */
  signal?: AbortSignal;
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
  private readonly executor: Executor;
  private readonly store: WeightStore;
  private readonly passes: PassTable;
  private readonly seed: Uint8Array;
  private readonly ownInputs: TensorSpec[];
  private readonly peerInputs: TensorSpec[];
  /** The step last used with each shape of this party's own inputs. It starts before the peer's inputs arrive. */
  private readonly expectedSteps = new LruCache<CompiledStep>(64);
  private readonly lookAhead: number;
  private forwardCount = 0;

  private constructor(
    private readonly analyzed: AnalyzedGraph,
    options: TrainableModelOptions,
  ) {
    this.inputs = analyzed.inputs;
    this.outputs = [...analyzed.outputs];
    this.peerInputs = this.inputs.filter(({ name }) => analyzed.gradientInputs.includes(name));
    this.ownInputs = this.inputs.filter((input) => !this.peerInputs.includes(input));
    this.store = new WeightStore(analyzed, options);
    this.passes = new PassTable(this.store, this.outputs);
    this.executor = new Executor(analyzed, options);
    this.lookAhead = options.lookAhead ?? 0;
    this.seed = deriveSeed('dropout', options.seed ?? 0);
  }

  /** Rejects a model that cannot be trained, naming the node at fault. */
  static load(path: string, options?: TrainableModelOptions): Promise<TrainableModel>;
  /** @internal */
  static load(file: ModelFile, options?: TrainableModelOptions): Promise<TrainableModel>;
  static async load(source: string | ModelFile, options: TrainableModelOptions = {}): Promise<TrainableModel> {
    const { peerInputs = [], logger, freeze, trainOnly } = options;
    const file = typeof source === 'string' ? await readModel(source) : source;
    checkNamesKnown(peerInputs, file.inputs, 'input');
    const analyzed = analyzeGraph(file, { gradientInputs: [...peerInputs], freeze, trainOnly });
    const fault = trainingFault(analyzed);
    if (fault) throw invalidModel(file.name, fault);
    for (const warning of analyzed.warnings) logger?.warn(`In the model ${file.name}, ${warning}.`);
    const model = new TrainableModel(analyzed, options);
    try {
      model.outputs.splice(0, Infinity, ...(await model.executor.resolveOutputShapes(model.store.current.byName)));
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
      const version = this.lookAhead ? this.store.expectedAfter(this.lookAhead) : this.store.current;
      const weights = version.byName;
      const values: Values = new Map();
      for (const spec of this.ownInputs) values.set(spec.name, this.checkedInput(spec, await given[spec.name]));
      const key = shapesKey(this.ownInputs, values);
      const expected = this.expectedSteps.get(key);
      if (expected) await this.begin(expected, values, weights);
      for (const spec of this.peerInputs) values.set(spec.name, this.checkedInput(spec, await given[spec.name]));
      if (this.inputs.some(({ name }) => values.get(name)?.shape[0] === 0)) {
        throw invalidArgument('A batch needs at least one row.');
      }
      const compiled = await this.executor.compileFor(values, weights);
      if (compiled !== expected) {
        this.expectedSteps.set(key, compiled);
        await this.begin(compiled, values, weights);
      }
      await this.executor.runStage(compiled.forward, values, weights);
      this.forwardCount++;
      return this.passes.add({ compiled, values, version, isBackwardDone: false });
    });
  }

  /** Returns the gradients of `peerInputs`. An output that is given no gradient counts as zero. */
  backward(pass: Pass, outputGrads: Tensors): Promise<Tensors> {
    return this.inTurn(async () => {
      const state = this.passes.get(pass);
      if (state.isBackwardDone) throw invalidArgument('backward was already called for this pass. Call step next.');
      const compiled = await this.planOf(state);
      feedOutputGradients(this.analyzed, compiled, state.values, outputGrads);
      await this.executor.runStage(compiled.backward, state.values, state.version.byName);
      state.isBackwardDone = true;
      return inputGradients(this.analyzed, compiled, state.values);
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
      const compiled = await this.planOf(state);
      await this.executor.runStage(compiled.late, state.values, state.version.byName);
      this.passes.end(pass);
      const gradients = await this.store.collect({ compiled, values: state.values });
      freeTensors(compiled.scratch.map((name) => state.values.get(name)));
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
    return this.executor.enqueue(() => this.executor.infer(given, this.store.current.byName));
  }

  /** One plain ONNX file, in inference mode. */
  toBytes(): Uint8Array {
    return encodeWithWeights(this.analyzed.model, this.store.current.byName);
  }

  async save(path: string): Promise<void> {
    await writeAtomically(path, await this.executor.enqueue(() => this.toBytes()));
  }

  /** Frees the runtime's memory and thread, once a run in progress has ended. Later runs reject. */
  close(): Promise<void> {
    return this.executor.runner.close();
  }

  /** @internal Whether any run was slow enough to leave the main thread. */
  get hasThread(): boolean {
    return this.executor.runner.hasThread;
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
    return this.executor.enqueue(() => {
      this.executor.runner.checkOpen();
      return call();
    });
  }

  private checkedInput(spec: TensorSpec, tensor: Tensor | undefined): Value {
    return this.executor.checkInput(spec, tensor);
  }

  /** Adds to `values` the dropout masks and all else that needs none of the peer's inputs. */
  private begin(compiled: CompiledStep, values: Values, weights: Values): Promise<void> | undefined {
    compiled.masks.forEach((mask, at) =>
      values.set(mask.name, drawMask(mask, new Random(this.seed, this.forwardCount, at))),
    );
    return this.executor.runStage(compiled.early, values, weights);
  }

  /** A restored pass has no compiled step yet. */
  private async planOf(state: PassState): Promise<CompiledStep> {
    if (state.compiled) return state.compiled;
    const { values, version } = state;
    const compiled = await this.executor.compileFor(values, version.byName);
    // Another version of fedbridge may have kept other values for its backward pass.
    const kept = [compiled.early, compiled.forward].flatMap(({ program }) => program?.outputs ?? []);
    if (!kept.every((name) => values.has(name))) {
      for (const mask of compiled.masks)
        values.set(mask.name, values.get(mask.name) ?? drawMask(mask, new Random(this.seed)));
      for (const stage of [compiled.early, compiled.forward])
        await this.executor.runStage(stage, values, version.byName);
    }
    return (state.compiled = compiled);
  }

  private async update(gradients: Gradients, reduce: Reduce | undefined): Promise<void> {
    if (!reduce) return this.store.apply(gradients);
    await reduce(gradients);
    await this.store.apply({ ...gradients, sparse: this.store.checkAndMerge(gradients.sparse) });
  }
}
