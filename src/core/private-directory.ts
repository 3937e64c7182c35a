import { lstatSync, mkdirSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** A temporary directory that all of this user's processes share. Throws if anyone else could enter it. */
export function privateTemporaryDirectory(purpose: string): string {
  const uid = process.getuid?.();
  const dir = join(tmpdir(), `fedbridge-${purpose}-${uid}`);
  mkdirSync(dir, { recursive: true, mode: 0o700 });
  const stats = lstatSync(dir);
  if (!stats.isDirectory() || stats.uid !== uid || stats.mode & 0o077) throw new Error(`${dir} is not private`);
  return dir;
}
