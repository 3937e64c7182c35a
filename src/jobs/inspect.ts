import { open } from 'node:fs/promises';
import { isPipe } from '../data/read/bytes.js';
import { inspectTable } from '../data/inspect.js';
import type { ReadOptions } from '../data/table/table.js';
import { inspectModel } from '../onnx/inspect.js';
import type { ParameterPatterns } from '../onnx/analysis/parameters.js';

/** An ONNX file opens with its IR version, field 1, and then another small field; no text file does. */
async function isModel(path: string): Promise<boolean> {
  if (/\.onnx$/i.test(path)) return true;
  // Looking at a pipe's first bytes would use them up.
  if (await isPipe(path)) return false;
  const file = await open(path).catch(() => undefined);
  const opening = Buffer.alloc(3);
  await file?.read(opening).catch(() => {});
  await file?.close();
  return opening[0] === 8 && opening[1] > 0 && opening[1] < 32 && opening[2] !== 0;
}

/** Describes a model, a data file, or a directory's first block. */
export async function inspect(path: string, options: ReadOptions & ParameterPatterns): Promise<string> {
  return (await isModel(path)) ? inspectModel(path, options) : inspectTable(path, options);
}
