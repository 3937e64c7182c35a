// The two ends of a backward run: feeding the outputs' gradients, and collecting the results.
import { elementCount, floatTensor, type FloatTensor, type Tensors } from '../../core/tensor.js';
import type { AnalyzedGraph } from '../analysis/analyzed-graph.js';
import { checkAgainstSpec, checkNamesKnown } from '../execution/checks.js';
import type { CompiledStep } from '../execution/compiled-step.js';
import type { Values } from '../runtime/sessions.js';
import { fromStart, type Shape } from '../format/shapes.js';

/** The gradient of an embedding table: `width` values for each of `rows`. */
export interface SparseGradient {
  rows: Int32Array;
  values: Float32Array;
  width: number;
}

function zeros(shape: Shape): FloatTensor {
  return floatTensor(shape, new Float32Array(elementCount(shape)));
}

/** An output that is given no gradient counts as zero. */
export function feedOutputGradients(
  { outputs }: AnalyzedGraph,
  compiled: CompiledStep,
  values: Values,
  outputGrads: Tensors,
): void {
  checkNamesKnown(Object.keys(outputGrads), outputs, 'output');
  for (const { name } of outputs) {
    const shape = values.get(name)?.shape ?? [];
    const isGiven = Object.hasOwn(outputGrads, name);
    const gradient = isGiven
      ? checkAgainstSpec({ name, dtype: 'float32', shape }, outputGrads[name], 'gradient of')
      : undefined;
    const seed = compiled.outputGradientInputs.get(name);
    if (seed) values.set(seed, gradient ?? zeros(shape));
  }
}

/** The gradient of an input or a dense weight; zero if the outputs do not depend on it. */
export function gradientOf(compiled: CompiledStep, values: Values, name: string, shape: Shape): FloatTensor {
  return (values.get(compiled.gradients.get(name) ?? '') as FloatTensor | undefined) ?? zeros(shape);
}

/** Copies, so that the caller may add noise to them: a weight's gradient can be the very same value. */
export function inputGradients(
  { gradientInputs }: AnalyzedGraph,
  compiled: CompiledStep,
  values: Values,
): Record<string, FloatTensor> {
  const entries = gradientInputs.map((name) => {
    const { shape, data } = gradientOf(compiled, values, name, values.get(name)?.shape ?? []);
    return [name, floatTensor(shape, data.slice())] as const;
  });
  return Object.fromEntries(entries);
}

/** Adds up the parts, so that each row stands once, in the order of its first appearance. */
export function sumRows(parts: SparseGradient[], width: number): SparseGradient {
  const places = new Map<number, number>();
  const sums = new Float32Array(parts.reduce((count, { values }) => count + values.length, 0));
  for (const { rows, values } of parts) {
    for (let i = 0; i < rows.length; i++) {
      let place = places.get(rows[i]);
      if (place === undefined) places.set(rows[i], (place = places.size));
      for (let k = 0; k < width; k++) sums[place * width + k] += values[i * width + k];
    }
  }
  return { rows: Int32Array.from(places.keys()), values: sums.subarray(0, places.size * width), width };
}

export function tableGradient(compiled: CompiledStep, values: Values, name: string, shape: Shape): SparseGradient {
  const width = elementCount(shape.slice(1));
  const parts = compiled.lookups
    .filter(({ table }) => table === name)
    .map((lookup) => {
      const indices = values.get(lookup.indices)?.data ?? [];
      const rows = new Int32Array(indices.length);
      for (let i = 0; i < rows.length; i++) rows[i] = fromStart(Number(indices[i]), shape[0]);
      return { rows, values: values.get(lookup.gradient)?.data as Float32Array, width };
    });
  return sumRows(parts, width);
}
