/** Which way a lane carries data. Keepalives and failures travel both ways. */
export type Direction = 'out' | 'in';

interface LaneState {
  direction: Direction;
  heardAtMs: number;
  wroteAtMs: number;
}

/**
 * The open streams to the peer, and which one carries our data. Both ends write a keepalive on every idle lane, and
 * either drops a lane that has gone silent, so a fault in one direction alone is noticed too.
 */
export class Lanes<Lane> {
  current?: Lane;
  private readonly states = new Map<Lane, LaneState>();
  /**
   * A spare lane that takes over may have died together with the one it replaces, so it is in doubt until bytes arrive
   * on it.
   */
  private isCurrentInDoubt = false;

  constructor(
    private readonly keepaliveIntervalMs: number,
    private readonly silenceLimitMs: number,
  ) {}

  get nextWakeMs(): number {
    let wakeMs = Infinity;
    for (const { heardAtMs, wroteAtMs } of this.states.values()) {
      wakeMs = Math.min(wakeMs, heardAtMs + this.silenceLimitMs, wroteAtMs + this.keepaliveIntervalMs);
    }
    return wakeMs;
  }

  add(lane: Lane, direction: Direction, nowMs: number): void {
    this.states.set(lane, { direction, heardAtMs: nowMs, wroteAtMs: -Infinity });
    if (direction === 'in' || (this.current !== undefined && !this.isCurrentInDoubt)) return;
    this.current = lane;
    this.isCurrentInDoubt = false;
  }

  remove(lane: Lane): void {
    this.states.delete(lane);
    if (lane !== this.current) return;
    this.current = [...this.states].findLast(([, { direction }]) => direction === 'out')?.[0];
    this.isCurrentInDoubt = true;
  }

  /** Returns the lane's direction. */
  markHeard(lane: Lane, atMs: number): Direction | undefined {
    const state = this.states.get(lane);
    if (state) state.heardAtMs = Math.max(state.heardAtMs, atMs);
    if (lane === this.current) this.isCurrentInDoubt = false;
    return state?.direction;
  }

  markWritten(lane: Lane, nowMs: number): void {
    const state = this.states.get(lane);
    if (state) state.wroteAtMs = nowMs;
  }

  needsKeepalive(lane: Lane, nowMs: number): boolean {
    return nowMs >= (this.states.get(lane)?.wroteAtMs ?? Infinity) + this.keepaliveIntervalMs;
  }

  silent(nowMs: number): Lane[] {
    return [...this.states]
      .filter(([, { heardAtMs }]) => nowMs >= heardAtMs + this.silenceLimitMs)
      .map(([lane]) => lane);
  }
}
