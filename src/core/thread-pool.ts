// Worker threads that run the exported functions of one module.
import type { Piscina } from 'piscina';
import { awaitedLater } from './deferred.js';
import { FedbridgeError, messageOf } from './errors.js';
import { packagePath } from './package-path.js';

type TaskOf<Handler> = Handler extends (task: infer Task) => unknown ? Task : never;
type ResultOf<Handler> = Handler extends (task: never) => infer Result ? Awaited<Result> : never;

/** `Module` is the type of the module that the threads load. Each thread gets a copy of `workerData`. */
export class ThreadPool<Module> {
  private isClosed = false;

  private constructor(private readonly piscina: Piscina) {}

  /** `path` names the built module, such as `dist/matching/ecdh/curve-worker.js`. */
  static async start<Module>(path: string, threadCount: number, workerData?: unknown): Promise<ThreadPool<Module>> {
    // Loaded here, so that commands which need no thread start sooner.
    const { Piscina } = await import('piscina');
    const piscina = new Piscina({
      filename: packagePath(path),
      workerData,
      minThreads: threadCount,
      maxThreads: threadCount,
      // A thread has its next task at hand while the main thread is busy.
      concurrentTasksPerWorker: 2,
      // Some flags of the host program, such as --input-type, stop a thread from starting.
      execArgv: [],
      resourceLimits: { maxYoungGenerationSizeMb: 2 },
      recordTiming: false,
    });
    // A thread that fails also rejects its tasks, which is where the failure is reported.
    piscina.on('error', () => {});
    return new ThreadPool(piscina);
  }

  /** The result may be awaited later, or never. The buffers in `transferList` move to the thread without a copy. */
  run<Name extends keyof Module & string>(
    name: Name,
    task: TaskOf<Module[Name]>,
    transferList?: ArrayBuffer[],
  ): Promise<ResultOf<Module[Name]>> {
    // Piscina would start new threads for a task that comes after the end.
    const result = this.isClosed ? Promise.reject(new Error('closed')) : this.piscina.run(task, { name, transferList });
    return awaitedLater(
      result.catch((cause: unknown) => {
        if (this.isClosed) throw new FedbridgeError('CLOSED', 'The worker threads have been stopped.');
        throw new FedbridgeError('INTERNAL', `A worker thread failed: ${messageOf(cause)}`, { cause });
      }),
    );
  }

  /** Stops the threads at once, and rejects the tasks that are not done. */
  async close(): Promise<void> {
    this.isClosed = true;
    await this.piscina.destroy();
  }
}
