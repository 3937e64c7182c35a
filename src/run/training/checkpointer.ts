import type { Tensors } from '../../core/tensor.js';
import type { Bridge } from '../../link/connect.js';
import type { JobObserver } from '../events.js';
import type { CheckpointStore } from '../store/checkpoint-store.js';
import type { MetricsLog } from '../store/metrics-log.js';
import type { CheckpointCoordinator } from './checkpoint-coordinator.js';
import type { PlanValue } from './plan.js';
import { isFinished } from './progress.js';
import type { EarlyStopping, Progress } from './progress.js';

export interface CheckpointerDependencies {
  store: CheckpointStore<PlanValue, Progress>;
  /** Only the leader has one. */
  metrics?: MetricsLog;
  coordinator: CheckpointCoordinator;
  earlyStopping: EarlyStopping;
  peer: Bridge;
  observe: JobObserver;
  /** When the time that no checkpoint has counted yet began. */
  sinceMs: number;
  /** The error to stop with, once nothing would be lost. */
  stopReason(): Error;
}

/** Acts at each safe point: writes the checkpoints that were agreed on, drops old ones, and stops the run when asked. */
export class Checkpointer {
  private readonly before: Progress;
  private prunedThrough = 0;

  constructor(
    private readonly dependencies: CheckpointerDependencies,
    private readonly progress: Progress,
  ) {
    this.before = structuredClone(progress);
  }

  readonly onSafePoint = (snapshot: () => Tensors): Promise<void> | undefined => {
    const { progress, dependencies } = this;
    const { coordinator, earlyStopping } = dependencies;
    coordinator.ownComputeMs = progress.ms.compute - this.before.ms.compute;
    if (isFinished(progress, earlyStopping)) return this.save(snapshot);
    if (coordinator.mayStop) throw dependencies.stopReason();
    if (coordinator.isOrdered(progress.step)) return this.save(snapshot);
    return coordinator.peer.savedStep > this.prunedThrough ? this.prune() : undefined;
  };

  private async save(snapshot: () => Tensors): Promise<void> {
    const { store, metrics, coordinator, peer, observe, sinceMs } = this.dependencies;
    const { before, progress } = this;
    const beganMs = performance.now();
    const { roundTripMs, reconnects } = peer.state();
    progress.metricsBytes = (await metrics?.sync()) ?? 0;
    progress.ms.peerCompute = before.ms.peerCompute + coordinator.peer.computeMs;
    progress.ms.total = before.ms.total + beganMs - sinceMs;
    progress.link = { ...before.link, roundTripMs, reconnects: before.link.reconnects + reconnects };
    await store.write(progress.step, { value: progress, tensors: snapshot() });
    await this.prune();
    coordinator.markSaved(progress.step, performance.now() - beganMs);
    observe({ kind: 'checkpoint', step: progress.step });
  }

  private prune(): Promise<void> {
    this.prunedThrough = this.dependencies.coordinator.peer.savedStep;
    return this.dependencies.store.prune(this.prunedThrough);
  }
}
