import { invalidArgument } from '../../core/errors.js';
import type { SparseGradient } from './gradients.js';
import { loadKernels, type Kernels } from './kernels.js';
import { inSlices } from '../runtime/slices.js';
import { filled, range } from '../format/shapes.js';

const OPTIMIZERS = {
  sgd: { moments: 0, lr: 0.05, weightDecay: 0 },
  adam: { moments: 2, lr: 0.003, weightDecay: 0 },
  adamw: { moments: 2, lr: 0.003, weightDecay: 0.01 },
  adagrad: { moments: 1, lr: 0.03, weightDecay: 0 },
};

export type OptimizerName = keyof typeof OPTIMIZERS;

export function defaultRate(optimizer: OptimizerName): number {
  return OPTIMIZERS[optimizer].lr;
}

export interface OptimizerOptions {
  /** As in PyTorch. Default `adam`. */
  optimizer?: OptimizerName;
  /** Default 0.003 for `adam` and `adamw`, 0.03 for `adagrad` and 0.05 for `sgd`. */
  lr?: number;
  /** Default 0.01 for `adamw`, and otherwise 0. */
  weightDecay?: number;
  /** The largest L2 norm of all this model's gradients together. Default: no clipping. */
  clipNorm?: number;
}

/** Weights, and the optimizer's moments for each of them. */
export interface Slots {
  weights: Float32Array;
  moments: Float32Array[];
}

/** Table rows are updated this many values at a time, in a scratch area that stays in the cache. */
const SCRATCH_LENGTH = 4096;

export function roundUpToVector(length: number): number {
  return Math.ceil(length / 4) * 4;
}

function sumOfSquares(values: Float32Array): number {
  let sum = 0;
  for (let i = 0; i < values.length; i++) sum += values[i] * values[i];
  return sum;
}

function settle(options: OptimizerOptions): Required<OptimizerOptions> {
  const { optimizer = 'adam', clipNorm = Infinity } = options;
  if (!Object.hasOwn(OPTIMIZERS, optimizer)) {
    throw invalidArgument(`There is no optimizer "${optimizer}". Choose from ${Object.keys(OPTIMIZERS).join(', ')}.`);
  }
  const { lr = OPTIMIZERS[optimizer].lr, weightDecay = OPTIMIZERS[optimizer].weightDecay } = options;
  for (const [name, value] of Object.entries({ lr, weightDecay })) {
    if (!(Number.isFinite(value) && value >= 0)) throw invalidArgument(`${name} must be 0 or more, not ${value}.`);
  }
  if (!(clipNorm > 0)) throw invalidArgument(`clipNorm must be above 0, not ${clipNorm}.`);
  return { optimizer, lr, weightDecay, clipNorm };
}

/** Updates one flat buffer of dense weights in place, and of each embedding table only the rows that have a gradient. */
export class Optimizer {
  readonly dense: Slots;
  /** The caller fills this before each step. */
  readonly denseGradient: Float32Array;
  readonly tables: Slots[];
  steps = 0;
  private readonly settings: Required<OptimizerOptions>;
  private readonly kernels: Kernels;
  private readonly scratch: Slots;
  private readonly scratchGradient: Float32Array;

  /** `denseLength` is a whole number of vectors. */
  constructor(options: OptimizerOptions, denseLength: number, tables: Float32Array[]) {
    this.settings = settle(options);
    const { moments } = OPTIMIZERS[this.settings.optimizer];
    const { kernels, arrays } = loadKernels([
      ...filled(2 + moments, denseLength),
      ...filled(2 + moments, SCRATCH_LENGTH),
    ]);
    const [dense, scratch] = [arrays.slice(0, 2 + moments), arrays.slice(2 + moments)];
    this.kernels = kernels;
    [this.denseGradient, this.scratchGradient] = [dense[0], scratch[0]];
    this.dense = { weights: dense[1], moments: dense.slice(2) };
    this.scratch = { weights: scratch[1], moments: scratch.slice(2) };
    this.tables = tables.map((weights) => ({
      weights,
      moments: range(moments).map(() => new Float32Array(weights.length)),
    }));
  }

  /** `sparse` has an entry for each table, in which no row repeats. */
  async step(sparse: SparseGradient[]): Promise<void> {
    this.steps++;
    const scale = this.clipScale([this.denseGradient, ...sparse.map(({ values }) => values)]);
    await inSlices(this.denseGradient.length, (start, end) =>
      this.update(this.dense, this.denseGradient, start, end, scale),
    );
    sparse.forEach((gradient, at) => this.updateRows(this.tables[at], gradient, scale));
  }

  private clipScale(gradients: Float32Array[]): number {
    const { clipNorm } = this.settings;
    if (clipNorm === Infinity) return 1;
    const norm = Math.sqrt(gradients.reduce((sum, values) => sum + sumOfSquares(values), 0));
    return Math.min(1, clipNorm / (norm + 1e-6));
  }

  /** Rows are gathered, updated by the same kernel as the dense weights, and put back. */
  private updateRows(table: Slots, { rows, values, width }: SparseGradient, scale: number): void {
    const homes = [table.weights, ...table.moments];
    const gathered = [this.scratch.weights, ...this.scratch.moments];
    const places = new Int32Array(values.length);
    for (let i = 0, at = 0; i < rows.length; i++) for (let k = 0; k < width; k++) places[at++] = rows[i] * width + k;
    for (let start = 0; start < values.length; start += SCRATCH_LENGTH) {
      const part = places.subarray(start, start + SCRATCH_LENGTH);
      this.scratchGradient.set(values.subarray(start, start + part.length));
      homes.forEach((home, slot) => gather(home, part, gathered[slot]));
      this.update(this.scratch, this.scratchGradient, 0, roundUpToVector(part.length), scale);
      homes.forEach((home, slot) => scatter(gathered[slot], part, home));
    }
  }

  private update({ weights, moments }: Slots, gradient: Float32Array, start: number, end: number, scale: number): void {
    const { optimizer, lr, weightDecay } = this.settings;
    const place = [
      ...[weights, gradient, ...moments].map(({ byteOffset }) => byteOffset + 4 * start),
      4 * (end - start),
    ];
    if (optimizer === 'sgd' || optimizer === 'adagrad')
      return this.kernels[optimizer](...place, scale, weightDecay, lr);
    const [decay, shrink] = optimizer === 'adamw' ? [0, 1 - lr * weightDecay] : [weightDecay, 1];
    this.kernels.adam(...place, scale, decay, lr / (1 - 0.9 ** this.steps), (1 - 0.999 ** this.steps) ** -0.5, shrink);
  }
}

function gather(from: Float32Array, places: Int32Array, to: Float32Array): void {
  // Touching every cache line in a short loop first lets the processor wait for many misses at once.
  for (let i = 0; i < places.length; i += 8) to[i] = from[places[i]];
  for (let i = 0; i < places.length; i++) to[i] = from[places[i]];
}

function scatter(from: Float32Array, places: Int32Array, to: Float32Array): void {
  for (let i = 0; i < places.length; i++) to[places[i]] = from[i];
}
