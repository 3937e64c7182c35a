import type { Piscina } from 'piscina';
import { packagePath } from '../../core/package-path.js';
import { zerosOf, type OnnxDType } from '../format/tensors.js';
import { ExitLock } from './exit-lock.js';
import type { WorkerSetup } from './run-worker.js';
import type { Program, RunResult, Value } from './sessions.js';
import { copyInSlices } from './slices.js';

const MAX_WAIT_FOR_LOOP_MS = 3000;

/** Runs programs on a thread of its own, one at a time. */
export class RunThread {
  private readonly lock = new ExitLock();
  private readonly pool: Promise<Piscina>;
  private hasRunLoop = false;
  private readonly waitForRun = (): void => this.lock.acquireForExit(this.hasRunLoop ? MAX_WAIT_FOR_LOOP_MS : Infinity);

  constructor(threads: number) {
    process.on('exit', this.waitForRun);
    const workerData: WorkerSetup = { threads, lockState: this.lock.state };
    const filename = packagePath('dist/onnx/runtime/run-worker.js');
    // Most models never leave the main thread, so they need not load piscina.
    this.pool = import('piscina').then(
      ({ Piscina }) => new Piscina({ filename, name: 'run', workerData, execArgv: [], minThreads: 1, maxThreads: 1 }),
    );
  }

  async run(program: Program, shared: Value[]): Promise<RunResult> {
    this.hasRunLoop ||= program.hasLoop;
    // The native runtime refuses shared memory, and posting a view would clone the whole buffer behind it.
    const feeds = shared.map((value) => ({ ...value, data: zerosOf(value.dtype as OnnxDType, value.shape) }));
    for (const [at, { data }] of shared.entries()) await copyInSlices(data, feeds[at].data);
    const transferList = feeds.map(({ data }) => data.buffer as ArrayBuffer);
    return (await this.pool).run({ program, feeds }, { transferList }) as Promise<RunResult>;
  }

  /** The worker releases its sessions first, since stopping the thread would leak them. */
  async close(): Promise<void> {
    const pool = await this.pool;
    await pool.run(null, { name: 'close' }).finally(() => pool.destroy());
    process.off('exit', this.waitForRun);
  }
}
