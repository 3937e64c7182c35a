import { open } from 'node:fs/promises';
import type { FileHandle } from 'node:fs/promises';
import { invalidArgument, messageOf } from '../../core/errors.js';
import { writeFailure } from '../../core/files.js';
import { Queue } from '../../core/queue.js';

const MINUTE_MS = 60_000;
const MAX_REFUSED_IDS_LOGGED = 10;
const MAX_LOGGED_ID_LENGTH = 256;

/** Limits how many ids the follower answers in any minute, and writes each request to its audit log. */
export class RateLimiter {
  private readonly granted = new Queue<{ atMs: number; count: number }>();
  private grantedCount = 0;
  /** The lines that wait for the write in progress, and go together in the next. */
  private unwritten?: { lines: string[]; written: Promise<void> };
  private writing: Promise<unknown> = Promise.resolve();

  private constructor(
    private readonly maxIdsPerMinute: number | undefined,
    private readonly audit?: { path: string; file: FileHandle },
  ) {}

  static async open(maxIdsPerMinute: number | undefined, auditLog: string | undefined): Promise<RateLimiter> {
    if (auditLog === undefined) return new RateLimiter(maxIdsPerMinute);
    const file = await open(auditLog, 'a', 0o600).catch((cause: unknown) => {
      throw invalidArgument(`Cannot write --audit-log ${auditLog}: ${messageOf(cause)}`);
    });
    return new RateLimiter(maxIdsPerMinute, { path: auditLog, file });
  }

  /** Nothing is answered that could not be recorded. */
  readonly permit = async (ids: string[]): Promise<boolean> => {
    const answered = this.grant(ids.length, performance.now());
    if (!this.audit) return answered;
    // What the limit refuses must not fill the disk either.
    const shown = (answered ? ids : ids.slice(0, MAX_REFUSED_IDS_LOGGED)).map((id) =>
      id.slice(0, MAX_LOGGED_ID_LENGTH),
    );
    const line = `${JSON.stringify({ time: new Date().toISOString(), answered, count: ids.length, ids: shown })}\n`;
    await this.append(this.audit, line);
    return answered;
  };

  async close(): Promise<void> {
    await this.writing;
    await this.audit?.file.close();
  }

  /** Rounds overlap, and writes that overlapped could mix their lines. */
  private append({ path, file }: { path: string; file: FileHandle }, line: string): Promise<void> {
    if (!this.unwritten) {
      const lines: string[] = [];
      const written = this.writing.then(() => {
        this.unwritten = undefined;
        return file.appendFile(lines.join('')).catch((cause: unknown) => Promise.reject(writeFailure(path, cause)));
      });
      this.unwritten = { lines, written };
      this.writing = written.catch(() => {});
    }
    this.unwritten.lines.push(line);
    return this.unwritten.written;
  }

  private grant(count: number, nowMs: number): boolean {
    if (this.maxIdsPerMinute === undefined) return true;
    while ((this.granted.at(0)?.atMs ?? Infinity) <= nowMs - MINUTE_MS)
      this.grantedCount -= this.granted.shift()?.count ?? 0;
    if (this.grantedCount + count > this.maxIdsPerMinute) return false;
    this.granted.push({ atMs: nowMs, count });
    this.grantedCount += count;
    return true;
  }
}
