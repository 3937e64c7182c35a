// Dense weights lie end to end in one buffer, which the optimizer updates in place. Embedding tables are kept apart.
import { invalidArgument } from '../../core/errors.js';
import { bytesOf, elementCount, floatTensor, type Tensors } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import { initialValues, type AnalyzedGraph, type Weight } from '../analysis/analyzed-graph.js';
import { gradientOf, sumRows, tableGradient, type SparseGradient } from './gradients.js';
import { Optimizer, roundUpToVector, type OptimizerOptions } from './optimizer.js';
import type { CompiledStep } from '../execution/compiled-step.js';
import type { Values } from '../runtime/sessions.js';
import { copyInSlices } from '../runtime/slices.js';

/** What one step is about to apply. */
export interface Gradients {
  /** The gradients of all dense weights, end to end. */
  dense: Float32Array;
  /** One entry for each embedding table. */
  sparse: SparseGradient[];
  /** BatchNormalization's running statistics, with this batch taken in. */
  statistics: Float32Array;
}

/** The weights as they stood between two steps. */
export interface WeightVersion {
  dense: Float32Array;
  statistics: Float32Array;
  byName: Values;
  /** The passes that were computed with it and have not been stepped. */
  passCount: number;
}

type Arrays = Record<string, Float32Array>;

export function asTensors(arrays: Arrays): Tensors {
  return Object.fromEntries(Object.entries(arrays).map(([name, data]) => [name, floatTensor([data.length], data)]));
}

/** Copies all of the arrays or, if one does not fit, none. `lengths` maps a length to a shorter one that also fits. */
function fill(arrays: Arrays, tensors: Tensors, lengths: ReadonlyMap<number, number>): void {
  const sources = Object.entries(arrays).map(([name, array]) => {
    const data = tensors[name]?.data;
    if (data instanceof Float32Array && [array.length, lengths.get(array.length)].includes(data.length)) return data;
    const advice = 'Use the model, optimizer and frozen weights that it was saved with.';
    throw invalidArgument(`The saved state's ${quoted(name)} does not fit this model. ${advice}`);
  });
  Object.values(arrays).forEach((array, at) => array.set(sources[at]));
}

/** Holds a model's weights and optimizer, and earlier versions of the weights for as long as a pass needs them. */
export class WeightStore {
  readonly optimizer: Optimizer;
  current: WeightVersion;
  private readonly dense: Weight[];
  private readonly tables: Weight[];
  private readonly placeholders: Weight[];
  /** From the dense buffer's length to its length in an older checkpoint, which lacks the weights at its end. */
  private readonly oldLengths: Map<number, number>;
  private readonly offsets = new Map<string, number>();

  constructor(
    private readonly analyzed: AnalyzedGraph,
    options: OptimizerOptions,
  ) {
    const ofKind = (...wanted: Weight['kind'][]): Weight[] =>
      [...analyzed.weights.values()].filter(({ kind }) => wanted.includes(kind));
    [this.dense, this.tables, this.placeholders] = [
      ofKind('dense', 'placeholder'),
      ofKind('table'),
      ofKind('placeholder'),
    ];
    const tables = this.tables.map(initialValues);
    const older = this.dense.filter((weight) => !weight.isMissingFromOldState);
    const denseLength = this.layOut([...older, ...this.dense.filter((weight) => weight.isMissingFromOldState)]);
    this.oldLengths = new Map([[denseLength, this.layOut(older)]]);
    this.optimizer = new Optimizer(options, denseLength, tables);
    const statistics = new Float32Array(this.layOut(ofKind('statistic')));
    const unversioned: Values = new Map([
      ...this.tables.map(({ name, shape }, at) => [name, floatTensor(shape, tables[at])] as const),
      ...ofKind('frozen').map((weight) => [weight.name, floatTensor(weight.shape, initialValues(weight))] as const),
    ]);
    this.current = this.makeVersion(this.optimizer.dense.weights, statistics, unversioned);
    for (const { name, initial } of [...this.dense, ...ofKind('statistic')]) {
      bytesOf(this.current.byName.get(name)?.data as Float32Array).set(initial);
    }
  }

