import type { Logger } from '../../../core/logger.js';
import type { Stats } from '../../../core/stats.js';
import type { DriftMonitor } from '../../../data/checks/drift.js';

const REPORT_EVERY_MS = 1000;

/** Judges the latest rows every second, for the log and the metrics. Returns the function that stops it. */
export function reportDrift(currentMonitor: () => DriftMonitor, logger: Logger, stats: Stats): () => void {
  let earlier = new Set<string>();
  const timer = setInterval(() => {
    const monitor = currentMonitor();
    monitor.warn(logger);
    const changed = new Set(monitor.changedColumns);
    stats.record('serve.drifted_columns', changed.size);
    for (const column of [...earlier, ...changed]) stats.record('serve.drift', Number(changed.has(column)), column);
    earlier = changed;
  }, REPORT_EVERY_MS).unref();
  return () => clearInterval(timer);
}
