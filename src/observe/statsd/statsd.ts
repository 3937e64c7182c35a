// Sends metrics to StatsD. Measurements are summed in a `SeriesTable`, and a timer flushes them to the target, which is
// a server, a file or a standard stream. core/stats.ts lists the metrics.
import type { StatsD } from 'hot-shots';
import { messageOf } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { noStats, type Stats } from '../../core/stats.js';
import { printable } from '../../core/text.js';
import { safeTagValue, SeriesTable, type Series } from './series.js';
import { isEnabled, openTarget } from './target.js';

const FLUSH_INTERVAL_MS = 1000;
const CLOSE_TIMEOUT_MS = 1000;
/** Fits an Ethernet frame under IPv6 too, with room for a tunnel's header. */
const MAX_PACKET_BYTES = 1400;
/** About how many of a series' timings are sent at one flush. */
const TIMING_SAMPLES = 50;

export const TAG_FORMATS = ['telegraf', 'dogstatsd', 'graphite', 'none'] as const;
export type TagFormat = (typeof TAG_FORMATS)[number];

export interface StatsOptions {
  url?: string;
  /** The value of FL_STATS_ENABLED. Without it, metrics are on when there is a `url`. */
  enabled?: string;
  tagFormat: TagFormat;
  tags: { job: string; role: string; rank: number };
  logger: Logger;
}

export interface OpenStats extends Stats {
  /** Sends what is left. It never rejects, and gives up after a second. */
  close(): Promise<void>;
}

export async function openStats(options: StatsOptions): Promise<OpenStats> {
  const { url, logger } = options;
  if (!isEnabled(options.enabled, url, logger)) return { ...noStats, close: () => Promise.resolve() };

  let hasWarned = false;
  const onError = (cause: unknown): void => {
    if (hasWarned) return;
    hasWarned = true;
    logger.warn(
      `Cannot send metrics (${printable(messageOf(cause))}). The run goes on and keeps trying; check --statsd.`,
    );
  };
  const { StatsD } = await import('hot-shots');
  const client = new StatsD({
    ...(await openTarget(url, logger, onError)),
    telegraf: options.tagFormat === 'telegraf',
    maxBufferSize: MAX_PACKET_BYTES,
    errorHandler: onError,
    // `close` has drained the client before it closes it, so the client need not linger.
    closingFlushInterval: 1,
    // Left alone, hot-shots adds tags, a container id and metrics of its own when it sees Datadog's variables.
    datadog: false,
    includeDataDogTags: false,
    includeDatadogTelemetry: false,
  });
  return new StatsdReporter(client, options, onError);
}

class StatsdReporter implements OpenStats {
  private readonly table = new SeriesTable();
  private readonly timer = setInterval(() => this.flushUnlessBusy(), FLUSH_INTERVAL_MS).unref();
  private readonly cpuPercent = cpuMeter();
  private flushing?: Promise<void>;
  private closing?: Promise<void>;

  constructor(
    private readonly client: StatsD,
    private readonly options: StatsOptions,
    private readonly onError: (cause: unknown) => void,
  ) {}

  readonly record = this.table.record.bind(this.table);

  readonly close = (): Promise<void> =>
    (this.closing ??= new Promise((resolve) => {
      clearInterval(this.timer);
      const deadline = setTimeout(resolve, CLOSE_TIMEOUT_MS);
      void this.flushAndClose().then(() => {
        clearTimeout(deadline);
        resolve();
      });
    }));

  private async flushAndClose(): Promise<void> {
    await this.flushing;
    await this.flush();
    await new Promise((resolve) => this.client.close(resolve));
  }

  /** While a name lookup or a pipe is stalled, measurements wait in the table, whose size is bounded. */
  private flushUnlessBusy(): void {
    this.flushing ??= this.flush().finally(() => (this.flushing = undefined));
  }

  private async flush(): Promise<void> {
    try {
      this.record('process.cpu_percent', this.cpuPercent());
      this.record('process.memory_bytes', process.memoryUsage.rss());
      this.table.drain((series) => this.send(series));
      const failure = await new Promise((resolve) => this.client.flush(resolve));
      if (failure) this.onError(failure);
    } catch (cause) {
      this.onError(cause);
    }
  }

  private send(series: Readonly<Series>): void {
    const { name, tags } = labelOf(series, this.options);
    const { kind, value, timingsMs } = series;
    if (kind === 'count') {
      this.client.increment(name, rounded(value), tags);
    } else if (kind === 'gauge') {
      // StatsD takes a signed value for a change to the gauge.
      if (value < 0) this.client.gauge(name, 0, tags);
      this.client.gauge(name, rounded(value), tags);
    } else {
      // hot-shots draws the sample and writes the rate on each line, from which the server restores the count.
      const rate = Math.min(1, Number((TIMING_SAMPLES / timingsMs.length).toPrecision(2)));
      for (const ms of timingsMs) this.client.timing(name, Math.round(Math.max(0, ms) * 1000) / 1000, rate, tags);
    }
  }
}

function labelOf({ name, tag }: Series, options: StatsOptions): { name: string; tags: Record<string, string> } {
  const pairs = Object.entries(options.tags).map(([key, value]) => [key, safeTagValue(String(value))] as const);
  if (tag) pairs.push([tag.key, tag.value]);
  switch (options.tagFormat) {
    case 'telegraf':
    case 'dogstatsd':
      return { name, tags: Object.fromEntries(pairs) };
    case 'graphite':
      return { name: [name, ...pairs.map((pair) => pair.join('='))].join(';'), tags: {} };
    case 'none':
      // The metric's own tag joins its name, or AUC and loss would overwrite each other.
      return { name: tag ? `${name}.${tag.value}` : name, tags: {} };
  }
}

function rounded(value: number): number {
  return Number.isInteger(value) ? value : Number(value.toPrecision(7));
}

/** Each call gives the CPU used since the one before, where 100 is one core. */
function cpuMeter(): () => number {
  const read = (): { cpuMs: number; atMs: number } => {
    const { user, system } = process.cpuUsage();
    return { cpuMs: (user + system) / 1000, atMs: performance.now() };
  };
  let latest = read();
  return () => {
    const before = latest;
    latest = read();
    return (100 * (latest.cpuMs - before.cpuMs)) / (latest.atMs - before.atMs);
  };
}
