import { systemClock } from '../core/clock.js';
import type { Cancel } from '../core/clock.js';
import { FedbridgeError } from '../core/errors.js';
import type { JobOptions } from './options.js';

/** Under the 30 s that Kubernetes allows between SIGTERM and SIGKILL. */
const CHECKPOINT_GRACE_MS = 20_000;

/** Turns an abort and an interrupt into one signal. While steps are running, an interrupt waits for a checkpoint. */
export class StopRequest {
  private readonly now = new AbortController();
  readonly signal: AbortSignal = this.now.signal;
  private readonly listening = new AbortController();
  private isStepping = false;
  private cancelGrace?: Cancel;

  constructor(private readonly options: Pick<JobOptions, 'signal' | 'interrupt'>) {
    for (const signal of [options.signal, options.interrupt]) {
      signal?.addEventListener('abort', () => this.reconsider(), { signal: this.listening.signal });
    }
    this.reconsider();
  }

  get isInterrupted(): boolean {
    return this.options.interrupt?.aborted ?? false;
  }

  get reason(): FedbridgeError {
    const { signal, interrupt } = this.options;
    const cause: unknown = signal?.aborted ? signal.reason : interrupt?.reason;
    return cause instanceof FedbridgeError ? cause : new FedbridgeError('ABORTED', 'The job was aborted.', { cause });
  }

  onInterrupt(action: () => void): void {
    this.options.interrupt?.addEventListener('abort', action, { signal: this.listening.signal });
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

  private reconsider(): void {
    const stop = (): void => this.now.abort(this.reason);
    if (this.options.signal?.aborted || (this.isInterrupted && !this.isStepping)) stop();
    else if (this.isInterrupted) this.cancelGrace ??= systemClock.after(CHECKPOINT_GRACE_MS, stop);
  }
}
