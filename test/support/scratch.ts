import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { onTestFinished } from 'vitest';

/** A directory that is removed when the current test ends. */
export function scratch() {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), 'fedbridge-test-'));
  onTestFinished(() => fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  return dir;
}

export function scratchFile(content, name = 'data.csv') {
  const file = path.join(scratch(), name);
  fs.writeFileSync(file, content);
  return file;
}

export const fixture = (...parts) => path.join(import.meta.dirname, '..', 'fixtures', ...parts);
