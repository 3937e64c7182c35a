// Runs an analyzed graph. ONNX Runtime sees only programs: small ONNX models, made here, whose weights are inputs.
// Inference is one program. A training step is up to four, compiled for each shape of batch from a trace of its values.
import { FedbridgeError, invalidArgument } from '../../core/errors.js';
import { elementCount, type Tensor, type Tensors, type TensorSpec } from '../../core/tensor.js';
import { formatBytes, quoted } from '../../core/text.js';
import type { AnalyzedGraph } from '../analysis/analyzed-graph.js';
import { namesOf, operatorOf, valuesReachedFrom } from '../format/nodes.js';
import { dtypeOf, numbersOf, toNumbers, zerosOf, type OnnxDType } from '../format/tensors.js';
import { contextOf, headerOf, compileStep, type CompiledStep, type Stage } from './compiled-step.js';
import { makeProgram } from './programs.js';
import { checkAgainstSpec, checkIndices, checkNamesKnown, explainFailure } from './checks.js';
import { silentLogger, type Logger } from '../../core/logger.js';
import { loadRuntime } from '../runtime/load-runtime.js';
import { LruCache } from '../runtime/lru-cache.js';
import { ProgramRunner } from '../runtime/program-runner.js';
import type { Program, Value, Values } from '../runtime/sessions.js';
import { Trace, type TracedValue } from '../format/trace.js';
import { estimateMs, weightsMs } from './cost-estimate.js';
import { invalidModel } from '../analysis/model-file.js';
import { TrialLimitError, tryInChildProcess } from '../runtime/trial-process.js';
import { BASE_TRIAL_BYTES, bytesOfInputs, isPlainlySmall, trialLimits } from './trial-limits.js';

const MAX_COMPILED_STEPS = 64;
const MAX_TRACED_NUMBERS = 64;
const TRIAL_ROWS = 2;

export function shapesKey(specs: readonly TensorSpec[], values: Values): string {
  return specs.map(({ name }) => values.get(name)?.shape.join()).join(' ');
}

/** Whether an error refuses a model because its trial run passed a limit. */
export function isOverLimit(caught: unknown): boolean {
  return caught instanceof FedbridgeError && caught.cause instanceof TrialLimitError;
}

function feedsOf(program: Program, values: Values, weights: Values): Value[] {
  return program.inputs.map((name) => {
    const value = weights.get(name) ?? values.get(name);
    if (!value) throw new FedbridgeError('INTERNAL', `The value ${quoted(name)} was not computed.`);
    return value;
  });
}

export interface ExecutorOptions {
  threads?: number;
  logger?: Logger;
  /** Stops a trial run. */
  signal?: AbortSignal;
  runsAtOnce?: boolean;
}

