import type { Bridge } from '../../link/connect.js';
import type { Cut } from '../../protocol/cut.js';
import type { JobObserver } from '../../run/events.js';
import type { CheckpointStore } from '../../run/store/checkpoint-store.js';
import type { MetricsLog } from '../../run/store/metrics-log.js';
import type { MetricLine } from '../../run/summary.js';
import type { CheckpointPact } from './checkpoint-pact.js';
import type { Checkpoint, Recorder } from '../../methods/network/loop.js';
import type { PlanValue } from './plan.js';
import { isFinished } from './progress.js';
import type { Progress } from './progress.js';

export type RunStore = CheckpointStore<PlanValue, Progress>;

export interface RecorderParts {
  store: RunStore;
  /** Only the leader has one. */
  metrics?: MetricsLog;
  pact: CheckpointPact;
  bridge: Bridge;
  cut: Cut;
  observe: JobObserver;
  /** When the time that no checkpoint has counted yet began. */
  sinceMs: number;
  /** The error to stop with, once the pact says that nothing would be lost. */
  stopReason(): Error;
}

/** Writes the metrics and the checkpoints that the pact orders. */
export class RunRecorder implements Recorder {
  private readonly before: Progress;
  private prunedThrough = 0;

  constructor(
    private readonly parts: RecorderParts,
    progress: Progress,
  ) {
    this.before = structuredClone(progress);
  }

  add(line: MetricLine): Promise<void> | undefined {
    return this.parts.metrics?.add(line);
  }

  atRest(progress: Progress, snapshot: () => Checkpoint): Promise<void> | undefined {
    const { pact, store } = this.parts;
    pact.ownComputeMs = progress.ms.compute - this.before.ms.compute;
    if (isFinished(progress, progress.epochs)) return this.save(progress, snapshot);
    if (pact.mayStop) throw this.parts.stopReason();
    if (pact.isOrdered(progress.step)) return this.save(progress, snapshot);
    return pact.peerSavedStep > this.prunedThrough ? store.prune((this.prunedThrough = pact.peerSavedStep)) : undefined;
  }

  private async save(progress: Progress, snapshot: () => Checkpoint): Promise<void> {
    const { store, metrics, pact, bridge, cut, observe, sinceMs } = this.parts;
    const { before } = this;
    const beganMs = performance.now();
    const { roundTripMs, reconnects } = bridge.state();
    progress.metricsBytes = (await metrics?.sync()) ?? 0;
    progress.ms.peerCompute = before.ms.peerCompute + pact.peerComputeMs;
    progress.ms.total = before.ms.total + beganMs - sinceMs;
    progress.bytes = { sent: before.bytes.sent + cut.bytes.sent, received: before.bytes.received + cut.bytes.received };
    progress.link = { ...before.link, roundTripMs, reconnects: before.link.reconnects + reconnects };
    await store.write(progress.step, snapshot());
    await store.prune((this.prunedThrough = pact.peerSavedStep));
    pact.markSaved(progress.step, performance.now() - beganMs);
    observe({ kind: 'checkpoint', step: progress.step });
  }
}
