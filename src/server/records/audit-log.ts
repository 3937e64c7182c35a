// `audit.jsonl`: a line for each request, decision and disclosure. The server only ever appends to it.
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { appendLine } from '../../core/files.js';
import { escapeControls } from '../../core/text.js';
import type { JobRecord } from './job.js';

const AUDIT_VERSION = 1;
/** About a million lines. */
const MAX_BYTES = 2 ** 28;

export type AuditEvent = 'request' | 'decision' | 'start' | 'disclosure' | 'end';

export class AuditLog {
  readonly path: string;

  constructor(serverDir: string) {
    this.path = join(serverDir, 'audit.jsonl');
  }

  /** A full log loses nothing: the server takes no new job until its owner has moved the file away. */
  async isFull(): Promise<boolean> {
    return ((await stat(this.path).catch(() => undefined))?.size ?? 0) >= MAX_BYTES;
  }

  /** It is on disk when this resolves. */
  record(event: AuditEvent, { id, dataset }: Pick<JobRecord, 'id' | 'dataset'>, details: object): Promise<void> {
    const line = { formatVersion: AUDIT_VERSION, at: new Date().toISOString(), event, job: id, dataset, ...details };
    return appendLine(this.path, escapeControls(JSON.stringify(line)));
  }
}