  /** Gathers what a finished backward run computed; without one, the gradients are zero. */
  async collect(run?: { compiled: CompiledStep; values: Values }): Promise<Gradients> {
    const dense = this.optimizer.denseGradient;
    const statistics = this.current.statistics.slice();
    if (!run) {
      const sparse = this.tables.map(({ shape }) => sumRows([], elementCount(shape.slice(1))));
      return { dense: dense.fill(0), sparse, statistics };
    }
    const { compiled, values } = run;
    for (const { name, shape } of this.dense) {
      const pause = copyInSlices(gradientOf(compiled, values, name, shape).data, dense, this.offsets.get(name));
      if (pause) await pause;
    }
    for (const { running, batch, momentum, correction } of compiled.statistics) {
      const offset = this.offsets.get(running);
      if (offset === undefined) continue;
      (values.get(batch)?.data as Float32Array).forEach((value, channel) => {
        statistics[offset + channel] = momentum * statistics[offset + channel] + (1 - momentum) * correction * value;
      });
    }
    const sparse = this.tables.map(({ name, shape }) => tableGradient(compiled, values, name, shape));
    return { dense, sparse, statistics };
  }

  /** Checks sparse gradients that came from outside, and adds up any rows that repeat. */
  checkAndMerge(sparse: SparseGradient[]): SparseGradient[] {
    return this.tables.map(({ name, shape }, at) => {
      const width = elementCount(shape.slice(1));
      const gradient = sparse.at(at);
      const fits = gradient && gradient.values.length === gradient.rows.length * width;
      if (fits && gradient.rows.every((row) => row >= 0 && row < shape[0])) return sumRows([gradient], width);
      throw invalidArgument(`The reduced gradient of ${quoted(name)} does not fit that table.`);
    });
  }

  async apply({ sparse, statistics }: Gradients): Promise<void> {
    this.stash();
    // Weight decay would change the placeholders, although their gradient is zero.
    const fixed = this.placeholders.map(({ name }) => this.current.byName.get(name)?.data as Float32Array);
    const copies = fixed.map((values) => values.slice());
    await this.optimizer.step(sparse);
    fixed.forEach((values, at) => values.set(copies[at]));
    this.current.statistics.set(statistics);
  }

  /** Views of everything that `model.onnx` is made from. */
  weightArrays(): Arrays {
    const { dense, statistics } = this.current;
    const tables = this.optimizer.tables.map(({ weights }, at) => [`table${at}`, weights] as const);
    return { dense, statistics, ...Object.fromEntries(tables) };
  }

  /** The same, with the optimizer's moments. */
  stateArrays(): Arrays {
    const moments = [this.optimizer.dense, ...this.optimizer.tables].flatMap((slots) => slots.moments);
    return { ...this.weightArrays(), ...Object.fromEntries(moments.map((moment, at) => [`moment${at}`, moment])) };
  }

  /** Overwrites `arrays`, which are this store's own. */
  overwrite(arrays: Arrays, tensors: Tensors): void {
    this.stash();
    fill(arrays, tensors, this.oldLengths);
  }

  /** A copy of the weights as they would be if Adam's last step were repeated. Tables stay as they are. */
  expectedAfter(stepCount: number): WeightVersion {
    const version = this.copyOfCurrent();
    this.optimizer.repeatLastStep(version.dense, stepCount);
    return version;
  }

  savedVersion(tensors: Tensors): WeightVersion {
    const version = this.copyOfCurrent();
    fill({ dense: version.dense, statistics: version.statistics }, tensors, this.oldLengths);
    return version;
  }

  /** Before the weights change, passes in flight get a copy. Their backward runs never read a table. */
  private stash(): void {
    const version = this.current;
    if (version.passCount === 0) return;
    const copy = this.copyOfCurrent();
    this.current = { ...version, passCount: 0 };
    Object.assign(version, copy, { passCount: version.passCount });
  }

  private copyOfCurrent(): WeightVersion {
    const { dense, statistics, byName } = this.current;
    return this.makeVersion(dense.slice(), statistics.slice(), byName);
  }

  private makeVersion(dense: Float32Array, statistics: Float32Array, others: Values): WeightVersion {
    const byName = new Map(others);
    for (const { name, kind, shape } of this.analyzed.weights.values()) {
      const offset = this.offsets.get(name);
      if (offset === undefined) continue;
      const buffer = kind === 'statistic' ? statistics : dense;
      byName.set(name, floatTensor(shape, buffer.subarray(offset, offset + elementCount(shape))));
    }
    return { dense, statistics, byName, passCount: 0 };
  }

  /** Gives each weight its place in a flat buffer, on a vector boundary, and returns the buffer's length. */
  private layOut(weights: Weight[]): number {
    return weights.reduce((offset, { name, shape }) => {
      this.offsets.set(name, offset);
      return offset + roundUpToVector(elementCount(shape));
    }, 0);
  }
}
