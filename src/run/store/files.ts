import { readFile, realpath } from 'node:fs/promises';
import { join } from 'node:path';
import { FedbridgeError, messageOf, systemCodeOf } from '../../core/errors.js';
import { writeAtomically } from '../../core/files.js';

/** What a finished run leaves in its directory. */
export const RUN_FILES = {
  model: 'model.onnx',
  baseline: 'baseline.onnx',
  preprocess: 'preprocess.json',
  metrics: 'metrics.jsonl',
  summary: 'summary.json',
  report: 'report.html',
  scorecard: 'scorecard.csv',
  scorecardBins: 'scorecard-bins.csv',
  ledger: 'disclosures.jsonl',
} as const;

export async function readIfPresent(path: string): Promise<Buffer | undefined> {
  try {
    return await readFile(path);
  } catch (cause) {
    if (['ENOENT', 'ENOTDIR'].includes(systemCodeOf(cause) ?? '')) return undefined;
    throw new FedbridgeError('STORAGE_FAILED', `Cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
}

/** Whether a run in this directory would write over the file. */
export async function isModelOf(runDir: string, path: string): Promise<boolean> {
  const [given, dir] = await Promise.all([path, runDir].map((one) => realpath(one).catch(() => undefined)));
  return dir !== undefined && given === join(dir, RUN_FILES.model);
}

/** So that running a finished job again touches nothing. */
export async function writeIfChanged(path: string, content: string | Uint8Array): Promise<void> {
  const bytes = typeof content === 'string' ? Buffer.from(content) : content;
  if (!(await readIfPresent(path))?.equals(bytes)) await writeAtomically(path, bytes);
}

export function toJsonText(value: unknown): string {
  return `${JSON.stringify(value, undefined, 2)}\n`;
}
