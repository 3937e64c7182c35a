import { awaitedLater } from '../../core/deferred.js';
import type { Role } from '../../core/role.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { receiveStepNews, sendStepNews } from '../../protocol/step-news.js';

/** News is sent at least this often. Sending it with every step would slow small batches. */
const MAX_QUIET_STEPS = 15;
const SHORTEST_INTERVAL_MS = 1000;
/** Keeps checkpoints to a fortieth of the time, which leaves room under 5%. */
const INTERVAL_PER_COST = 40;

/**
 * What a method calls so that both parties checkpoint after the same steps. Each party calls both once for each step,
 * while one and the same iteration of that step is open. The follower must not wait for `receive` before it sends.
 */
export interface StepControl {
  send(): Promise<void>;
  receive(): Promise<void>;
}

export interface CoordinatorSettings {
  role: Role;
  /** In steps. Without it, the interval follows from what a checkpoint costs. */
  every?: number;
  /** Sends zeros for this party's timings, where they could tell the peer something. */
  hidesTimes: boolean;
  /** Whether this party wants to stop as soon as nothing would be lost. */
  wantsToStop(): boolean;
  /** The ranks that are waiting to join. Those that both parties have join at the next checkpoint. */
  waitingRanks(): number[];
}

/** Agrees with the peer on when to checkpoint. The leader decides, and the follower may ask. */
export class CheckpointCoordinator implements StepControl {
  peer: { savedStep: number; saveMs: number; computeMs: number };
  ownComputeMs = 0;
  private savedStep: number;
  private savedAtMs = performance.now();
  private saveMs = 0;
  private quietSteps = 0;
  private peerWantsCheckpoint = false;
  private peerWaitingRanks: number[] = [];
  /** The step that the leader's latest news belongs to. With a pipeline, the follower has not finished it yet. */
  private newsStep: number;
  private readonly ordered = new Set<number>();
  /** The first checkpoint after this party wanted to stop. */
  private stopStep?: number;

  constructor(
    private readonly exchange: Exchange,
    private readonly settings: CoordinatorSettings,
    fromStep: number,
  ) {
    this.savedStep = this.newsStep = fromStep;
    this.peer = { savedStep: fromStep, saveMs: 0, computeMs: 0 };
  }

  /** True once both parties hold a checkpoint from after the wish to stop. */
  get mayStop(): boolean {
    return this.stopStep !== undefined && this.peer.savedStep >= this.stopStep;
  }

  send(): Promise<void> {
    const { settings, savedStep } = this;
    const wantsCheckpoint = settings.role === 'leader' ? this.decide(++this.newsStep) : this.needsLastCheckpoint;
    const waitingRanks = settings.waitingRanks();
    const hasNews = wantsCheckpoint || waitingRanks.length > 0 || this.quietSteps >= MAX_QUIET_STEPS;
    this.quietSteps = hasNews ? 0 : this.quietSteps + 1;
    if (!hasNews) return sendStepNews(this.exchange, undefined);
    const [saveMs, computeMs] = settings.hidesTimes ? [0, 0] : [this.saveMs, this.ownComputeMs];
    return sendStepNews(this.exchange, { wantsCheckpoint, savedStep, saveMs, computeMs, waitingRanks });
  }

  receive(): Promise<void> {
    const step = this.settings.role === 'follower' ? ++this.newsStep : undefined;
    const handled = receiveStepNews(this.exchange).then((news) => {
      this.peer = news ?? this.peer;
      this.peerWaitingRanks = news?.waitingRanks ?? [];
      if (step === undefined) this.peerWantsCheckpoint = news?.wantsCheckpoint ?? false;
      else if (news?.wantsCheckpoint) this.ordered.add(step);
    });
    return awaitedLater(handled);
  }

  /** Whether to save at the safe point after this step. An order for a step that had no safe point waits for the next. */
  isOrdered(step: number): boolean {
    const { size } = this.ordered;
    for (const ordered of this.ordered) if (ordered <= step) this.ordered.delete(ordered);
    return this.ordered.size < size;
  }

  markSaved(step: number, saveMs: number): void {
    const hasJoiner = this.settings.waitingRanks().some((rank) => this.peerWaitingRanks.includes(rank));
    if (this.needsLastCheckpoint || hasJoiner) this.stopStep ??= step;
    this.savedStep = step;
    this.quietSteps = MAX_QUIET_STEPS;
    this.savedAtMs = performance.now();
    this.saveMs = saveMs;
  }

  private get needsLastCheckpoint(): boolean {
    return this.stopStep === undefined && this.settings.wantsToStop();
  }

  private decide(step: number): boolean {
    const { every } = this.settings;
    const intervalMs = Math.max(SHORTEST_INTERVAL_MS, INTERVAL_PER_COST * Math.max(this.saveMs, this.peer.saveMs));
    const isDue = every === undefined ? performance.now() - this.savedAtMs >= intervalMs : step % every === 0;
    const isOrdered = isDue || this.needsLastCheckpoint || this.peerWantsCheckpoint;
    if (isOrdered) this.ordered.add(step);
    return isOrdered;
  }
}
