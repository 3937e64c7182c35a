import { open, stat } from 'node:fs/promises';
import { blockPath, listBlocks } from '../data/read/blocks.js';
import { inspectTable } from '../data/inspect.js';
import type { ReadOptions } from '../data/table/table.js';
import { inspectModel } from '../onnx/inspect.js';
import type { ParameterPatterns } from '../onnx/analysis/parameters.js';

/** An ONNX file opens with its IR version, field 1, and then another small field; no text file does. */
async function isModel(path: string): Promise<boolean> {
  if (/\.onnx$/i.test(path)) return true;
  const file = await open(path).catch(() => undefined);
  const opening = Buffer.alloc(3);
  await file?.read(opening).catch(() => {});
  await file?.close();
  return opening[0] === 8 && opening[1] > 0 && opening[1] < 32 && opening[2] !== 0;
}

/** Describes a model, a data file, or a directory's first block. */
export async function inspect(path: string, options: ReadOptions & ParameterPatterns): Promise<string> {
  if (!(await stat(path).catch(() => undefined))?.isDirectory()) {
    return (await isModel(path)) ? inspectModel(path, options) : inspectTable(path, options);
  }
  const ids = await listBlocks(path);
  const first = await inspectTable((await blockPath(path, ids[0])) ?? path, { ...options, duplicates: 'keep' });
  return `${path} holds ${ids.length} blocks. The first settles how all are read.\n${first}`;
}
