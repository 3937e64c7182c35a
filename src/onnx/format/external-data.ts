import { readFile, realpath, stat } from 'node:fs/promises';
import { dirname, isAbsolute, relative, resolve, sep } from 'node:path';
import { messageOf, systemCodeOf } from '../../core/errors.js';
import { formatBytes, quoted } from '../../core/text.js';
import type { Graph, OnnxTensor } from './messages.js';
import { subgraphsOf } from './nodes.js';

const EXTERNAL = 1;

/** Every tensor stored in a graph, at any depth. */
export function tensorsIn(graph: Graph): OnnxTensor[] {
  const inNodes = graph.nodes.flatMap((node) => [
    ...node.attributes.flatMap(({ tensor }) => tensor ?? []),
    ...subgraphsOf(node).flatMap(tensorsIn),
  ]);
  return [...graph.initializers, ...inNodes];
}

/** Protobuf, and so ONNX, cannot hold more in one file, and a trained model is saved as one. */
const MAX_FILE_BYTES = 2 ** 31 - 1;

/** Its message is a clause, followed by the sentence that says what to do. */
export class FileTooLargeError extends Error {}

/** A pipe or a device would never end. `subject` is what a message calls the file. */
export async function readRegularFile(path: string, subject = 'it'): Promise<Uint8Array> {
  const stats = await stat(path);
  if (!stats.isFile()) throw new Error('it is not a file');
  if (stats.size <= MAX_FILE_BYTES) return readFile(path);
  const fault = `${subject} is too large: it holds ${formatBytes(stats.size)}, and a model may hold 2 GiB at most`;
  throw new FileTooLargeError(`${fault}. Export a smaller model, for instance with narrower embedding tables`);
}

function isInside(folder: string, path: string): boolean {
  const way = relative(folder, path);
  return way.split(sep)[0] !== '..' && !isAbsolute(way);
}

async function readBeside(modelPath: string, location: string): Promise<Uint8Array> {
  const folder = await realpath(dirname(modelPath));
  const path = resolve(folder, location);
  try {
    if (isInside(folder, path) && isInside(folder, await realpath(path)))
      return await readRegularFile(path, `its data file ${quoted(location)}`);
  } catch (cause) {
    if (cause instanceof FileTooLargeError) throw cause;
    const fault = systemCodeOf(cause) === 'ENOENT' ? 'is missing' : `cannot be read: ${messageOf(cause)}`;
    throw new Error(`its data file ${quoted(location)} ${fault}. Copy that file beside the model`, { cause });
  }
  throw new Error(`its data file ${quoted(location)} lies outside the model's folder. Export the model as one file`);
}

/** Moves external data into its tensors, and returns the files read. Throws a plain Error that says what to do. */
export async function inlineExternalData(graph: Graph, modelPath: string): Promise<Uint8Array[]> {
  const files = new Map<string, Uint8Array>();
  for (const tensor of tensorsIn(graph).filter(({ dataLocation }) => dataLocation === EXTERNAL)) {
    const entries = new Map(tensor.externalData?.map(({ key, value }) => [key, value]));
    const location = entries.get('location') ?? '';
    const file = files.get(location) ?? (await readBeside(modelPath, location));
    files.set(location, file);
    const start = Number(entries.get('offset') ?? 0);
    const end = start + Number(entries.get('length') ?? file.length - start);
    if (!(start >= 0 && start <= end && end <= file.length)) {
      throw new Error(`its data file ${quoted(location)} is truncated. Copy that file again`);
    }
    Object.assign(tensor, { rawData: file.subarray(start, end), externalData: [], dataLocation: undefined });
  }
  return [...files.values()];
}
