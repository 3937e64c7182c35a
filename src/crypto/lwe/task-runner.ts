// Runs the functions of tasks.ts on worker threads, or on this thread when the job is too small to gain from them.
import { availableParallelism } from 'node:os';
import { setImmediate } from 'node:timers/promises';
import { awaitedLater } from '../../core/deferred.js';
import { FedbridgeError } from '../../core/errors.js';
import { ThreadPool } from '../../core/thread-pool.js';
import * as tasks from './tasks.js';

/** Below this many rows and bins, a query takes less than a millisecond, and threads would only add to that. */
const MIN_ROWS_FOR_THREADS = 8192;
const MIN_BINS_FOR_THREADS = 512;
/** More would wait for the main thread, which moves every byte. */
const MAX_DEFAULT_THREADS = 8;
const TASKS_AHEAD_PER_THREAD = 4;

type Tasks = Pick<typeof tasks, 'makeHints' | 'makeMasks' | 'encryptChunk' | 'sumChunk'>;

const idleMs = (): number => performance.nodeTiming.idleTime;

export class TaskRunner {
  /** Settles when the last task that was given to this thread is done. */
  private lastInline: Promise<unknown> = Promise.resolve();
  private isClosed = false;
  private runningCount = 0;
  private threadMs = 0;

  private constructor(
    private readonly pool: ThreadPool<Tasks> | undefined,
    /** How many tasks may be under way, which bounds the memory of their results. */
    private readonly window: number,
  ) {}

  static async start(rowCount: number, binCount: number, threads?: number): Promise<TaskRunner> {
    const isSmall = rowCount < MIN_ROWS_FOR_THREADS && binCount < MIN_BINS_FOR_THREADS;
    const count = threads ?? (isSmall ? 1 : Math.min(MAX_DEFAULT_THREADS, availableParallelism()));
    const pool = count > 1 ? await ThreadPool.start<Tasks>('dist/crypto/lwe/thread.js', count) : undefined;
    return new TaskRunner(pool, TASKS_AHEAD_PER_THREAD * count);
  }

  /** The result may be awaited later, or never. The buffers in `moved` must not be used again. */
  run<Name extends keyof Tasks>(
    name: Name,
    task: Parameters<Tasks[Name]>[0],
    moved?: ArrayBuffer[],
  ): Promise<ReturnType<Tasks[Name]>> {
    if (this.pool) return awaitedLater(this.timed(this.pool.run(name, task as never, moved))) as Promise<never>;
    const result = this.lastInline.then(async () => {
      // The link gets a turn between any two tasks.
      await setImmediate();
      if (this.isClosed) throw new FedbridgeError('CLOSED', 'The encrypted sums have been closed.');
      return tasks[name](task as never) as ReturnType<Tasks[Name]>;
    });
    return (this.lastInline = awaitedLater(result));
  }

  /** Starts `work` for each item, a few ahead, and hands the results to `use` in order. */
  async inOrder<Item, Result>(
    items: readonly Item[],
    work: (item: Item) => Promise<Result>,
    use: (result: Result, item: Item) => void | Promise<void>,
  ): Promise<void> {
    const pending = items.slice(0, this.window).map((item) => awaitedLater(work(item)));
    for (const [i, item] of items.entries()) {
      const result = await (pending.shift() as Promise<Result>);
      if (i + this.window < items.length) pending.push(awaitedLater(work(items[i + this.window])));
      await use(result, item);
    }
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await this.pool?.close();
  }

  /** For how long the main thread has been idle while the threads worked, since the last call. */
  takeThreadMs(): number {
    const runningSince = this.runningCount > 0 ? idleMs() : 0;
    const ms = this.threadMs + runningSince;
    this.threadMs = -runningSince;
    return ms;
  }

  private async timed<Result>(task: Promise<Result>): Promise<Result> {
    if (this.runningCount++ === 0) this.threadMs -= idleMs();
    try {
      return await task;
    } finally {
      if (--this.runningCount === 0) this.threadMs += idleMs();
    }
  }
}
