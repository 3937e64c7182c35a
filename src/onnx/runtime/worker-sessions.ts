import { Worker } from 'node:worker_threads';
import { FedbridgeError } from '../../core/errors.js';
import { packagePath } from '../../core/package-path.js';
import { zerosOf, type OnnxDType } from '../format/tensors.js';
import { ExitLock } from './exit-lock.js';
import type { WorkerReply, WorkerRequest, WorkerSetup } from './run-worker.js';
import type { Program, RunResult, Value } from './sessions.js';
import { copyInSlices } from './slices.js';

/** Runs programs on a thread of its own, one at a time. */
export class WorkerSessions {
  private readonly worker: Worker;
  private readonly exited: Promise<void>;
  private failure: Error | undefined;
  private settle: ((reply: WorkerReply | Error) => void) | undefined;

  constructor(threads: number) {
    const lock = new ExitLock();
    const waitForRun = (): void => lock.takeForGood();
    const workerData: WorkerSetup = { threads, lockState: lock.state };
    process.on('exit', waitForRun);
    this.worker = new Worker(packagePath('dist/onnx/runtime/run-worker.js'), { workerData, execArgv: [] });
    this.worker.on('message', (reply: WorkerReply) => this.settle?.(reply));
    this.worker.on('error', (error) => (this.failure = error));
    this.exited = new Promise((resolve) => {
      this.worker.once('exit', () => {
        process.off('exit', waitForRun);
        const reason = this.failure?.message ?? 'it exited';
        this.failure = new FedbridgeError('INTERNAL', `The model's thread stopped: ${reason}`, { cause: this.failure });
        this.settle?.(this.failure);
        resolve();
      });
    });
  }

  async run(program: Program, shared: Value[]): Promise<RunResult> {
    // The native runtime refuses shared memory, and posting a view would clone the whole buffer behind it.
    const feeds = shared.map((value) => ({ ...value, data: zerosOf(value.dtype as OnnxDType, value.shape) }));
    for (const [at, { data }] of shared.entries()) await copyInSlices(data, feeds[at].data);
    if (this.failure) throw this.failure;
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
