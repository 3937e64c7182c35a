import { createHash } from 'node:crypto';
import { FedbridgeError, messageOf, systemCodeOf } from '../../core/errors.js';
import { bytesPerElement, elementCount, type TensorSpec } from '../../core/tensor.js';
import { printable, quoted } from '../../core/text.js';
import { FileTooLargeError, inlineExternalData, readRegularFile, tensorsIn } from '../format/external-data.js';
import { decodeModel, encodeModel, type Graph, type Model, type ValueInfo } from '../format/messages.js';
import { describeNode, namesOf, readsOf } from '../format/nodes.js';
import { dtypeOf, rawDataOf } from '../format/tensors.js';
import { lower } from './lowering.js';
import { findIndexRanges } from './table-rows.js';

/** An ONNX model in memory, with its external data. */
export interface ModelFile {
  /** What messages call it: its path, if it has one. */
  readonly name: string;
  readonly inputs: TensorSpec[];
  readonly outputs: TensorSpec[];
  /** SHA-256 of the model and its external data, in hex. */
  readonly digest: string;
  /** @internal */
  readonly model: Model;
}

/** `fault` is a clause, followed by the sentence that says what to do. */
export function invalidModel(name: string, fault: string, cause?: unknown): FedbridgeError {
  return new FedbridgeError('INVALID_MODEL', `Cannot use the model ${name}: ${fault}.`, { cause });
}

function specOf(modelName: string, { name = '', type }: ValueInfo, kind: 'input' | 'output'): TensorSpec {
  const dtype = dtypeOf(type?.tensor?.dataType);
  // An output of unknown rank passes as a matrix of unknown size, until a trial run shows its shape.
  const dims = type?.tensor?.shape?.dims ?? (kind === 'output' ? [{}, {}] : undefined);
  if (!dtype || !dims) {
    const fault = dtype ? 'declares no shape' : 'is not a tensor of numbers';
    throw invalidModel(modelName, `its ${kind} ${quoted(name)} ${fault}. Export it with numeric tensors of known rank`);
  }
  return { name, dtype, shape: dims.map(({ size }) => (size !== undefined && size > 0 ? size : null)) };
}

function findCorruption(graph: Graph): string | undefined {
  for (const tensor of tensorsIn(graph)) {
    const dtype = dtypeOf(tensor.dataType);
    const bytes = rawDataOf(tensor);
    const isWrongSize = dtype && bytes && bytes.length !== elementCount(tensor.dims) * bytesPerElement(dtype);
    if (isWrongSize || tensor.dims.some((size) => size < 0)) {
      return `the tensor ${quoted(tensor.name ?? '')} does not hold the values that its shape needs`;
    }
  }
  const defined = new Set([...namesOf(graph.inputs), ...namesOf(graph.initializers)]);
  for (const node of graph.nodes) {
    const missing = readsOf(node).find((name) => !defined.has(name));
    if (missing) return `${describeNode(node)} reads ${quoted(missing)}, which no earlier node makes`;
    const repeated = node.outputs.find((name) => name && defined.has(name));
    if (repeated) return `${quoted(repeated)} is made twice`;
    for (const name of node.outputs) defined.add(name);
  }
  if (graph.outputs.length === 0) return 'it has no output';
  const unmade = namesOf(graph.outputs).find((name) => !defined.has(name));
  return unmade === undefined ? undefined : `no node makes its output ${quoted(unmade)}`;
}

/** `files` are the bytes that the model came from. */
export function toModelFile(name: string, model: Model, files = [encodeModel(model)]): ModelFile {
  const { graph } = model;
  const corruption = findCorruption(graph);
  if (corruption) throw invalidModel(name, `${corruption}. Export it again`);
  const stored = new Set(namesOf(graph.initializers));
  const inputs = graph.inputs.filter((info) => !stored.has(info.name ?? '')).map((info) => specOf(name, info, 'input'));
  const lowered = lower(model);
  return {
    name,
    inputs: inputs.map((input) => {
      // An input with a mask holds padded lists, whose length makes no difference to the tables that they look up.
      const isPadded = input.shape.at(-1) === null && inputs.some(({ name }) => name === `${input.name}_mask`);
      const shape = isPadded ? input.shape.with(-1, 1) : input.shape;
      const tableRows = findIndexRanges(lowered, { ...input, shape })?.map(({ high }) => high);
      return tableRows ? { ...input, tableRows } : input;
    }),
    outputs: graph.outputs.map((info) => specOf(name, info, 'output')),
    digest: files.reduce((hash, file) => hash.update(file), createHash('sha256')).digest('hex'),
    model,
  };
}

function parse(path: string, bytes: Uint8Array): Model {
  try {
    return decodeModel(bytes);
  } catch (cause) {
    const isZip = bytes[0] === 0x50 && bytes[1] === 0x4b;
    const fault = isZip
      ? 'it is not an ONNX file but a zip archive, as torch.save writes. Export it with torch.onnx.export'
      : `it is truncated or not an ONNX file (${printable(messageOf(cause))}). Copy or export it again`;
    throw invalidModel(path, fault, cause);
  }
}

/** Reads an ONNX file. External data is read only from the model's own folder. */
export async function readModel(path: string): Promise<ModelFile> {
  const bytes = await readRegularFile(path).catch((cause: unknown) => {
    if (cause instanceof FileTooLargeError) throw invalidModel(path, cause.message, cause);
    const fault = systemCodeOf(cause) === 'ENOENT' ? 'there is no such file' : messageOf(cause);
    throw invalidModel(path, `${fault}. Check the path`, cause);
  });
  const model = parse(path, bytes);
  const dataFiles = await inlineExternalData(model.graph, path).catch((cause: unknown) => {
    throw invalidModel(path, messageOf(cause), cause);
  });
  return toModelFile(path, model, [bytes, ...dataFiles]);
}
