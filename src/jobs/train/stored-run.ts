import { FedbridgeError, publicError } from '../../core/errors.js';
import type { Role } from '../../core/role.js';
import { otherRole } from '../../core/role.js';
import { isCount, malformed } from '../../protocol/messages.js';
import type { Fields } from '../../protocol/messages.js';
import { loggerOf } from '../options.js';
import { CheckpointStore } from '../../run/store/checkpoint-store.js';
import { loadSecret } from '../../run/store/secret.js';
import type { Inputs } from './inputs.js';
import type { Checkpoint } from '../../methods/network/loop.js';
import { needsSecret } from '../../methods/network/objective.js';
import { changesSince, fingerprintOf } from './plan.js';
import type { Plan, PlanValue } from './plan.js';
import { allowsEpochs, startingProgress } from './progress.js';
import type { Progress } from './progress.js';
import type { RunStore } from './run-recorder.js';
import type { Schedule } from './schedule.js';

const START_OVER = 'start both parties again with --fresh';

/** What the run directory holds of an earlier start, and whether this one may go on from it. */
export class StoredRun {
  plan?: Plan;
  /** Of the latest checkpoint. */
  latest?: Progress;
  /** `--fresh` deletes the old run only once the parties have agreed on a new one. */
  private isToBeCleared = false;
  private readonly fingerprints = new Map<string, Promise<PlanValue['fingerprint']>>();

  private constructor(
    readonly dir: string,
    readonly store: RunStore,
    private readonly inputs: Inputs,
    readonly secret: Uint8Array | undefined,
  ) {}

  static async open(dir: string, inputs: Inputs): Promise<StoredRun> {
    const { options } = inputs;
    const secret = needsSecret(options) ? await loadSecret(options.secretFile, dir) : undefined;
    const store: RunStore = new CheckpointStore(dir, loggerOf(options));
    const run = new StoredRun(dir, store, inputs, secret);
    run.isToBeCleared = Boolean(options.fresh) && (await store.pretendEmpty());
    if (run.isToBeCleared) return run;
    await store.open(options.fresh ?? false);
    run.plan = await store.readPlan();
    await run.refresh();
    return run;
  }

  async refresh(): Promise<void> {
    this.latest = (await this.store.readLatest())?.value;
  }

  /** A survivor must not offer a checkpoint that has been damaged since it was written. */
  async recheck(): Promise<void> {
    if (this.isToBeCleared) return;
    await this.store.findSteps();
    await this.refresh();
  }

  /** What the handshake tells the peer. */
  get holdings(): object {
    return { runId: this.plan?.value.runId, checkpoints: this.store.steps };
  }

  fingerprint(schedule: Schedule): Promise<PlanValue['fingerprint']> {
    const key = JSON.stringify([schedule.align, schedule.optimizer, schedule.lr]);
    const fingerprint = this.fingerprints.get(key) ?? fingerprintOf(this.inputs, schedule, this.secret);
    this.fingerprints.set(key, fingerprint);
    return fingerprint;
  }

  /** Throws if the data, the model or the schedule has changed under a checkpoint. With none, nothing is at stake. */
  async checkUnchanged(schedule: Schedule, code: 'INVALID_ARGUMENT' | 'MISMATCH'): Promise<void> {
    if (!this.plan) return;
    const { latest } = this;
    const epochs = `--epochs (${latest?.epochs ?? 'not given'} then, ${schedule.epochs ?? 'not given'} now; it may only grow)`;
    const changes =
      changesSince(this.plan.value, schedule, await this.fingerprint(schedule)) ??
      (latest && !allowsEpochs(latest, schedule.epochs) ? { told: epochs, named: '--epochs' } : undefined);
    if (changes && !latest) this.plan = undefined;
    if (!changes || !latest) return;
    const message = `The run in ${this.dir} cannot go on, since this has changed: ${changes.told}. Change it back, choose another --out, or ${START_OVER}.`;
    throw new FedbridgeError(code, message, {
      publicReason: `Its run cannot go on, since ${changes.named} changed. To start over, ${START_OVER}.`,
    });
  }

  /** The latest step that both parties hold, or undefined if they have to begin by matching their rows. */
  commonStep(role: Role, peer: Fields): number | undefined {
    const { runId, checkpoints } = peer;
    if (!Array.isArray(checkpoints) || !checkpoints.every(isCount)) throw malformed('list of checkpoints');
    if (this.plan && runId === this.plan.value.runId)
      return this.store.steps.findLast((step) => checkpoints.includes(step)) ?? 0;
    if (this.store.steps.length === 0 && checkpoints.length === 0) return undefined;
    const holder = this.store.steps.length > 0 ? role : otherRole(role);
    throw publicError(
      'MISMATCH',
      `The ${holder} has checkpoints of a run that the ${otherRole(holder)}'s directory does not hold: it is another one, or was lost. ` +
        `Give the ${otherRole(holder)} its original --out, without --fresh; or ${START_OVER}.`,
    );
  }

  async begin(plan: Plan): Promise<void> {
    if (this.isToBeCleared) await this.store.open(true);
    this.isToBeCleared = false;
    await this.store.checkHoldsNoOtherKind();
    await this.store.writePlan(plan);
    this.plan = plan;
  }

  async goBackTo(step: number): Promise<Checkpoint> {
    const checkpoint = step === 0 ? { value: startingProgress(), tensors: {} } : await this.store.read(step);
    const lost = this.store.steps.filter((held) => held > step);
    // One too many is what a kill between the two parties' writes leaves.
    if (lost.length > 1) {
      loggerOf(this.inputs.options).warn(
        `The peer lacks the checkpoints of steps ${lost.join(', ')}, so the run goes back to step ${step}.`,
      );
    }
    await this.store.dropAfter(step);
    return checkpoint;
  }
}
