import { open } from 'node:fs/promises';
import type { FileHandle } from 'node:fs/promises';
import { writeFailure } from '../../core/files.js';
import type { Logger } from '../../core/logger.js';
import type { MetricLine } from '../summary.js';

const FLUSH_AT_LINES = 1000;
const FLUSH_AFTER_MS = 1000;

/** `metrics.jsonl`. It grows by whole lines, and a resume cuts it back to its length at the checkpoint. */
export class MetricsLog {
  private lines: string[] = [];
  private flushedAtMs = performance.now();

  private constructor(
    private readonly path: string,
    private readonly file: FileHandle,
    private length: number,
  ) {}

  static async open(path: string, keptBytes: number, logger: Logger): Promise<MetricsLog> {
    try {
      const file = await open(path, 'a', 0o600);
      const { size } = await file.stat();
      if (size > keptBytes) await file.truncate(keptBytes);
      if (size < keptBytes) logger.warn(`${path} has lost some of its lines. Training is not affected.`);
      return new MetricsLog(path, file, Math.min(size, keptBytes));
    } catch (cause) {
      throw writeFailure(path, cause);
    }
  }

  /** Returns a promise only when it writes. */
  add(line: MetricLine): Promise<void> | undefined {
    const isDue =
      this.lines.push(JSON.stringify(line)) >= FLUSH_AT_LINES || performance.now() - this.flushedAtMs > FLUSH_AFTER_MS;
    return isDue ? this.flush() : undefined;
  }

  /** Resolves to the length that is safely on disk. */
  async sync(): Promise<number> {
    await this.flush();
    await this.file.datasync().catch((cause: unknown) => Promise.reject(writeFailure(this.path, cause)));
    return this.length;
  }

  close(): Promise<void> {
    return this.file.close();
  }

  private async flush(): Promise<void> {
    this.flushedAtMs = performance.now();
    if (this.lines.length === 0) return;
    const text = `${this.lines.join('\n')}\n`;
    this.lines = [];
    try {
      await this.file.appendFile(text);
    } catch (cause) {
      await this.file.truncate(this.length).catch(() => {});
      throw writeFailure(this.path, cause);
    }
    this.length += Buffer.byteLength(text);
  }
}
