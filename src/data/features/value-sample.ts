import { Random } from '../../core/random.js';

const MAX_SAMPLE_SIZE = 2 ** 15;
const MIN_SAMPLE_SIZE = 2 ** 8;
/** The samples of one table together hold this many values (32 MiB), unless that would make each too small. */
const SAMPLE_BUDGET = 2 ** 22;

/** How many values to keep of each field, when there are this many fields. */
export function sampleSizeFor(fieldCount: number): number {
  return Math.max(MIN_SAMPLE_SIZE, Math.min(MAX_SAMPLE_SIZE, Math.floor(SAMPLE_BUDGET / fieldCount)));
}

/**
 * A uniform sample of any number of values in bounded memory (reservoir sampling), from which to take quantiles.
 * The same values in the same order give the same sample.
 */
export class ValueSample {
  /** These three cover every value, sampled or not. */
  count = 0;
  min = Infinity;
  max = -Infinity;
  private readonly values: number[] = [];
  private random?: Random;

  constructor(private readonly size: number) {}

  add(value: number): void {
    if (value < this.min) this.min = value;
    if (value > this.max) this.max = value;
    if (++this.count <= this.size) return void this.values.push(value);
    const slot = (this.random ??= new Random('sample')).below(this.count);
    if (slot < this.size) this.values[slot] = value;
  }

  sorted(): Float64Array {
    return new Float64Array(this.values).sort();
  }
}

/** How many of the sorted values are below `value`. */
export function countBelow(sorted: ArrayLike<number>, value: number): number {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** How many of the sorted values are at most `value`. */
export function countAtMost(sorted: ArrayLike<number>, value: number): number {
  let count = countBelow(sorted, value);
  while (count < sorted.length && sorted[count] === value) count++;
  return count;
}
