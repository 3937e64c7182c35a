import { FedbridgeError, invalidArgument } from '../../core/errors.js';
import { flagOf, formatBytes } from '../../core/text.js';
import { WASM_PAGE_BYTES, instantiateWasm, type WasmMemory } from '../../core/wasm.js';
import type { SparseGradient } from './gradients.js';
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
export interface ParameterBuffers {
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

function withDefaults(options: OptimizerOptions): Required<OptimizerOptions> {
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

/** The functions of `optimizer.as.ts`, which explains their arguments. */
type Kernels = Record<'sgd' | 'adagrad' | 'adam', (...addressesAndFactors: number[]) => void>;

const MAX_PAGES = 65_536;

/** The kernels, and arrays of the given lengths in the memory that they work on. */
function loadKernels(lengths: number[]): { kernels: Kernels; arrays: Float32Array[] } {
  const bytes = lengths.reduce((sum, length) => sum + 4 * length, 0);
  const pages = Math.ceil(bytes / WASM_PAGE_BYTES);
  if (pages > MAX_PAGES) {
    const fault = `The model's dense weights, gradients and optimizer state need ${formatBytes(bytes)}, and 4 GiB is the most.`;
    const advice = `Train a part of it with ${flagOf('freeze')}, or use ${flagOf('optimizer')} sgd.`;
    throw new FedbridgeError('INVALID_MODEL', `${fault} ${advice}`);
  }
  const { memory, ...kernels } = instantiateWasm<Kernels & { memory: WasmMemory }>('dist/onnx/training/optimizer.wasm');
  memory.grow(pages); // Only this once, since growing detaches the arrays.
  let end = 0;
  const arrays = lengths.map((length) => {
    end += 4 * length;
    return new Float32Array(memory.buffer, end - 4 * length, length);
  });
  return { kernels, arrays };
}

/** Updates one flat buffer of dense weights in place, and of each embedding table only the rows that have a gradient. */
export class Optimizer {
  readonly dense: ParameterBuffers;
  /** The caller fills this before each step. */
  readonly denseGradient: Float32Array;
  readonly tables: ParameterBuffers[];
  steps = 0;
  private readonly settings: Required<OptimizerOptions>;
  private readonly kernels: Kernels;
  private readonly scratch: ParameterBuffers;
  private readonly scratchGradient: Float32Array;

  /** `denseLength` is a whole number of vectors. */
  constructor(options: OptimizerOptions, denseLength: number, tables: Float32Array[]) {
    this.settings = withDefaults(options);
    const { moments } = OPTIMIZERS[this.settings.optimizer];
    const lengths = [denseLength, SCRATCH_LENGTH].flatMap((length) => filled(2 + moments, length));
    const { kernels, arrays } = loadKernels(lengths);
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

  /** Applies Adam's last change to a copy of the dense weights, so many times over. */
  repeatLastStep(weights: Float32Array, times: number): void {
    if (this.steps === 0) return;
    const [first, second] = this.dense.moments;
    const { rate, unbias } = this.adamFactors;
    for (let i = 0; i < weights.length; i++)
      weights[i] -= (times * rate * first[i]) / (Math.sqrt(second[i]) * unbias + 1e-8);
  }

  /** The bias corrections: of the first moment, taken into the rate, and of the second, as a factor on its root. */
  private get adamFactors(): { rate: number; unbias: number } {
    return { rate: this.settings.lr / (1 - 0.9 ** this.steps), unbias: (1 - 0.999 ** this.steps) ** -0.5 };
  }

  private clipScale(gradients: Float32Array[]): number {
    const { clipNorm } = this.settings;
    if (clipNorm === Infinity) return 1;
    const norm = Math.sqrt(gradients.reduce((sum, values) => sum + sumOfSquares(values), 0));
    return Math.min(1, clipNorm / (norm + 1e-6));
  }

  /** Rows are gathered, updated by the same kernel as the dense weights, and put back. */
  private updateRows(table: ParameterBuffers, { rows, values, width }: SparseGradient, scale: number): void {
    const tableBuffers = [table.weights, ...table.moments];
    const gathered = [this.scratch.weights, ...this.scratch.moments];
    const places = new Int32Array(values.length);
    for (let i = 0, at = 0; i < rows.length; i++) for (let k = 0; k < width; k++) places[at++] = rows[i] * width + k;
    for (let start = 0; start < values.length; start += SCRATCH_LENGTH) {
      const part = places.subarray(start, start + SCRATCH_LENGTH);
      this.scratchGradient.set(values.subarray(start, start + part.length));
      tableBuffers.forEach((buffer, slot) => gather(buffer, part, gathered[slot]));
      this.update(this.scratch, this.scratchGradient, 0, roundUpToVector(part.length), scale);
      tableBuffers.forEach((buffer, slot) => scatter(gathered[slot], part, buffer));
    }
  }

  private update(
    { weights, moments }: ParameterBuffers,
    gradient: Float32Array,
    start: number,
    end: number,
    scale: number,
  ): void {
    const { optimizer, lr, weightDecay } = this.settings;
    const addresses = [weights, gradient, ...moments].map(({ byteOffset }) => byteOffset + 4 * start);
    const place = [...addresses, 4 * (end - start)];
    if (optimizer === 'sgd' || optimizer === 'adagrad')
      return this.kernels[optimizer](...place, scale, weightDecay, lr);
    const [decay, shrink] = optimizer === 'adamw' ? [0, 1 - lr * weightDecay] : [weightDecay, 1];
    const { rate, unbias } = this.adamFactors;
    this.kernels.adam(...place, scale, decay, rate, unbias, shrink);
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
