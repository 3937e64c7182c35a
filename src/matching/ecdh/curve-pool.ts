import { randomBytes } from 'node:crypto';
import { Worker } from 'node:worker_threads';
import { FedbridgeError, messageOf, publicError } from '../../core/errors.js';
import { packagePath } from '../../core/package-path.js';
import { arrayOf } from '../../core/tensor.js';
import { type CurveAnswer, type CurveTask, type CurveWorkerData, POINT_BYTES } from './curve-tasks.js';

/** About 20 ms of work: long beside the cost of a message, short enough to spread evenly. */
const TASK_POINTS = 128;
/** So that a thread has its next task at hand while the main thread is busy. */
const TASKS_IN_FLIGHT = 3;

interface Job {
  task: CurveTask;
  resolve(answer: Uint8Array): void;
  reject(error: FedbridgeError): void;
}

interface Thread {
  worker: Worker;
  jobs: Job[];
}

/** Worker threads that multiply points by one fresh secret key. The key ends with the pool. */
export class CurvePool {
  private readonly threads: Thread[];
  private readonly waiting: Job[] = [];
  private failure?: FedbridgeError;

  constructor(
    threadCount: number,
    private readonly onMultiplied: (pointCount: number) => void,
  ) {
    const workerData: CurveWorkerData = { keySeed: randomBytes(64) };
    this.threads = Array.from({ length: threadCount }, () => this.startThread(workerData));
  }

  blind(ids: string[]): Promise<Uint8Array> {
    return this.spread(ids.length, (from, to) => ({ kind: 'blind', ids: ids.slice(from, to) }));
  }

  tag(points: Uint8Array): Promise<Uint8Array> {
    return this.spread(points.length / POINT_BYTES, (from, to) => ({
      kind: 'tag',
      // A copy, since posting a view would clone all of the buffer beneath it.
      points: new Uint8Array(points.subarray(from * POINT_BYTES, to * POINT_BYTES)),
    }));
  }

  /** The ids' indices in byte order. A million take seconds, which the main thread cannot spare. */
  async sort(ids: string[]): Promise<Int32Array> {
    return arrayOf('int32', await this.run({ kind: 'sort', ids })) as Int32Array;
  }

  async close(): Promise<void> {
    this.fail(new FedbridgeError('CLOSED', 'The set intersection has ended.'));
    await Promise.all(this.threads.map(({ worker }) => worker.terminate()));
  }

  private startThread(workerData: CurveWorkerData): Thread {
    const worker = new Worker(packagePath('dist/matching/ecdh/curve-worker.js'), {
      workerData,
      execArgv: [], // Some of the host program's flags, such as --input-type, stop a worker from starting.
      resourceLimits: { maxYoungGenerationSizeMb: 2 },
    });
    const thread: Thread = { worker, jobs: [] };
    worker.on('message', (answer: CurveAnswer) => this.handleAnswer(thread, answer));
    worker.on('error', (cause) => {
      this.fail(new FedbridgeError('INTERNAL', `A set intersection thread failed: ${messageOf(cause)}`, { cause }));
    });
    return thread;
  }

  private spread(count: number, taskFor: (from: number, to: number) => CurveTask): Promise<Uint8Array> {
    const parts = Array.from({ length: Math.ceil(count / TASK_POINTS) }, async (_, i) => {
      const from = i * TASK_POINTS;
      const to = Math.min(count, from + TASK_POINTS);
      const answer = await this.run(taskFor(from, to));
      this.onMultiplied(to - from);
      return answer;
    });
    const whole = Promise.all(parts).then((answers) => Buffer.concat(answers));
    whole.catch(() => {}); // Callers start work a round before they await it, and may fail in between.
    return whole;
  }

  private run(task: CurveTask): Promise<Uint8Array> {
    if (this.failure) return Promise.reject(this.failure);
    return new Promise((resolve, reject) => {
      this.waiting.push({ task, resolve, reject });
      this.dispatch();
    });
  }

  private dispatch(): void {
    const idlest = this.threads.reduce((best, thread) => (thread.jobs.length < best.jobs.length ? thread : best));
    const job = idlest.jobs.length < TASKS_IN_FLIGHT ? this.waiting.shift() : undefined;
    if (!job) return;
    idlest.jobs.push(job);
    idlest.worker.postMessage(job.task);
  }

  private handleAnswer(thread: Thread, answer: CurveAnswer): void {
    if (!answer) {
      this.fail(publicError('PROTOCOL_VIOLATION', 'The peer sent a blinded id that is not a valid curve point.'));
      return;
    }
    thread.jobs.shift()?.resolve(answer);
    this.dispatch();
  }

  private fail(error: FedbridgeError): void {
    this.failure ??= error;
    const unanswered = [...this.waiting.splice(0), ...this.threads.flatMap(({ jobs }) => jobs.splice(0))];
    for (const job of unanswered) job.reject(this.failure);
  }
}
