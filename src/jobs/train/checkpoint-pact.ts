import type { Exchange } from '../../link/bridge/exchange.js';
import { awaitedLater } from '../../core/deferred.js';
import type { Role } from '../../core/role.js';
import { malformed } from '../../protocol/messages.js';
import type { Rider } from '../../methods/network/steps.js';

const NAME = '_ckpt';
const MAX_QUIET_STEPS = 15;
const SHORTEST_INTERVAL_MS = 1000;
/** Keeps checkpoints to a fortieth of the time, which leaves room under 5%. */
const INTERVAL_PER_COST = 40;

export interface PactSettings {
  role: Role;
  /** In steps. Without it, the interval follows from what a checkpoint costs. */
  every?: number;
  /** How long the leader works depends a little on its true labels. */
  hidesTimes: boolean;
  /** Whether this party wants to stop as soon as nothing would be lost. */
  wantsToStop(): boolean;
  /** The ranks that are waiting to join. Those that both parties have join at the next checkpoint. */
  waitingRanks(): number[];
}

/**
 * Agrees on when to checkpoint, through four numbers that ride with each step: whether to save after it (from the
 * follower, a wish), the latest step saved, what that took in ms, and the sender's compute time in ms. Then come the
 * ranks that are waiting to join. A step with no news carries an empty tensor, since small batches would feel the bytes.
 */
export class CheckpointPact implements Rider {
  peerSavedStep: number;
  peerComputeMs = 0;
  ownComputeMs = 0;
  private savedStep: number;
  private savedAtMs = performance.now();
  private ownCostMs = 0;
  private peerCostMs = 0;
  private quietSteps = 0;
  private peerWishes = false;
  private peerWaiting: Float64Array = new Float64Array();
  /** The step that the latest rider sent or received belongs to. */
  private riderStep: number;
  private readonly ordered = new Set<number>();
  /** The first checkpoint after this party wanted to stop. */
  private stopStep?: number;

  constructor(
    private readonly exchange: Exchange,
    private readonly settings: PactSettings,
    fromStep: number,
  ) {
    this.savedStep = this.peerSavedStep = this.riderStep = fromStep;
  }

  /** True once both parties hold a checkpoint from after the wish to stop. */
  get mayStop(): boolean {
    return this.stopStep !== undefined && this.peerSavedStep >= this.stopStep;
  }

  send(): Promise<void> {
    const flag = this.settings.role === 'leader' ? this.decide(++this.riderStep) : this.wishes;
    const ranks = this.settings.waitingRanks();
    const hasNews = flag || ranks.length > 0 || this.quietSteps >= MAX_QUIET_STEPS;
    this.quietSteps = hasNews ? 0 : this.quietSteps + 1;
    const timesMs = this.settings.hidesTimes ? [0, 0] : [this.ownCostMs, this.ownComputeMs];
    const data = Float64Array.from(hasNews ? [Number(flag), this.savedStep, ...timesMs, ...ranks] : []);
    return this.exchange.send(NAME, { dtype: 'float64', shape: [data.length], data });
  }

  receive(): Promise<void> {
    const step = this.settings.role === 'follower' ? ++this.riderStep : undefined;
    const handled = this.exchange.receive(NAME).then(({ data }) => {
      const isSound =
        data instanceof Float64Array &&
        (data.length === 0 || data.length >= 4) &&
        data.every((value) => value >= 0 && value < 2 ** 53);
      if (!isSound) throw malformed('checkpoint signal');
      if (data.length > 0) [, this.peerSavedStep, this.peerCostMs, this.peerComputeMs] = data;
      this.peerWaiting = data.subarray(4);
      if (step === undefined) this.peerWishes = data[0] === 1;
      else if (data[0] === 1) this.ordered.add(step);
    });
    return awaitedLater(handled);
  }

  /** Whether to save after this step. Ask once for each. */
  isOrdered(step: number): boolean {
    return this.ordered.delete(step);
  }

  markSaved(step: number, costMs: number): void {
    const hasJoiner = this.settings.waitingRanks().some((rank) => this.peerWaiting.includes(rank));
    if (this.wishes || hasJoiner) this.stopStep ??= step;
    this.savedStep = step;
    this.quietSteps = MAX_QUIET_STEPS;
    this.savedAtMs = performance.now();
    this.ownCostMs = costMs;
  }

  private get wishes(): boolean {
    return this.stopStep === undefined && this.settings.wantsToStop();
  }

  private decide(step: number): boolean {
    const { every } = this.settings;
    const intervalMs = Math.max(SHORTEST_INTERVAL_MS, INTERVAL_PER_COST * Math.max(this.ownCostMs, this.peerCostMs));
    const isDue = every === undefined ? performance.now() - this.savedAtMs >= intervalMs : step % every === 0;
    const isOrdered = isDue || this.wishes || this.peerWishes;
    if (isOrdered) this.ordered.add(step);
    return isOrdered;
  }
}
