// Runs child processes, restarts those that crash or lose their peer, and passes signals on to them.
import type { ChildProcess } from 'node:child_process';
import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '../core/logger.js';
import { formatDuration } from '../core/text.js';
import { EXIT_BAD_INPUT, EXIT_FAILED, exitCodeAfter } from '../core/exit-codes.js';
import { type ChildExit, type OutputStream, startChild } from './supervised-child.js';

export { exitWithSupervisor } from './supervised-child.js';

const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const;
/** Exits that a child chose and that retrying will not change. Any other is 138, for a lost peer, or a crash. */
export const FINAL_CODES = [0, EXIT_FAILED, EXIT_BAD_INPUT, ...STOP_SIGNALS.map(exitCodeAfter)];

const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 30_000;
/** How long the other children get to report one child's failure and exit; also the time from SIGTERM to SIGKILL. */
export const FAILURE_GRACE_MS = 3000;
/** For the children to finish a step and write a checkpoint after a signal. */
export const SIGNAL_GRACE_MS = 120_000;
/** Under `npm run`, one Ctrl-C arrives twice within this time: from the terminal, and passed on by npm. */
const SIGNAL_ECHO_MS = 100;

export interface ChildSpec {
  label: string;
  args: string[];
  /** Added to the supervisor's own environment. */
  env?: NodeJS.ProcessEnv;
}

export interface SupervisorOptions {
  /** The script that each child runs. It should call `exitWithSupervisor`. */
  program: string;
  /** For each child. */
  maxRestarts: number;
  /** Turns a child's first arguments into those of its restarts. */
  restartArgs?: (args: string[]) => string[];
  logger: Logger;
  /** Takes each line of the children's output and error streams. Without it, they write to the supervisor's. */
  onLine?: (label: string, line: string, stream: OutputStream) => void;
  /** Asked before a restart, since a job that `abort` had to kill looks like a crash. */
  wasAborted?: () => Promise<boolean>;
  /** The first child is the job, and the others its helpers. They come back after a signal, and end when it does. */
  endsWithFirst?: boolean;
}

/** Restarts are numbered from 1. */
export const backoffMsBefore = (restart: number): number =>
  Math.min(MAX_BACKOFF_MS, FIRST_BACKOFF_MS * 2 ** (restart - 1));

/** Handles SIGINT and SIGTERM, until the function that it returns is called. */
export function onStopSignals(handle: (signal: NodeJS.Signals) => void): () => void {
  let lastAtMs = -Infinity;
  const listener = (signal: NodeJS.Signals): void => {
    if (performance.now() - lastAtMs < SIGNAL_ECHO_MS) return;
    lastAtMs = performance.now();
    handle(signal);
  };
  for (const signal of STOP_SIGNALS) process.on(signal, listener);
  return () => STOP_SIGNALS.forEach((signal) => process.off(signal, listener));
}

/** Runs the children until all have ended, and gives the exit code for the whole. */
export function supervise(children: ChildSpec[], options: SupervisorOptions): Promise<number> {
  return new Supervisor(options).run(children);
}

class Supervisor {
  private readonly running = new Set<ChildProcess>();
  /** Aborted by a signal or a permanent failure. Nothing restarts afterwards. */
  private readonly ending = new AbortController();
  private readonly timers: NodeJS.Timeout[] = [];
  private exitCode = 0;
  private isDone = false;
  private firstSignal?: NodeJS.Signals;

  constructor(private readonly options: SupervisorOptions) {}

  async run(children: ChildSpec[]): Promise<number> {
    setMaxListeners(children.length, this.ending.signal); // All of them may be backing off at once.
    const stopListening = onStopSignals((signal) => this.handleSignal(signal));
    const results = await Promise.allSettled(children.map((child, at) => this.superviseOne(child, at === 0)));
    stopListening();
    this.timers.forEach(clearTimeout);
    for (const result of results) if (result.status === 'rejected') throw result.reason;
    return this.exitCode;
  }

  private async superviseOne(spec: ChildSpec, isFirst: boolean): Promise<void> {
    let code = EXIT_FAILED;
    try {
      code = await this.keepRunning(spec, isFirst);
    } finally {
      if (code !== 0 && !this.isDone) this.handleFailure(code);
      if (code === 0 && isFirst && this.options.endsWithFirst) {
        this.isDone = true;
        this.windDown();
      }
    }
  }

  private async keepRunning(spec: ChildSpec, isFirst: boolean): Promise<number> {
    const { maxRestarts, restartArgs, logger, wasAborted } = this.options;
    const { signal } = this.ending;
    for (let restarts = 0; ; restarts++) {
      const args = restarts > 0 && restartArgs ? restartArgs(spec.args) : spec.args;
      const { code, description } = await this.runOnce({ ...spec, args });
      const isStoppedHelper = this.options.endsWithFirst && !isFirst && STOP_SIGNALS.map(exitCodeAfter).includes(code);
      if ((FINAL_CODES.includes(code) && !isStoppedHelper) || signal.aborted) return code;
      if (await wasAborted?.()) return EXIT_FAILED;
      if (restarts >= maxRestarts) {
        const advice = restarts > 0 ? ` Giving up after ${restarts} restart(s); --max-restarts allows more.` : '';
        logger.error(`${spec.label} ${description}.${advice}`);
        return code;
      }
      const backoffMs = backoffMsBefore(restarts + 1);
      logger.warn(
        `${spec.label} ${description}. Restart ${restarts + 1} of ${maxRestarts} in ${formatDuration(backoffMs)}.`,
      );
      await sleep(backoffMs, undefined, { signal }).catch(() => {});
      if (await wasAborted?.()) return EXIT_FAILED;
      if (signal.aborted) return code;
    }
  }

  private async runOnce({ label, args, env }: ChildSpec): Promise<ChildExit> {
    const { program, onLine } = this.options;
    const { child, exited } = startChild(
      [program, ...args],
      env,
      onLine && ((line, stream) => onLine(label, line, stream)),
    );
    this.running.add(child);
    return exited.finally(() => this.running.delete(child));
  }

  private handleFailure(code: number): void {
    // One child's wrong input is the cause of another's failure, whichever of them exits first.
    if (this.exitCode === EXIT_FAILED && code === EXIT_BAD_INPUT) this.exitCode = code;
    this.exitCode ||= this.firstSignal ? exitCodeAfter(this.firstSignal) : code;
    this.windDown();
  }

  private windDown(): void {
    if (this.ending.signal.aborted) return;
    this.ending.abort();
    this.signalAllAfter(FAILURE_GRACE_MS, 'SIGTERM');
    this.signalAllAfter(2 * FAILURE_GRACE_MS, 'SIGKILL');
  }

  private handleSignal(signal: NodeJS.Signals): void {
    this.signalAllAfter(this.firstSignal ? FAILURE_GRACE_MS : SIGNAL_GRACE_MS, 'SIGKILL');
    this.firstSignal ??= signal;
    this.ending.abort();
    this.signalAll(signal);
  }

  private signalAll(signal: NodeJS.Signals): void {
    for (const child of this.running) child.kill(signal);
  }

  private signalAllAfter(delayMs: number, signal: NodeJS.Signals): void {
    this.timers.push(setTimeout(() => this.signalAll(signal), delayMs));
  }
}
