// The files through which a job, and those who ask after it, find each other.
import { readlink } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { FedbridgeError } from '../../core/errors.js';
import { checkFormatVersion, privateTemporaryDirectory, writeAtomically } from '../../core/files.js';
import { liveDirectoryOf } from '../../core/net/local-socket.js';
import { deriveSeed } from '../../core/random.js';
import { readIfPresent } from '../store/files.js';
import { STORED_STATUS } from './job-status.js';
import type { JobStatus } from './job-status.js';

const STATUS_VERSION = 1;

export type StoredStatus = JobStatus & { pidNamespace?: string };

export function controlPaths(dir: string): Record<'socket' | 'running' | 'abortRequest' | 'ending', string> {
  const liveDir = liveDirectoryOf(dir);
  return {
    socket: join(liveDir, 'control'),
    /** A recent status, removed at an orderly end. Left behind, it tells of a job that died. */
    running: join(liveDir, 'running.json'),
    /** When the latest job was told to abort, in ms since 1970. */
    abortRequest: join(liveDir, 'abort'),
    ending: resolve(dir, 'status.json'),
  };
}

/**
 * Where a job that only reads `path`, such as `serve` with its run, answers instead. It lies among this user's temporary
 * files, since the path may be read-only, a symbolic link that is moved, or in use by a training run.
 */
export function readerDirectoryOf(path: string): string {
  return join(privateTemporaryDirectory('jobs'), deriveSeed(resolve(path)).toString('hex', 0, 8));
}

/** A pid from another container means another process here. Undefined on systems that have no such namespaces. */
export function ownPidNamespace(): Promise<string | undefined> {
  return readlink('/proc/self/ns/pid').catch(() => undefined);
}

export function serializeStatus(status: StoredStatus): string {
  return `${JSON.stringify({ formatVersion: STATUS_VERSION, ...status }, undefined, 2)}\n`;
}

export function storeStatus(path: string, status: StoredStatus): Promise<void> {
  return writeAtomically(path, serializeStatus(status));
}

export function parseStatus(path: string, text: string): StoredStatus {
  try {
    const parsed = JSON.parse(text) as { formatVersion?: unknown };
    checkFormatVersion(path, parsed.formatVersion, STATUS_VERSION);
    return STORED_STATUS.parse(parsed);
  } catch (cause) {
    if (cause instanceof FedbridgeError) throw cause;
    const message = `${path} does not hold a job's status. Check the directory; the next job there replaces the file.`;
    throw new FedbridgeError('INVALID_ARGUMENT', message, { cause });
  }
}

export async function loadStatus(path: string): Promise<StoredStatus | undefined> {
  const bytes = await readIfPresent(path);
  return bytes && parseStatus(path, bytes.toString());
}
