// The way into ONNX Runtime. A run blocks its thread, so quick programs run on the main thread and slow ones on a worker.
import { FedbridgeError } from '../../core/errors.js';
import { LruCache } from './lru-cache.js';
import { SessionCache, type Program, type RunResult, type Value, type Values } from './sessions.js';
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
    const sessions = this.isSlow(program, estimatedMs) ? (this.offThread ??= new RunThread(this.threads)) : this.inline;
    const run = sessions.run(program, feeds);
    this.running = run;
    return this.timed(program, estimatedMs, await run);
  }

  /** Runs a quick program without a turn of the event loop. Undefined if only `run` can run it. */
  runNow(program: Program, feeds: Value[], estimatedMs: number): Values | undefined {
    this.checkOpen();
    const result = this.isSlow(program, estimatedMs) ? undefined : this.inline.runNow(program, feeds);
    return result && this.timed(program, estimatedMs, result);
  }

  /** Waits for a run in progress, which cannot be stopped. */
  close(): Promise<void> {
    const release = async (): Promise<void> => {
      await this.inline.close();
      await this.offThread?.close();
    };
    return (this.closing ??= this.running.then(release, release));
  }

  /** The lower of the last two slowdowns counts, so that one pause of the process does not move a small model off the main thread. */
  private isSlow({ id, hasLoop }: Program, estimatedMs: number): boolean {
    const seen = this.slowdowns.get(id);
    return hasLoop || estimatedMs * (seen ? Math.max(1, Math.min(seen[0], seen[1])) : 1) > SLOW_RUN_MS;
  }

  private timed({ id }: Program, estimatedMs: number, { outputs, elapsedMs }: RunResult): Values {
    const slowdown = elapsedMs < MIN_MEASURED_RUN_MS ? 1 : elapsedMs / Math.max(estimatedMs, 0.001);
    const last = this.slowdowns.get(id)?.[0] ?? (elapsedMs > SLOW_RUN_MS ? slowdown : 1);
    this.slowdowns.set(id, [slowdown, last]);
    return outputs;
  }
}
