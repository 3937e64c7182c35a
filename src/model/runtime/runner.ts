import { Worker } from 'node:worker_threads';
import { FedbridgeError } from '../../core/errors.js';
import { packagePath } from '../../core/package-path.js';
import { Recent } from './recent.js';
import type { WorkerReply, WorkerRequest } from './run-worker.js';
import { copyOf, Sessions, type Program, type RunResult, type Value, type Values } from './sessions.js';

/** A run blocks its thread. One expected to take longer than this leaves the main thread free for heartbeats. */
const SLOW_RUN_MS = 100;
/** A shorter time is mostly overhead and noise, and says nothing about larger batches. */
const TELLING_RUN_MS = 20;

class WorkerSessions {
  private readonly worker: Worker;
  private readonly exited: Promise<void>;
  private failure: Error | undefined;
  private settle: ((reply: WorkerReply | Error) => void) | undefined;

  constructor(threads: number) {
    this.worker = new Worker(packagePath('dist/model/runtime/run-worker.js'), { workerData: threads, execArgv: [] });
    this.worker.on('message', (reply: WorkerReply) => this.settle?.(reply));
    this.worker.on('error', (error) => (this.failure = error));
    this.exited = new Promise((resolve) => {
      this.worker.once('exit', () => {
        const reason = this.failure?.message ?? 'it exited';
        this.failure = new FedbridgeError('INTERNAL', `The model's thread stopped: ${reason}`, { cause: this.failure });
        this.settle?.(this.failure);
        resolve();
      });
    });
  }

  async run(program: Program, shared: Value[]): Promise<RunResult> {
    if (this.failure) throw this.failure;
    // The native runtime refuses shared memory, and posting a view would clone the whole buffer behind it.
    const feeds = shared.map((value) => ({ ...value, data: copyOf(value.data) }));
    this.worker.ref();
    const reply = await new Promise<WorkerReply | Error>((resolve) => {
      this.settle = resolve;
      this.worker.postMessage(
        { program, feeds } satisfies WorkerRequest,
        feeds.map(({ data }) => data.buffer as ArrayBuffer),
      );
    });
    this.worker.unref();
    if (reply instanceof Error) throw reply;
    if ('failure' in reply) throw new Error(reply.failure);
    return reply;
  }

  /** Asks rather than terminates: that would abort the process during a run, and leak the sessions otherwise. */
  close(): Promise<void> {
    this.worker.ref();
    this.worker.postMessage(null satisfies WorkerRequest);
    return this.exited;
  }
}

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
