import { FedbridgeError, messageOf } from '../../core/errors.js';
import { formatShape } from '../../core/tensor.js';
import { printable, quoted } from '../../core/text.js';
import type { Blueprint } from '../analysis/analyzed-graph.js';
import { DYNAMIC_BATCH_ADVICE } from '../analysis/export-faults.js';
import { invalidModel } from '../analysis/model-file.js';
import type { Values } from '../runtime/sessions.js';

/** Turns an error of ONNX Runtime into one that says whether the model or its inputs are at fault. */
export function explainFailure({ name, inputs }: Blueprint, cause: unknown, values: Values): FedbridgeError {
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
  const advice = /Reshape/.test(message)
    ? `If a batch size is built in, ${DYNAMIC_BATCH_ADVICE}`
    : 'Check that ONNX Runtime can run the file, and export it again';
  return invalidModel(name, `it does not run on ${shapes} (${message}). ${advice}`, cause);
}
