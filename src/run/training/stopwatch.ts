const idleMs = (): number => performance.nodeTiming.idleTime;

/** Splits the time of each step into this party's own work and its wait for the peer. */
export class Stopwatch {
  private lapStartMs = performance.now();
  private waitMs = 0;

  /** Only idle time counts as waiting, since the model may be at work meanwhile. */
  async waitFor<Value>(arrival: Promise<Value>): Promise<Value> {
    const idleBeforeMs = idleMs();
    const value = await arrival;
    this.waitMs += idleMs() - idleBeforeMs;
    return value;
  }

  /** Takes back idle time in which this party's own threads were at work. */
  countAsWork(ms: number): void {
    this.waitMs = Math.max(0, this.waitMs - ms);
  }

  /** The time since the last lap. */
  lap(): { computeMs: number; waitMs: number } {
    const nowMs = performance.now();
    const elapsedMs = nowMs - this.lapStartMs;
    const waitMs = Math.min(this.waitMs, elapsedMs);
    this.lapStartMs = nowMs;
    this.waitMs = 0;
    return { computeMs: elapsedMs - waitMs, waitMs };
  }
}
