import type { Command } from 'commander';
import { toFedbridgeError } from '../core/errors.js';
import type { Logger } from '../core/logger.js';
import type { Stats } from '../core/stats.js';
import type { JobObserver } from '../run/events.js';
import { jobMetrics } from '../observe/statsd/job-metrics.js';
import { createLogger } from '../observe/logs/logs.js';
import { createProgress } from '../observe/progress/progress.js';
import { openStats } from '../observe/statsd/statsd.js';
import { Interruption, SIGNAL_EXIT_CODES, exitCodeOf } from './exit-codes.js';
import { DEFAULT_APPLICATION_ID, flagsOf, isLaterRank } from './job-options.js';
import type { Flags } from './job-options.js';

/** The part of a job's options that connects it to whoever is watching. */
export interface Watch {
  logger: Logger;
  stats: Stats;
  observe: JobObserver;
  interrupt: AbortSignal;
}

export function openLogger({ logFormat = 'text', logLevel = 'info', role }: Flags): ReturnType<typeof createLogger> {
  const color = Boolean(process.stderr.isTTY) && !process.env.NO_COLOR;
  return createLogger({
    format: logFormat,
    level: logLevel,
    role: logFormat === 'json' ? role : undefined,
    stream: process.stderr,
    color,
  });
}

/** The first signal asks for an orderly stop, and the second exits at once. */
function interruptOnSignals(): AbortSignal {
  const interrupt = new AbortController();
  for (const signal of ['SIGINT', 'SIGTERM'] as const) {
    process.on(signal, () => {
      if (interrupt.signal.aborted) process.exit(SIGNAL_EXIT_CODES[signal]);
      interrupt.abort(new Interruption(signal));
    });
  }
  return interrupt.signal;
}

/** Runs a job with logs, progress, metrics and signals. Resolves to the exit code. */
export async function watched(command: Command, job: (watch: Watch) => Promise<void>): Promise<number> {
  const flags = flagsOf(command);
  const interrupt = interruptOnSignals();
  const plainLogger = await openLogger(flags);
  const interactive = flags.logFormat !== 'json' && ['debug', 'info', undefined].includes(flags.logLevel);
  const progress = await createProgress({ logger: plainLogger, stream: process.stderr, interactive });
  const stats = await openStats({
    url: flags.statsd,
    enabled: command.getOptionValueSource('statsd') === 'cli' ? undefined : process.env.FL_STATS_ENABLED,
    tagFormat: flags.statsdTags ?? 'telegraf',
    tags: {
      job: flags.applicationId ?? DEFAULT_APPLICATION_ID,
      role: flags.role ?? 'unknown',
      rank: flags.workerRank ?? 0,
    },
    logger: progress.logger,
  });
  const metrics = jobMetrics(stats);
  const observe: JobObserver = (event) => {
    if (!isLaterRank(flags)) progress.observe(event);
    metrics.observe(event);
  };
  try {
    await job({ logger: progress.logger, stats, observe, interrupt }).finally(() => progress.close());
    return 0;
  } catch (caught) {
    const error = toFedbridgeError(caught);
    if (error.code === 'INTERNAL' && error.cause instanceof Error) plainLogger.debug(error.cause.stack ?? '');
    if (error instanceof Interruption)
      plainLogger.warn(
        command.name() === 'train'
          ? `${error.message} The same command, without --fresh, resumes the run.`
          : error.message,
      );
    else plainLogger.error(error.message);
    return exitCodeOf(error);
  } finally {
    metrics.close();
    await stats.close();
    plainLogger.close();
  }
}

export function printLines(...lines: string[]): void {
  process.stdout.write(`${lines.join('\n')}\n`);
}
