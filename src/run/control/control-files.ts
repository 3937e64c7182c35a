// The files through which a job, and those who ask after it, find each other.
import { readFile, readlink } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { FedbridgeError, messageOf, systemCodeOf } from '../../core/errors.js';
import { checkFormatVersion, FORMAT_VERSION, writeAtomically } from '../../core/files.js';
import { liveDirectoryOf } from '../../core/net/local-socket.js';
import type { JobStatus } from './job-status.js';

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

/** A pid from another container means another process here. Undefined on systems that have no such namespaces. */
export function ownPidNamespace(): Promise<string | undefined> {
  return readlink('/proc/self/ns/pid').catch(() => undefined);
}

export async function readIfPresent(path: string): Promise<string | undefined> {
  try {
    return await readFile(path, 'utf8');
  } catch (cause) {
    if (['ENOENT', 'ENOTDIR'].includes(systemCodeOf(cause) ?? '')) return undefined;
    throw new FedbridgeError('INVALID_ARGUMENT', `Cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
}

export function serializeStatus(status: StoredStatus): string {
  return `${JSON.stringify({ formatVersion: FORMAT_VERSION, ...status }, undefined, 2)}\n`;
}

export function storeStatus(path: string, status: StoredStatus): Promise<void> {
  return writeAtomically(path, serializeStatus(status));
}

export async function parseStatus(path: string, text: string): Promise<StoredStatus> {
  // Only `status` and `abort` pay for loading the schema's library.
  const { statusSchema } = await import('./status-schema.js');
  try {
    const parsed = JSON.parse(text) as { formatVersion?: unknown };
    checkFormatVersion(path, parsed.formatVersion);
    return statusSchema.parse(parsed);
  } catch (cause) {
    if (cause instanceof FedbridgeError) throw cause;
    const message = `${path} does not hold a job's status. Check the directory; the next job there replaces the file.`;
    throw new FedbridgeError('INVALID_ARGUMENT', message, { cause });
  }
}

export async function loadStatus(path: string): Promise<StoredStatus | undefined> {
  const text = await readIfPresent(path);
  return text === undefined ? undefined : parseStatus(path, text);
}
