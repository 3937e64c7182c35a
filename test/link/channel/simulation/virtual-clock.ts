/** Resolves once every promise callback that is due has run. */
const settle = () => new Promise((resolve) => process.nextTick(resolve));

/** A `Clock` that jumps from one timer to the next. */
export class VirtualClock {
  #nowMs = 0;
  /** The latest first. */
  #timers = [];
  #soon = [];

  nowMs() {
    return this.#nowMs;
  }

  after(delayMs, action) {
    const timer = { dueMs: this.#nowMs + delayMs, action };
    this.#timers.splice(this.#timers.findLastIndex(({ dueMs }) => dueMs > timer.dueMs) + 1, 0, timer);
    return () => (timer.action = undefined);
  }

  soon(action) {
    this.#soon.push(action);
  }

  sleep(delayMs) {
    return new Promise((resolve) => this.after(delayMs, resolve));
  }

  get isIdle() {
    return this.#timers.every(({ action }) => !action);
  }

  /** Runs everything that is due by then, calling `afterEach` between events. */
  async runUntil(endMs, afterEach = () => {}) {
    for (;;) {
      await settle();
      while (this.#soon.length > 0) this.#soon.shift()();
      afterEach();
      while (this.#timers.length > 0 && !this.#timers.at(-1).action) this.#timers.pop();
      if (!(this.#timers.at(-1)?.dueMs <= endMs)) break;
      const { dueMs, action } = this.#timers.pop();
      this.#nowMs = dueMs;
      action();
    }
    await settle();
    this.#nowMs = endMs;
  }
}
