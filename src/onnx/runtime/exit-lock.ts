const [IDLE, RUNNING, EXITING] = [0, 1, 2];

/** Stopping a thread in the middle of a run aborts the process, so `process.exit` must wait for the run to end. */
export class ExitLock {
  constructor(readonly state: Int32Array = new Int32Array(new SharedArrayBuffer(4))) {}

  /** For the worker. If the process is exiting, `work` is not started and the promise never settles. */
  async hold<Result>(work: () => Promise<Result>): Promise<Result> {
    if (Atomics.compareExchange(this.state, 0, IDLE, RUNNING) !== IDLE) return new Promise(() => {});
    try {
      return await work();
    } finally {
      Atomics.store(this.state, 0, IDLE);
      Atomics.notify(this.state, 0);
    }
  }

  /** For the main thread, which it blocks. If the run does not end in time, only killing the process ends it. */
  acquireForExit(maxWaitMs: number): void {
    while (Atomics.compareExchange(this.state, 0, IDLE, EXITING) === RUNNING) {
      if (Atomics.wait(this.state, 0, RUNNING, maxWaitMs) === 'timed-out') process.kill(process.pid, 'SIGKILL');
    }
  }
}
