import { FedbridgeError, publicError } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { otherRole } from '../../core/role.js';
import type { Role } from '../../core/role.js';
import { flagOf } from '../../core/text.js';
import type { OptionTable } from '../../options/option.js';
import { CheckpointStore } from '../store/checkpoint-store.js';
import { changesSince } from './plan.js';
import type { Changes, Plan, PlanValue } from './plan.js';
import type { Checkpoint, Progress } from './progress.js';
import { epochsOf, lengthOptionOf } from './schedule.js';

const START_OVER = `start both parties again with ${flagOf('fresh')}`;

/** What a party's directory holds, as the handshake tells it to the peer. */
export interface ResumeOffer {
  runId?: string;
  checkpoints: number[];
}

/** What the run directory holds of an earlier start, and whether this one may go on from it. */
export class StoredRun {
  readonly store: CheckpointStore<PlanValue, Progress>;
  plan?: Plan;
  /** Of the latest checkpoint. */
  latest?: Progress;
  /** A fresh start deletes the old run only once the parties have agreed on a new one. */
  private isToBeCleared = false;

  private constructor(
    readonly dir: string,
    private readonly logger: Logger,
  ) {
    this.store = new CheckpointStore(dir, logger);
  }

  static async open(dir: string, isFresh: boolean, logger: Logger): Promise<StoredRun> {
    const run = new StoredRun(dir, logger);
    run.isToBeCleared = isFresh && (await run.store.pretendEmpty());
    if (run.isToBeCleared) return run;
    await run.store.open(isFresh);
    run.plan = await run.store.readPlan();
    await run.refresh();
    return run;
  }

  async refresh(): Promise<void> {
    this.latest = (await this.store.readLatest())?.value;
  }

  /** After a reconnect, this party must not offer a checkpoint that has been damaged since it was written. */
  async recheck(): Promise<void> {
    if (this.isToBeCleared) return;
    await this.store.findSteps();
    await this.refresh();
  }

  get resumeOffer(): ResumeOffer {
    return { runId: this.plan?.value.runId, checkpoints: this.store.steps };
  }

  /** Throws if the data, the model or an option has changed under a checkpoint. Without one, it only drops the plan. */
  checkUnchanged(
    table: OptionTable,
    wanted: Pick<PlanValue, 'schedule' | 'fingerprint'>,
    code: 'INVALID_ARGUMENT' | 'MISMATCH',
  ): void {
    const { plan, latest } = this;
    const changes = plan && changesSince(table, plan.value, wanted);
    if (changes && !latest) this.plan = undefined;
    const refused = latest && (changes ?? shortening(table, latest, epochsOf(table, wanted.schedule)));
    if (!refused) return;
    const advice = `Change it back, choose another ${flagOf('out')}, or ${START_OVER}.`;
    throw new FedbridgeError(
      code,
      `The run in ${this.dir} cannot go on, since this has changed: ${refused.told}. ${advice}`,
      {
        publicReason: `Its run cannot go on, since ${refused.named} changed. To start over, ${START_OVER}.`,
      },
    );
  }

  /** The latest step that both parties hold, or undefined if they have to begin by matching their rows. */
  commonStep(role: Role, { runId, checkpoints }: ResumeOffer): number | undefined {
    const { steps } = this.store;
    if (this.plan && runId === this.plan.value.runId) return steps.findLast((step) => checkpoints.includes(step)) ?? 0;
    if (steps.length === 0 && checkpoints.length === 0) return undefined;
    const holder = steps.length > 0 ? role : otherRole(role);
    throw publicError(
      'MISMATCH',
      `The ${holder} has checkpoints of a run that the ${otherRole(holder)}'s directory does not hold: it is another one, or was lost. ` +
        `Give the ${otherRole(holder)} its original ${flagOf('out')}, without ${flagOf('fresh')}; or ${START_OVER}.`,
    );
  }

  async begin(plan: Plan): Promise<void> {
    if (this.isToBeCleared) await this.store.open(true);
    this.isToBeCleared = false;
    await this.store.checkHoldsNoOtherKind();
    await this.store.writePlan(plan);
    this.plan = plan;
  }

  /** Drops the checkpoints after the step, and resolves to its own. Step 0 has none. */
  async goBackTo(step: number): Promise<Checkpoint | undefined> {
    const checkpoint = step === 0 ? undefined : await this.store.read(step);
    const lost = this.store.steps.filter((held) => held > step);
    // We may hold one checkpoint more than the peer, if it was killed before it wrote its own. That needs no warning.
    if (lost.length > 1) {
      this.logger.warn(
        `The peer lacks the checkpoints of steps ${lost.join(', ')}, so the run goes back to step ${step}.`,
      );
    }
    await this.store.dropAfter(step);
    return checkpoint;
  }
}

/** A run may go on with another length only by being given more epochs. */
function shortening(
  table: OptionTable,
  { epochs: before, epochsDone }: Progress,
  epochs?: number,
): Changes | undefined {
  if (epochs === before || (epochs !== undefined && epochs > (before ?? epochsDone))) return undefined;
  const named = flagOf(lengthOptionOf(table));
  return { named, told: `${named} (${before ?? 'not given'} then, ${epochs ?? 'not given'} now; it may only grow)` };
}
