import { FedbridgeError } from '../../core/errors.js';
import type { DType } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import type { Shape } from './shapes.js';

export interface TracedValue {
  dtype: DType;
  shape: Shape;
  /** Kept for values small enough to be axes, bounds or sizes. */
  numbers?: number[];
}

/** What one forward run showed of every value. It stands in for shape inference, and holds for inputs of those shapes. */
export class Trace {
  readonly values = new Map<string, TracedValue>();
  /** The means that training mode takes from the batch, in place of running ones. */
  readonly batchMeans = new Set<string>();

  /** `varying` names the values that change from batch to batch. */
  constructor(private readonly varying: ReadonlySet<string>) {}

  isFixed(name: string): boolean {
    return !this.varying.has(name);
  }

  shapeOf(name: string): Shape {
    return this.values.get(name)?.shape ?? this.missing(name);
  }

  numbersOf(name: string): number[] {
    return this.values.get(name)?.numbers ?? this.missing(name);
  }

  private missing(name: string): never {
    throw new FedbridgeError('INTERNAL', `The value ${quoted(name)} was not traced.`);
  }
}
