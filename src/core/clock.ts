export type Cancel = () => void;

/** Monotonic time. Tests pass a virtual one. */
export interface Clock {
  nowMs(): number;
  after(delayMs: number, action: () => void): Cancel;
  /** Runs the action once the current burst of promise callbacks has ended. */
  soon(action: () => void): void;
}

/** Node runs a longer timer at once. Callers look at the time when they wake, so waking early is harmless. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

const atNextTick = (action: () => void): void => process.nextTick(action);

export const systemClock: Clock = {
  nowMs: () => performance.now(),
  after(delayMs, action) {
    // Sockets are read between a timer and an immediate, so after a stall of our own, input comes before deadlines.
    let immediate: NodeJS.Immediate | undefined;
    // Later versions of Node print a warning for a delay below zero.
    const boundedMs = Math.max(0, Math.min(Math.ceil(delayMs), MAX_TIMER_MS));
    const timer = setTimeout(() => (immediate = setImmediate(action)), boundedMs);
    return () => {
      clearTimeout(timer);
      clearImmediate(immediate);
    };
  },
  // Cheaper than queueMicrotask, which makes an async resource for each call.
  soon: (action) => void Promise.resolve(action).then(atNextTick),
};

/** One timer that only ever moves earlier, so that a hot path can ask for it without the cost of resetting it. */
export class Alarm {
  private dueMs = Infinity;
  private cancelTimer?: Cancel;

  constructor(
    private readonly clock: Clock,
    private readonly ring: () => void,
  ) {}

  ringBy(dueMs: number): void {
    if (dueMs >= this.dueMs) return;
    this.cancelTimer?.();
    this.dueMs = dueMs;
    this.cancelTimer = this.clock.after(Math.max(0, dueMs - this.clock.nowMs()), () => {
      this.dueMs = Infinity;
      this.ring();
    });
  }

  cancel(): void {
    this.cancelTimer?.();
    this.dueMs = Infinity;
  }
}

/** Resolves after the delay, or as soon as the signal aborts. */
export function pause(delayMs: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const wake = (): void => {
      cancel();
      signal?.removeEventListener('abort', wake);
      resolve();
    };
    const cancel = systemClock.after(delayMs, wake);
    signal?.addEventListener('abort', wake);
  });
}
