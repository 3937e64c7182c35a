import type { Stats } from '../../core/stats.js';
import type { JobEvent, JobObserver } from '../../run/events.js';

const TICK_MS = 1000;

/** Turns a job's events into the `trainer.*` metrics. Close it before `stats`, so that its last values are sent. */
export function jobMetrics(stats: Stats): { observe: JobObserver; close(): void } {
  let rows = 0;
  let rowsSinceMs: number | undefined;
  let checkpointAtMs: number | undefined;

  // These two come from a timer because a stuck job sends no events, and that is when they matter.
  function recordClocks(): void {
    const nowMs = performance.now();
    if (checkpointAtMs !== undefined) stats.record('trainer.checkpoint_age', (nowMs - checkpointAtMs) / 1000);
    if (rowsSinceMs === undefined || nowMs === rowsSinceMs) return;
    stats.record('trainer.rows_per_second', (1000 * rows) / (nowMs - rowsSinceMs));
    rows = 0;
    rowsSinceMs = nowMs;
  }

  function startClocks(): void {
    rowsSinceMs ??= performance.now();
    checkpointAtMs ??= rowsSinceMs;
  }

  function observe(event: JobEvent): void {
    switch (event.kind) {
      case 'step':
        startClocks();
        rows += event.rows;
        stats.record('trainer.step', event.step);
        stats.record('trainer.epoch', event.epoch);
        stats.record('trainer.compute_ms', event.computeMs);
        stats.record('trainer.wait_ms', event.waitMs);
        if (event.loss !== undefined) stats.record('trainer.loss', event.loss);
        break;
      case 'epoch':
        for (const metric of ['loss', 'auc', 'accuracy', 'rmse'] as const) {
          const score = event.valid?.[metric];
          if (score !== undefined) stats.record('trainer.valid', score, metric);
        }
        if (event.leak) {
          stats.record('trainer.leak', event.leak.normAuc, 'norm');
          stats.record('trainer.leak', event.leak.directionAuc, 'direction');
        }
        break;
      case 'phase':
        if (event.phase === 'training') startClocks();
        break;
      case 'checkpoint':
        checkpointAtMs = performance.now();
        break;
      case 'resumed':
        stats.record('trainer.resumes', 1);
        stats.record('trainer.step', event.step);
        break;
      case 'connected':
      case 'units':
      case 'runs':
      case 'progress':
        break;
    }
  }

  const timer = setInterval(recordClocks, TICK_MS).unref();
  return {
    observe,
    close() {
      clearInterval(timer);
      recordClocks();
    },
  };
}
