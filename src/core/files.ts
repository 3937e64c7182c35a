import { lstatSync, mkdirSync, readFileSync } from 'node:fs';
import { open, rename, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { FedbridgeError, messageOf, systemCodeOf } from './errors.js';

/** The version of a stored file's first layout. A file says a later one only if it needs a newer reader. */
export const FORMAT_VERSION = 1;

/** Refuses a file in a later layout than `newest`, the last that its reader knows. */
export function checkFormatVersion(path: string, formatVersion: unknown, newest = FORMAT_VERSION): void {
  if (typeof formatVersion !== 'number' || formatVersion <= newest) return;
  throw new FedbridgeError(
    'INVALID_ARGUMENT',
    `${path} has formatVersion ${formatVersion}, and this fedbridge reads up to ${newest}. Upgrade fedbridge.`,
  );
}

export function isDiskFull(cause: unknown): boolean {
  return ['ENOSPC', 'EDQUOT', 'EFBIG'].includes(systemCodeOf(cause) ?? '');
}

export function writeFailure(path: string, cause: unknown): FedbridgeError {
  let reason = messageOf(cause);
  if (isDiskFull(cause)) reason = 'the disk is full. Free some space, then run the same command again.';
  if (systemCodeOf(cause) === 'ENOENT') reason = 'its folder does not exist, or has been deleted.';
  return new FedbridgeError('STORAGE_FAILED', `Cannot write ${path}: ${reason}`, { cause });
}

type Content = string | Uint8Array;

/** Writes a file for its owner alone. After a crash or a full disk it holds the old content or the new, whole. */
export async function writeAtomically(
  path: string,
  content: Content | Iterable<Content> | AsyncIterable<Content>,
): Promise<void> {
  const draftPath = `${path}.partial`;
  try {
    const draft = await open(draftPath, 'w', 0o600);
    try {
      const pieces = typeof content === 'string' || content instanceof Uint8Array ? [content] : content;
      for await (const piece of pieces) await draft.writeFile(piece);
      await draft.sync();
    } finally {
      await draft.close();
    }
    await rename(draftPath, path);
    await syncDirectory(dirname(path));
  } catch (cause) {
    await rm(draftPath, { force: true }).catch(() => {});
    throw cause instanceof FedbridgeError ? cause : writeFailure(path, cause);
  }
}

/** Adds a line to a file for its owner alone. If a crash has cut the last line short, that is ended first. */
export async function appendLine(path: string, line: string, { flush = true } = {}): Promise<void> {
  try {
    const file = await open(path, 'a+', 0o600);
    try {
      const { size } = await file.stat();
      const { buffer: last } = await file.read(Buffer.from('\n'), 0, 1, Math.max(0, size - 1));
      await file.appendFile(`${last.toString() === '\n' ? '' : '\n'}${line}\n`);
      if (flush) await file.datasync();
      if (size === 0) await syncDirectory(dirname(path));
    } finally {
      await file.close();
    }
  } catch (cause) {
    throw writeFailure(path, cause);
  }
}

/** Reads a file of settings. The error's message completes a sentence that has named the file. */
export function readJsonObject(path: string): Record<string, unknown> {
  const text = new TextDecoder().decode(readFileSync(path));
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch (cause) {
    // A parser's message quotes the file, which may hold a token.
    const position = / at position (\d+)/.exec(messageOf(cause))?.[1];
    const place = position ? ` on line ${text.slice(0, Number(position)).split('\n').length}` : '';
    const advice = 'JSON needs double quotes, and allows no comment and no comma before a closing bracket.';
    throw new Error(text.trim() === '' ? 'it is empty.' : `it is not JSON${place}. ${advice}`);
  }
  if (typeof json === 'object' && json !== null && !Array.isArray(json)) return json as Record<string, unknown>;
  throw new Error('it must be an object.');
}

export async function syncDirectory(path: string): Promise<void> {
  if (process.platform === 'win32') return; // Windows cannot open a directory.
  const directory = await open(path, 'r');
  await directory.sync().finally(() => directory.close());
}

/** A temporary directory that all of this user's processes share. Throws if anyone else could enter it. */
export function privateTemporaryDirectory(purpose: string): string {
  const uid = process.getuid?.();
  const dir = join(tmpdir(), `fedbridge-${purpose}-${uid}`);
  mkdirSync(dir, { recursive: true, mode: 0o700 });
  const stats = lstatSync(dir);
  if (!stats.isDirectory() || stats.uid !== uid || stats.mode & 0o077) throw new Error(`${dir} is not private`);
  return dir;
}
