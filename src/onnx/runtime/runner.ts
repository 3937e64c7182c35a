import { FedbridgeError } from '../../core/errors.js';
import { Recent } from './recent.js';
import { Sessions, type Program, type Value, type Values } from './sessions.js';
import { WorkerSessions } from './worker-sessions.js';

/** A run blocks its thread. One expected to take longer than this leaves the main thread free for heartbeats. */
const SLOW_RUN_MS = 100;
/** A shorter time is mostly overhead and noise, and says nothing about larger batches. */
const TELLING_RUN_MS = 20;

/** Runs programs one at a time, each on the thread that suits it. The result is the same on either. */
export class Runner {
  private readonly inline: Sessions;
  private offThread: WorkerSessions | undefined;
  /** For each program, how many times slower than estimated its last two runs were. */
  private readonly slowdowns = new Recent<number[]>(64);
  private running: Promise<unknown> = Promise.resolve();
  private closing: Promise<void> | undefined;

  constructor(private readonly threads: number) {
    this.inline = new Sessions(threads);
  }

  get hasThread(): boolean {
    return this.offThread !== undefined;
  }

  checkOpen(): void {
    if (this.closing) throw new FedbridgeError('CLOSED', 'The model has been closed. Load it again to use it.');
  }

  async run(program: Program, feeds: Value[], estimatedMs: number): Promise<Values> {
    this.checkOpen();
    // The lesser of two, so that one pause of the process does not move a small model off the main thread.
    const seen = this.slowdowns.get(program.id);
    const isSlow = estimatedMs * Math.max(1, Math.min(...(seen ?? [1]))) > SLOW_RUN_MS;
    const sessions = isSlow ? (this.offThread ??= new WorkerSessions(this.threads)) : this.inline;
    const run = sessions.run(program, feeds);
    this.running = run;
    const { outputs, elapsedMs } = await run;
    const slowdown = elapsedMs < TELLING_RUN_MS ? 1 : elapsedMs / Math.max(estimatedMs, 0.001);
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
