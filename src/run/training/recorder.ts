import type { JobObserver, StepEvent } from '../events.js';
import type { MetricsLog } from '../store/metrics-log.js';
import type { LeakScores } from '../summary.js';
import type { EpochResult, Progress } from './progress.js';
import { Stopwatch } from './stopwatch.js';

export interface EpochEnd {
  result: EpochResult;
  isBest: boolean;
  /** The mean training loss, which only the leader has. */
  loss?: number;
  leak?: LeakScores;
}

/** Counts steps and epochs into a run's progress, tells whoever is watching, and on the leader writes `metrics.jsonl`. */
export class Recorder {
  readonly stopwatch = new Stopwatch();

  constructor(
    private readonly progress: Progress,
    private readonly observe: JobObserver = () => {},
    private readonly metrics?: MetricsLog,
  ) {}

  /** For work that comes before the first step. */
  readonly countSetUp = (done: number, total: number): void => this.observe({ kind: 'progress', done, total });

  /** Returns a promise only when it writes. */
  countStep({
    rows,
    epochFraction,
    loss,
    isRound,
  }: Pick<StepEvent, 'rows' | 'epochFraction' | 'loss' | 'isRound'>): Promise<void> | undefined {
    const { progress } = this;
    const { computeMs, waitMs } = this.stopwatch.lap();
    progress.ms.compute += computeMs;
    progress.ms.wait += waitMs;
    const [step, epoch, epochs] = [++progress.step, progress.epochsDone + 1, progress.epochs];
    this.observe({ kind: 'step', step, epoch, epochFraction, epochs, rows, computeMs, waitMs, loss, isRound });
    return loss === undefined ? undefined : this.metrics?.add({ kind: 'step', step, epoch, loss });
  }

  async countEpoch({ result, isBest, loss, leak }: EpochEnd): Promise<void> {
    const { progress } = this;
    progress.epochsDone = result.epoch;
    progress.last = result;
    if (isBest) progress.best = result;
    progress.leak = worstLeak(progress.leak, leak);
    const event = { kind: 'epoch', step: progress.step, epoch: result.epoch, valid: result.valid, leak } as const;
    this.observe({ ...event, loss });
    if (loss !== undefined) await this.metrics?.add({ ...event, loss });
  }
}

export function worstLeak(one: LeakScores | undefined, other: LeakScores | undefined): LeakScores | undefined {
  if (!one || !other) return one ?? other;
  return {
    normAuc: Math.max(one.normAuc, other.normAuc),
    directionAuc: Math.max(one.directionAuc, other.directionAuc),
  };
}