export class Executor {
  readonly runner: ProgramRunner;
  private readonly inference: Program;
  /** The inference program with every value as an output. */
  private readonly tracer: Program;
  private readonly compiledSteps = new LruCache<CompiledStep>(MAX_COMPILED_STEPS);
  /** What a forward run costs, as of the last trace. */
  private cost: { fixedMs: number; msPerInputValue: number } | undefined;
  private readonly signal: AbortSignal | undefined;
  private readonly runsAtOnce: boolean;
  private lastCall: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly analyzed: AnalyzedGraph,
    { threads = 1, logger = silentLogger, signal, runsAtOnce = false }: ExecutorOptions = {},
  ) {
    if (!Number.isInteger(threads) || threads < 1 || threads > 1024) {
      throw invalidArgument(`threads must be a whole number from 1 to 1024, not ${threads}.`);
    }
    const { warning } = loadRuntime();
    if (warning) logger.warn(warning);
    const { nodes } = analyzed;
    const [header, context] = [headerOf(analyzed), contextOf(analyzed)];
    const tensorNodes = nodes.filter((node) => !/^(SplitToSequence|Sequence(?!At|Length).*)$/.test(operatorOf(node)));
    const everyValue = tensorNodes.flatMap((node) => node.outputs).filter((name) => name !== '');
    this.signal = signal;
    this.runsAtOnce = runsAtOnce;
    this.runner = new ProgramRunner(threads);
    this.inference = makeProgram(nodes, namesOf(analyzed.outputs), header, context);
    this.tracer = { ...makeProgram(nodes, everyValue, header, context), isOptimized: false };
  }

  /** Starts `call` once all earlier calls have ended. */
  enqueue<Result>(call: () => Result | Promise<Result>): Promise<Result> {
    const result = this.lastCall.then(call);
    this.lastCall = result.then(ignore, ignore);
    return result;
  }

  checkInput(spec: TensorSpec, tensor: Tensor | undefined): Value {
    const value = checkAgainstSpec(spec, tensor, 'input');
    const ranges = this.analyzed.indexRanges.get(spec.name);
    if (ranges) checkIndices(spec.name, value, ranges);
    return value;
  }

  /** Tries the model, if its inputs' widths are known, and fills in the output sizes that its exporter left open. */
  async resolveOutputShapes(weights: Values): Promise<TensorSpec[]> {
    const { inputs, outputs } = this.analyzed;
    const hasOpenWidth = ({ shape }: TensorSpec): boolean => shape.includes(null, 1);
    if (inputs.some(hasOpenWidth)) return outputs;
    const few = await this.trial(weights, TRIAL_ROWS);
    const more = outputs.some(hasOpenWidth) ? await this.trial(weights, TRIAL_ROWS + 1) : few;
    return outputs.map((output) => {
      const isConstant = (size: number, axis: number): boolean => axis > 0 && size === more.shapeOf(output.name)[axis];
      return { ...output, shape: few.shapeOf(output.name).map((size, axis) => (isConstant(size, axis) ? size : null)) };
    });
  }

  /** Traces a few rows of zeros, which shows that the model runs and how much work a row is. */
  private async trial(weights: Values, rows: number, like?: Values): Promise<Trace> {
    const inputs = this.analyzed.inputs.map(({ name, dtype, shape: declared }) => {
      const shape = declared.map((size, axis) => size ?? (axis === 0 ? rows : (like?.get(name)?.shape[axis] ?? 1)));
      return { name, dtype, shape };
    });
    try {
      const bytes = bytesOfInputs(inputs);
      if (!like && bytes > BASE_TRIAL_BYTES)
        throw new TrialLimitError(`needs ${formatBytes(bytes)} of memory for its inputs`);
      const zeros: Values = new Map(
        inputs.map(({ name, dtype, shape }) => [name, { dtype, shape, data: zerosOf(dtype as OnnxDType, shape) }]),
      );
      if (!isPlainlySmall(this.analyzed, inputs)) {
        const feeds = feedsOf(this.tracer, zeros, weights);
        await tryInChildProcess(this.tracer, feeds, trialLimits(this.analyzed, inputs), this.signal);
      }
      return await this.trace(zeros, weights, weightsMs(this.analyzed));
    } catch (caught) {
      if (!(caught instanceof TrialLimitError)) throw caught;
      const advice = 'Look for a Loop without an end, or a size that is far too large, and export it again';
      throw invalidModel(this.analyzed.name, `a trial run on zeros ${caught.message}. ${advice}`, caught);
    }
  }

  async infer(given: Tensors, weights: Values): Promise<Tensors> {
    this.runner.checkOpen();
    checkNamesKnown(Object.keys(given), this.analyzed.inputs, 'input');
    const inputs = new Map(this.analyzed.inputs.map((spec) => [spec.name, this.checkInput(spec, given[spec.name])]));
    return Object.fromEntries(await this.run(this.inference, inputs, weights, await this.forwardMs(inputs, weights)));
  }

  compileFor(inputs: Values, weights: Values): CompiledStep | Promise<CompiledStep> {
    const key = shapesKey(this.analyzed.inputs, inputs);
    return this.compiledSteps.get(key) ?? this.compile(key, inputs, weights);
  }

  /** Adds the stage's results to `values`. Returns a promise only if it has yet to. */
  runStage({ program, estimatedMs }: Stage, values: Values, weights: Values): Promise<void> | undefined {
    if (!program) return undefined;
    const keep = (made: Values): void => made.forEach((value, name) => values.set(name, value));
    try {
      const made = this.runsAtOnce && this.runner.runNow(program, feedsOf(program, values, weights), estimatedMs);
      if (made) return void keep(made);
    } catch (caught) {
      throw this.explained(caught, values);
    }
    return this.run(program, values, weights, estimatedMs).then(keep);
  }

  private async compile(key: string, inputs: Values, weights: Values): Promise<CompiledStep> {
    const compiled = compileStep(
      this.analyzed,
      await this.trace(inputs, weights, await this.forwardMs(inputs, weights)),
    );
    this.compiledSteps.set(key, compiled);
    return compiled;
  }

  private async forwardMs(inputs: Values, weights: Values): Promise<number> {
    // The trial fails for a model that takes only certain batches. The real run then says what is wrong, if anything is.
    if (!this.cost)
      await this.trial(weights, TRIAL_ROWS, inputs).catch((caught: unknown) => {
        if (isOverLimit(caught) || this.signal?.aborted) throw caught;
      });
    const { fixedMs = 0, msPerInputValue = 0 } = this.cost ?? {};
    return fixedMs + msPerInputValue * this.inputValueCount(inputs);
  }

  private inputValueCount(values: Values): number {
    return this.analyzed.inputs.reduce((count, { name }) => count + (values.get(name)?.data.length ?? 0), 1);
  }

  private async trace(inputs: Values, weights: Values, estimatedMs: number): Promise<Trace> {
    const { stored, varying, nodes } = this.analyzed;
    const made: Values =
      nodes.length > 0 ? await this.run(this.tracer, inputs, weights, estimatedMs) : new Map<string, Value>();
    const trace = new Trace(varying);
    const add = (name: string, value: TracedValue, numbers: () => number[]): void => {
      const isSmall = elementCount(value.shape) <= MAX_TRACED_NUMBERS;
      trace.values.set(name, { ...value, numbers: isSmall ? numbers() : undefined });
    };
    for (const [name, tensor] of stored) {
      add(name, { dtype: dtypeOf(tensor.dataType) ?? 'float32', shape: tensor.dims }, () => numbersOf(tensor));
    }
    const inputNames = namesOf(this.analyzed.inputs);
    const given = [...inputs].filter(([name]) => inputNames.includes(name));
    for (const [name, { dtype, shape, data }] of [...given, ...made])
      add(name, { dtype, shape }, () => toNumbers(data));
    const fromInputs = valuesReachedFrom(nodes, inputNames);
    const fixedNodes = nodes.filter((node) => !fromInputs.has(node.outputs[0]));
    const fixedMs = estimateMs(fixedNodes, trace);
    this.cost = { fixedMs, msPerInputValue: (estimateMs(nodes, trace) - fixedMs) / this.inputValueCount(inputs) };
    return trace;
  }

  private run(program: Program, values: Values, weights: Values, estimatedMs: number): Promise<Values> {
    return this.runner.run(program, feedsOf(program, values, weights), estimatedMs).catch((caught: unknown) => {
      throw this.explained(caught, values);
    });
  }

  private explained(caught: unknown, values: Values): FedbridgeError {
    return caught instanceof FedbridgeError ? caught : explainFailure(this.analyzed, caught, values);
  }
}

function ignore(): void {}
