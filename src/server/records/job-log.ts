// What a job's processes print. When the file is full it replaces the one before it, so the newest lines are kept.
import { appendFileSync, renameSync, statSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { printable } from '../../core/text.js';

const MAX_FILE_BYTES = 2 ** 22;
const MAX_LINE_LENGTH = 10_000;

export function appendToLog(path: string, line: string): void {
  try {
    if ((statSync(path, { throwIfNoEntry: false })?.size ?? 0) >= MAX_FILE_BYTES) renameSync(path, `${path}.1`);
    appendFileSync(path, `${new Date().toISOString()} ${printable(line, MAX_LINE_LENGTH)}\n`, { mode: 0o600 });
  } catch {
    // A full disk is for the job's own writes to report.
  }
}

/** The text from an offset on, and the offset after it. A negative one counts from the end, to the next whole line. */
export async function readLog(path: string, from: number): Promise<{ text: string; next: number }> {
  const file = await open(path).catch(() => undefined);
  if (!file) return { text: '', next: 0 };
  try {
    const { size } = await file.stat();
    // An offset past the end is of the file before this one.
    const start = from < 0 ? Math.max(0, size + from) : from > size ? 0 : from;
    const { buffer, bytesRead } = await file.read(Buffer.alloc(size - start), 0, size - start, start);
    const firstLine = from < 0 && start > 0 ? buffer.indexOf('\n') + 1 : 0;
    return { text: buffer.toString('utf8', firstLine, bytesRead), next: start + bytesRead };
  } finally {
    await file.close();
  }
}
