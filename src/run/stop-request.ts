import { systemClock } from '../core/clock.js';
import type { Cancel } from '../core/clock.js';
import { FedbridgeError } from '../core/errors.js';
import { exitCodeAfter } from '../core/exit-codes.js';

/** Under the 30 s that Kubernetes allows between SIGTERM and SIGKILL. */
const CHECKPOINT_GRACE_MS = 20_000;

export class Interruption extends FedbridgeError {
  constructor(readonly signal: 'SIGINT' | 'SIGTERM') {
    super('INTERRUPTED', `Stopped by ${signal}.`);
  }
}

/** The first SIGINT or SIGTERM asks for an orderly stop, and the second exits at once. */
export function interruptOnSignals(): AbortSignal {
  const interrupt = new AbortController();
  for (const signal of ['SIGINT', 'SIGTERM'] as const) {
    process.on(signal, () => {
      if (interrupt.signal.aborted) process.exit(exitCodeAfter(signal));
      interrupt.abort(new Interruption(signal));
    });
  }
  return interrupt.signal;
}

/** Turns an abort and an interrupt into one signal. While steps are running, an interrupt waits for a checkpoint. */
export class StopRequest {
  private readonly now = new AbortController();
  readonly signal: AbortSignal = this.now.signal;
  private readonly listening = new AbortController();
  private isStepping = false;
  private cancelGrace?: Cancel;

  constructor(
    private readonly aborts: (AbortSignal | undefined)[],
    private readonly interrupt?: AbortSignal,
  ) {
    for (const signal of [...aborts, interrupt]) {
      signal?.addEventListener('abort', () => this.reconsider(), { signal: this.listening.signal });
    }
    this.reconsider();
  }

  get isInterrupted(): boolean {
    return this.interrupt?.aborted ?? false;
  }

  get reason(): FedbridgeError {
    const cause: unknown = (this.abort ?? this.interrupt)?.reason;
    return cause instanceof FedbridgeError ? cause : new FedbridgeError('ABORTED', 'The job was aborted.', { cause });
  }

  onInterrupt(action: () => void): void {
    this.interrupt?.addEventListener('abort', action, { signal: this.listening.signal });
  }

  async whileStepping(work: () => Promise<void>): Promise<void> {
    this.isStepping = true;
    try {
      await work();
    } finally {
      this.isStepping = false;
    }
  }

  /** Call it between stages, since an interrupt may have come during the last steps. */
  check(): void {
    this.reconsider();
    this.signal.throwIfAborted();
  }

  dispose(): void {
    this.listening.abort();
    this.cancelGrace?.();
  }

  private get abort(): AbortSignal | undefined {
    return this.aborts.find((signal) => signal?.aborted);
  }

  private reconsider(): void {
    const stop = (): void => this.now.abort(this.reason);
    if (this.abort || (this.isInterrupted && !this.isStepping)) stop();
    else if (this.isInterrupted) this.cancelGrace ??= systemClock.after(CHECKPOINT_GRACE_MS, stop);
  }
}
