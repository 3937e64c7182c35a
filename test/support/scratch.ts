import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { afterAll, onTestFinished } from 'vitest';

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

/** A directory that the tests of one file share. Call it outside any test. */
export function sharedScratch() {
  const dir = fs.mkdtempSync(path.join(os.tmpdir(), 'fedbridge-test-'));
  afterAll(() => fs.rmSync(dir, { recursive: true, force: true, maxRetries: 5 }));
  return dir;
}

/** Calls `make` once for each list of arguments, so that tests can share a costly result. */
export function memoized(make) {
  const results = new Map();
  return (...args) => {
    const key = JSON.stringify(args);
    if (!results.has(key)) results.set(key, make(...args));
    return results.get(key);
  };
}
