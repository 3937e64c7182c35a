import { readFile, realpath, stat } from 'node:fs/promises';
import { dirname, isAbsolute, relative, resolve, sep } from 'node:path';
import { messageOf, systemCodeOf } from '../../core/errors.js';
import { quoted } from '../../core/text.js';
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

/** A pipe or a device would never end. */
export async function readRegularFile(path: string): Promise<Uint8Array> {
  if (!(await stat(path)).isFile()) throw new Error('it is not a file');
  return readFile(path);
}

function isInside(folder: string, path: string): boolean {
  const way = relative(folder, path);
  return way.split(sep)[0] !== '..' && !isAbsolute(way);
}

async function readBeside(modelPath: string, location: string): Promise<Uint8Array> {
  const folder = await realpath(dirname(modelPath));
  const path = resolve(folder, location);
  try {
    if (isInside(folder, path) && isInside(folder, await realpath(path))) return await readRegularFile(path);
  } catch (cause) {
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
