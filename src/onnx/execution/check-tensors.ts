import { invalidArgument } from '../../core/errors.js';
import { checkTensor, formatShape, type Tensor, type TensorSpec } from '../../core/tensor.js';
import { quoted } from '../../core/text.js';
import { namesOf } from '../format/nodes.js';
import type { Value } from '../runtime/sessions.js';
import type { IndexRange } from '../analysis/table-rows.js';

export function checkNamesKnown(
  names: readonly string[],
  specs: readonly TensorSpec[],
  kind: 'input' | 'output',
): void {
  const unknown = names.find((name) => !specs.some((spec) => spec.name === name));
  if (unknown === undefined) return;
  throw invalidArgument(
    `The model has no ${kind} ${quoted(unknown)}. It has ${namesOf(specs).map(quoted).join(', ')}.`,
  );
}

/** `role` is how a message calls the tensor, such as "input". */
export function checked({ name, dtype, shape }: TensorSpec, tensor: Tensor | undefined, role: string): Value {
  if (tensor === undefined)
    throw invalidArgument(`The ${role} ${quoted(name)} is missing. Give it as ${dtype} ${formatShape(shape)}.`);
  checkTensor(name, tensor);
  const fits =
    tensor.shape.length === shape.length && shape.every((size, axis) => size === null || size === tensor.shape[axis]);
  if (tensor.dtype === dtype && fits) return tensor as Value;
  const given = `${tensor.dtype} ${formatShape(tensor.shape)}`;
  throw invalidArgument(`The ${role} ${quoted(name)} must be ${dtype} ${formatShape(shape)}, but is ${given}.`);
}

/** The runtime alone would miss a negative index, and one that strays into another column's part of a shared table. */
export function checkIndices(name: string, { data }: Value, ranges: readonly IndexRange[]): void {
  for (let at = 0; at < data.length; at++) {
    const column = at % ranges.length;
    const { low, high, isExact } = ranges[column];
    const index = Number(data[at]);
    if (!isExact || (index >= low && index < high)) continue;
    const fault = `Column ${column} of the input ${quoted(name)} holds ${index}, but its embedding table takes ${low} to ${high - 1}`;
    throw invalidArgument(`${fault}. Number its categories within that range, or export a larger table.`);
  }
}
