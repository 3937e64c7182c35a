// Checks of the tensors that a caller gives, and the message for a run that fails all the same.
import { FedbridgeError, invalidArgument, messageOf } from '../../core/errors.js';
import { checkTensor, formatShape, type Tensor, type TensorSpec } from '../../core/tensor.js';
import { printable, quoted } from '../../core/text.js';
import type { AnalyzedGraph } from '../analysis/analyzed-graph.js';
import { DYNAMIC_BATCH_ADVICE } from '../analysis/export-warnings.js';
import { invalidModel } from '../analysis/model-file.js';
import type { IndexRange } from '../analysis/table-rows.js';
import { namesOf } from '../format/nodes.js';
import type { Value, Values } from '../runtime/sessions.js';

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
export function checkAgainstSpec({ name, dtype, shape }: TensorSpec, tensor: Tensor | undefined, role: string): Value {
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

/** Turns an error of ONNX Runtime into one that says whether the model or its inputs are at fault. */
export function explainFailure({ name, inputs }: AnalyzedGraph, cause: unknown, values: Values): FedbridgeError {
  // The runtime's messages quote its own source files and C++ signatures.
  const message = printable(
    messageOf(cause)
      .replace(/\S+\.(cc|h):\d+ (.*?\)(?: const)? )?/g, '')
      .trim(),
  );
  const badInput = (text: string): FedbridgeError => new FedbridgeError('INVALID_ARGUMENT', text, { cause });
  if (/out of data bounds|invalid indice/i.test(message)) {
    return badInput(`An index is out of range (${message}). Keep each index below the number of rows in its table.`);
  }
  const given = inputs.map((input) => ({ ...input, ...values.get(input.name) }));
  const shapes = given.map((input) => `${quoted(input.name)} ${formatShape(input.shape)}`).join(', ');
  if (new Set(given.flatMap(({ shape }, at) => (inputs[at].shape[0] === null && shape[0]) || [])).size > 1) {
    return badInput(`The inputs have different numbers of rows: ${shapes}. Give them the same batch.`);
  }
  if (/failed to allocate|bad_alloc|integer overflow/i.test(message)) {
    return invalidModel(
      name,
      `it asks for more memory than there is, on ${shapes}. Look for a size that is far too large, or use smaller batches`,
      cause,
    );
  }
  const advice = /Reshape/.test(message)
    ? `If a batch size is built in, ${DYNAMIC_BATCH_ADVICE}`
    : 'Check that ONNX Runtime can run the file, and export it again';
  return invalidModel(name, `it does not run on ${shapes} (${message}). ${advice}`, cause);
}
