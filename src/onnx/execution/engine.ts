import { FedbridgeError } from '../../core/errors.js';
import { elementCount, type TensorSpec } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import type { Blueprint } from '../analysis/analyzed-graph.js';
import { namesOf, operatorOf, valuesReachedFrom } from '../format/nodes.js';
import { dtypeOf, numbersOf, toNumbers, zerosOf, type OnnxDType } from '../format/tensors.js';
import { contextOf, dialectOf, makePlan, type Plan, type Stage } from './plan.js';
import { makeProgram } from './programs.js';
import { explainFailure } from './run-failure.js';
import { Recent } from '../runtime/recent.js';
import { Runner } from '../runtime/runner.js';
import type { Program, Value, Values } from '../runtime/sessions.js';
import { Trace, type TracedValue } from '../format/trace.js';
import { estimateMs, weightsMs } from './work.js';

const MAX_PLANS = 64;
const MAX_TRACED_NUMBERS = 64;
const TRIAL_ROWS = 2;

export function shapesKey(specs: readonly TensorSpec[], values: Values): string {
  return specs.map(({ name }) => values.get(name)?.shape.join()).join(' ');
}

/** Runs a blueprint: in inference mode, or stage by stage from a plan made for the shapes at hand. */
export class Engine {
  readonly runner: Runner;
  private readonly inference: Program;
  /** Puts out every value. */
  private readonly tracer: Program;
  private readonly plans = new Recent<Plan>(MAX_PLANS);
  /** What a forward run costs, as of the last trace. */
  private cost: { fixedMs: number; msPerInputValue: number } | undefined;

  constructor(
    private readonly blueprint: Blueprint,
    threads: number,
  ) {
    const { nodes } = blueprint;
    const [dialect, context] = [dialectOf(blueprint), contextOf(blueprint)];
    const tensorNodes = nodes.filter((node) => !/^(SplitToSequence|Sequence(?!At|Length).*)$/.test(operatorOf(node)));
    const everyValue = tensorNodes.flatMap((node) => node.outputs).filter((name) => name !== '');
    this.runner = new Runner(threads);
    this.inference = makeProgram(nodes, namesOf(blueprint.outputs), dialect, context);
    this.tracer = { ...makeProgram(nodes, everyValue, dialect, context), isOptimized: false };
  }

  /** Tries the model, if its inputs' widths are known, and fills in the output sizes that its exporter left open. */
  async settleOutputs(weights: Values): Promise<TensorSpec[]> {
    const { inputs, outputs } = this.blueprint;
    const hasOpenWidth = ({ shape }: TensorSpec): boolean => shape.includes(null, 1);
    if (inputs.some(hasOpenWidth)) return outputs;
    const few = await this.trial(weights, TRIAL_ROWS);
    const more = outputs.some(hasOpenWidth) ? await this.trial(weights, TRIAL_ROWS + 1) : few;
    return outputs.map((output) => {
      const isSteady = (size: number, axis: number): boolean => axis > 0 && size === more.shapeOf(output.name)[axis];
      return { ...output, shape: few.shapeOf(output.name).map((size, axis) => (isSteady(size, axis) ? size : null)) };
    });
  }

  /** Traces a few rows of zeros, which shows that the model runs and how much work a row is. */
  private async trial(weights: Values, rows: number, like?: Values): Promise<Trace> {
    const zeros = this.blueprint.inputs.map(({ name, dtype, shape: declared }): [string, Value] => {
      const shape = declared.map((size, axis) => size ?? (axis === 0 ? rows : (like?.get(name)?.shape[axis] ?? 1)));
      return [name, { dtype, shape, data: zerosOf(dtype as OnnxDType, shape) }];
    });
    return this.trace(new Map(zeros), weights, weightsMs(this.blueprint));
  }

  async infer(inputs: Values, weights: Values): Promise<Values> {
    return this.run(this.inference, inputs, weights, await this.forwardMs(inputs, weights));
  }

  planFor(inputs: Values, weights: Values): Plan | Promise<Plan> {
    const key = shapesKey(this.blueprint.inputs, inputs);
    return this.plans.get(key) ?? this.addPlan(key, inputs, weights);
  }

  /** Adds the stage's results to `values`. */
  runStage({ program, estimatedMs }: Stage, values: Values, weights: Values): Promise<void> | undefined {
    const keep = (made: Values): void => made.forEach((value, name) => values.set(name, value));
    return program && this.run(program, values, weights, estimatedMs).then(keep);
  }

  private async addPlan(key: string, inputs: Values, weights: Values): Promise<Plan> {
    const plan = makePlan(this.blueprint, await this.trace(inputs, weights, await this.forwardMs(inputs, weights)));
    this.plans.set(key, plan);
    return plan;
  }

  private async forwardMs(inputs: Values, weights: Values): Promise<number> {
    // The trial fails for a model that takes only certain batches. The real run then says what is wrong, if anything is.
    if (!this.cost) await this.trial(weights, TRIAL_ROWS, inputs).catch(() => {});
    const { fixedMs = 0, msPerInputValue = 0 } = this.cost ?? {};
    return fixedMs + msPerInputValue * this.inputValueCount(inputs);
  }

  private inputValueCount(values: Values): number {
    return this.blueprint.inputs.reduce((count, { name }) => count + (values.get(name)?.data.length ?? 0), 1);
  }

  private async trace(inputs: Values, weights: Values, estimatedMs: number): Promise<Trace> {
    const { stored, varying, nodes } = this.blueprint;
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
    const inputNames = namesOf(this.blueprint.inputs);
    const given = [...inputs].filter(([name]) => inputNames.includes(name));
    for (const [name, { dtype, shape, data }] of [...given, ...made])
      add(name, { dtype, shape }, () => toNumbers(data));
    const fromInputs = valuesReachedFrom(nodes, inputNames);
    const fixedMs = estimateMs(
      nodes.filter((node) => !fromInputs.has(node.outputs[0])),
      trace,
    );
    this.cost = { fixedMs, msPerInputValue: (estimateMs(nodes, trace) - fixedMs) / this.inputValueCount(inputs) };
    return trace;
  }

  private run(program: Program, values: Values, weights: Values, estimatedMs: number): Promise<Values> {
    const feeds = program.inputs.map((name) => {
      const value = weights.get(name) ?? values.get(name);
      if (!value) throw new FedbridgeError('INTERNAL', `The value ${quoted(name)} was not computed.`);
      return value;
    });
    return this.runner.run(program, feeds, estimatedMs).catch((caught: unknown) => {
      throw caught instanceof FedbridgeError ? caught : explainFailure(this.blueprint, caught, values);
    });
  }
}
