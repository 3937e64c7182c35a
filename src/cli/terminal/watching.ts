import type { Command } from 'commander';
import { toFedbridgeError } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import type { Stats } from '../../core/stats.js';
import type { JobObserver } from '../../run/events.js';
import { jobMetrics } from '../../observe/statsd/job-metrics.js';
import { createLogger } from '../../observe/logs/logs.js';
import { createProgress } from '../../observe/progress/progress.js';
import { openStats } from '../../observe/statsd/statsd.js';
import { FEDLEARNER_LINK_OPTIONS, WATCHING_OPTIONS } from '../../options/link.js';
import { withDefaults } from '../../options/option.js';
import { isLaterRank } from '../../options/workers.js';
import { Interruption } from '../../run/stop-request.js';
import { exitCodeOf } from './exit-codes.js';
import { repeatedFlagWarnings } from '../flags/flag.js';
import { flagsOf } from '../flags/job-options.js';
import type { Flags } from '../flags/job-options.js';

/** The part of a job's options that connects it to whoever is watching. */
export interface Watch {
  logger: Logger;
  stats: Stats;
  observe: JobObserver;
  handlesSignals: true;
}

/** It begins by warning of flags that were given twice. */
export async function openLogger(command: Command, flags: Flags = {}): ReturnType<typeof createLogger> {
  const { logFormat, logLevel } = withDefaults(WATCHING_OPTIONS, flags);
  const color = Boolean(process.stderr.isTTY) && !process.env.NO_COLOR;
  const logger = await createLogger({
    format: logFormat,
    level: logLevel,
    role: logFormat === 'json' ? flags.role : undefined,
    stream: process.stderr,
    color,
  });
  for (const warning of repeatedFlagWarnings(command)) logger.warn(warning);
  return logger;
}

/** Runs a job with logs, progress and metrics. Resolves to the exit code. */
export async function watched(command: Command, job: (watch: Watch) => Promise<void>): Promise<number> {
  const flags = flagsOf(command);
  const { statsdTags, applicationId, workerRank } = withDefaults(
    { ...WATCHING_OPTIONS, ...FEDLEARNER_LINK_OPTIONS },
    flags,
  );
  const plainLogger = await openLogger(command, flags);
  const interactive = flags.logFormat !== 'json' && ['debug', 'info', undefined].includes(flags.logLevel);
  const progress = await createProgress({ logger: plainLogger, stream: process.stderr, interactive });
  const stats = await openStats({
    url: flags.statsd,
    enabled: command.getOptionValueSource('statsd') === 'cli' ? undefined : process.env.FL_STATS_ENABLED,
    tagFormat: statsdTags,
    tags: { job: applicationId, role: flags.role ?? 'unknown', rank: workerRank },
    logger: progress.logger,
  });
  const metrics = jobMetrics(stats);
  const observe: JobObserver = (event) => {
    if (!isLaterRank(flags)) progress.observe(event);
    metrics.observe(event);
  };
  try {
    await job({ logger: progress.logger, stats, observe, handlesSignals: true }).finally(() => progress.close());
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
