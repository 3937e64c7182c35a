const [IDLE, RUNNING, EXITING] = [0, 1, 2];

/** Stopping a thread in the middle of a run aborts the process, so `process.exit` must wait for the run to end. */
export class ExitLock {
  constructor(readonly state: Int32Array = new Int32Array(new SharedArrayBuffer(4))) {}

  /** For the worker. Does nothing if the process is exiting. */
  async hold(work: () => Promise<void>): Promise<void> {
    if (Atomics.compareExchange(this.state, 0, IDLE, RUNNING) !== IDLE) return;
    try {
      await work();
    } finally {
      Atomics.store(this.state, 0, IDLE);
      Atomics.notify(this.state, 0);
    }
  }

  /** For the main thread, which it blocks. */
  takeForGood(): void {
    while (Atomics.compareExchange(this.state, 0, IDLE, EXITING) === RUNNING) Atomics.wait(this.state, 0, RUNNING);
  }
}
