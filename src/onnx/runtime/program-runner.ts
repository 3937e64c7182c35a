// The way into ONNX Runtime. A run blocks its thread, so quick programs run on the main thread and slow ones on a worker.
import { FedbridgeError } from '../../core/errors.js';
import { LruCache } from './lru-cache.js';
import { SessionCache, type Program, type Value, type Values } from './sessions.js';
import { RunThread } from './run-thread.js';

/** A run blocks its thread. One expected to take longer than this leaves the main thread free for heartbeats. */
const SLOW_RUN_MS = 100;
/** A shorter time is mostly overhead and noise, and says nothing about larger batches. */
const MIN_MEASURED_RUN_MS = 20;

/** Runs programs one at a time, each on the thread that suits it. The result is the same on either. */
export class ProgramRunner {
  private readonly inline: SessionCache;
  private offThread: RunThread | undefined;
  /** For each program, how many times slower than estimated its last two runs were. */
  private readonly slowdowns = new LruCache<number[]>(64);
  private running: Promise<unknown> = Promise.resolve();
  private closing: Promise<void> | undefined;

  constructor(private readonly threads: number) {
    this.inline = new SessionCache(threads);
  }

  get hasThread(): boolean {
    return this.offThread !== undefined;
  }

  checkOpen(): void {
    if (this.closing) throw new FedbridgeError('CLOSED', 'The model has been closed. Load it again to use it.');
  }

  async run(program: Program, feeds: Value[], estimatedMs: number): Promise<Values> {
    this.checkOpen();
    // The lower of the last two slowdowns counts, so that one pause of the process does not move a small model off the main thread.
    const seen = this.slowdowns.get(program.id);
    const isSlow = program.hasLoop || estimatedMs * Math.max(1, Math.min(...(seen ?? [1]))) > SLOW_RUN_MS;
    const sessions = isSlow ? (this.offThread ??= new RunThread(this.threads)) : this.inline;
    const run = sessions.run(program, feeds);
    this.running = run;
    const { outputs, elapsedMs } = await run;
    const slowdown = elapsedMs < MIN_MEASURED_RUN_MS ? 1 : elapsedMs / Math.max(estimatedMs, 0.001);
    this.slowdowns.set(program.id, [slowdown, seen?.[0] ?? (elapsedMs > SLOW_RUN_MS ? slowdown : 1)]);
    return outputs;
  }

  /** Waits for a run in progress, which cannot be stopped. */
  close(): Promise<void> {
    const release = async (): Promise<void> => {
      await this.inline.close();
      await this.offThread?.close();
    };
    return (this.closing ??= this.running.then(release, release));
  }
}
