import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { SOLO } from '../../cluster/team.js';
import type { Team } from '../../cluster/team.js';
import type { WorkerRegistry } from '../../cluster/worker-registry.js';
import { publicError } from '../../core/errors.js';
import { formatCount } from '../../core/text.js';
import type { TargetFitter } from '../../data/features/target.js';
import type { Bridge } from '../../link/connect.js';
import { announceTask, fitLabels } from '../../methods/labels.js';
import type { Learner, Session } from '../../methods/method.js';
import { pick, termsOf } from '../../options/option.js';
import type { Values } from '../../options/option.js';
import { runDirectoryOf } from '../../options/training.js';
import { mostWorkers } from '../../options/workers.js';
import { TRAINING_DETAILS, shakeHands } from '../../protocol/handshake.js';
import { FINISHED, malformed, swap } from '../../protocol/messages.js';
import { PlannedReconnect } from '../../run/context.js';
import { RUN_FILES } from '../../run/store/files.js';
import { MetricsLog } from '../../run/store/metrics-log.js';
import { loadSecret } from '../../run/store/secret.js';
import type { Summary } from '../../run/summary.js';
import { CheckpointCoordinator } from '../../run/training/checkpoint-coordinator.js';
import { Checkpointer } from '../../run/training/checkpointer.js';
import type { Plan } from '../../run/training/plan.js';
import { earlyStoppingOf, isFinished, startingProgress } from '../../run/training/progress.js';
import type { Checkpoint, EarlyStopping } from '../../run/training/progress.js';
import { Recorder } from '../../run/training/recorder.js';
import {
  agreeOnSchedule,
  epochsOf,
  followerWishes,
  lengthOptionOf,
  scheduleFrom,
} from '../../run/training/schedule.js';
import type { Schedule } from '../../run/training/schedule.js';
import { StoredRun } from '../../run/training/stored-run.js';
import { idTermsOf, matchingFeatures } from '../common/align.js';
import { ASSESSMENT_FEATURE, Finisher } from './finisher.js';
import { checkSameStart } from './init-from.js';
import { makePlan } from './make-plan.js';
import { leaderSchedule } from './setup.js';
import type { Training } from './setup.js';
import { TeamLeader } from './team.js';

/** One party's run with a fedbridge peer, across however many links it takes. */
export class TrainingRun {
  private loaded?: { plan: Plan; learner: Learner };
  private finishing?: Finisher;
  /** The leader may ask for more than any checkpoint shows yet. */
  private agreedEpochs?: number;
  private hasLinked = false;
  private sinceMs = performance.now();
  private readonly teamLeader?: TeamLeader;

  private constructor(
    private readonly training: Training,
    private readonly registry: WorkerRegistry | undefined,
    private readonly stored: StoredRun,
    private readonly secret: Uint8Array | undefined,
    /** The whole schedule on the leader, and what was given of it on the follower. */
    private readonly asked: Values,
    /** Fitted to the classes, and not yet to any training rows. */
    private unusedLabels: TargetFitter | undefined,
  ) {
    this.teamLeader = registry && new TeamLeader(registry, training);
  }

  /** Checks the labels, and that any stored run may go on. Neither needs the peer. */
  static async open(training: Training, registry?: WorkerRegistry): Promise<TrainingRun> {
    const { options, table, trainer, logger } = training;
    const labels = options.role === 'leader' ? await fitLabels(training, trainer) : undefined;
    const target = labels?.finish();
    if (target) {
      await trainer.checkTarget(target);
      announceTask(training, target);
      labels?.warnOfStrayLabels(logger);
    }
    const wanted = target ? leaderSchedule(training, target) : followerWishes(table, options);
    const dir = runDirectoryOf(options);
    const secret = trainer.needsSecret ? await loadSecret(options.secretFile, dir) : undefined;
    const stored = await StoredRun.open(dir, options.fresh ?? false, logger);
    const run = new TrainingRun(training, registry, stored, secret, wanted, labels);
    // Until the leader says otherwise, the follower takes the schedule to be the stored one.
    const unsaid = !target && { ...stored.plan?.value.schedule, [lengthOptionOf(table)]: stored.latest?.epochs };
    if (stored.plan) await run.checkUnchanged(run.completed({ ...unsaid, ...run.wanted }), 'INVALID_ARGUMENT');
    return run;
  }

  /** Tells the peer that a new process is the same party. */
  get key(): string {
    return this.stored.store.key;
  }

  /** Whether this party holds the final checkpoint, as far as it can tell alone. */
  get holdsFinal(): boolean {
    const { table } = this.training;
    const { latest } = this.stored;
    const epochs = this.agreedEpochs ?? epochsOf(table, this.wanted) ?? latest?.epochs;
    return latest !== undefined && isFinished({ ...latest, epochs }, this.earlyStopping);
  }

  /** Whether the peer has said that it holds the final checkpoint too. */
  async isConfirmed(): Promise<boolean> {
    return this.holdsFinal && (await this.stored.store.finishedStep()) === this.stored.latest?.step;
  }

  /** Agrees with the peer on where the run stands, and takes it to its end. */
  async continueOn(peer: Bridge): Promise<void> {
    const { stored, training } = this;
    if (this.hasLinked) await stored.recheck();
    this.hasLinked = true;
    try {
      const { schedule, from, features } = await this.agree(peer);
      const epochs = epochsOf(training.table, schedule);
      if (!isFinished({ ...from.value, epochs }, this.earlyStopping)) await this.train(peer, schedule, from);
      const { step } = from.value;
      if (features.includes(ASSESSMENT_FEATURE)) await (await this.finisher()).assessWith(peer, step);
      if ((await swap(peer, FINISHED, { step })).step !== step) throw malformed('final step');
      await stored.store.markFinished(step);
      await stored.store.prune(step);
    } finally {
      await stored.refresh();
    }
  }

  /** Everything written follows from the final checkpoint, so this needs no peer and can be repeated. */
  async export(): Promise<Summary> {
    return (await this.finisher()).export(this.stored.latest?.step ?? 0);
  }

  async close(): Promise<void> {
    await this.loaded?.learner.close();
  }

  /** Shakes hands, and makes the plan if the run is a new one. Resolves to the checkpoint to go on from. */
  private async agree(exchange: Bridge): Promise<{ schedule: Schedule; from: Checkpoint; features: string[] }> {
    const { training, stored, wanted } = this;
    const { options, source, table, trainer } = training;
    const { role } = options;
    const newRunId = role === 'leader' ? randomBytes(8).toString('hex') : undefined;
    const terms = [...termsOf(table, options), ...idTermsOf(source.first.ids)];
    const { peer, features } = await shakeHands(
      exchange,
      {
        role,
        command: 'train',
        terms,
        features: [...matchingFeatures(options), ...(trainer.features ?? []), ASSESSMENT_FEATURE],
        layout: source.layout,
        workers: mostWorkers(options),
      },
      TRAINING_DETAILS,
      { schedule: wanted, cut: trainer.cut, newRunId, initFrom: training.previous?.pairing, ...stored.resumeOffer },
    );
    if (options.testColumn !== undefined && !features.includes(ASSESSMENT_FEATURE))
      throw publicError(
        'MISMATCH',
        "The follower's fedbridge is too old for --test-column. Upgrade it, or leave that out.",
      );
    checkSameStart(training, peer.initFrom);
    const schedule = this.completed(agreeOnSchedule(table, role, wanted, peer.schedule));
    const fitter = trainer.agree(schedule, peer.cut, features);

    const step = stored.commonStep(role, peer);
    if (stored.latest) await this.checkUnchanged(schedule, 'MISMATCH');
    if (step === undefined) {
      const runId = newRunId ?? peer.newRunId;
      if (runId === undefined) throw malformed('run id');
      const labels = role === 'leader' ? (this.unusedLabels ?? (await fitLabels(training, trainer))) : undefined;
      this.unusedLabels = undefined;
      const plan = await makePlan(exchange, training, { runId, schedule, features }, fitter, labels);
      plan.value.fingerprint = await training.fingerprint(plan.value.schedule, this.secret);
      await stored.begin(plan);
    }
    const from = await stored.goBackTo(step ?? 0);
    return {
      schedule,
      features,
      from: from ?? { value: { ...startingProgress(), ...trainer.initialState }, tensors: {} },
    };
  }

  private async train(peer: Bridge, schedule: Schedule, from: Checkpoint): Promise<void> {
    const { logger, observe, stop } = this.training.context;
    const { plan, learner } = await this.load();
    const progress = from.value;
    progress.epochs = this.agreedEpochs = epochsOf(this.training.table, schedule);
    progress.readingMs ??= { atStart: this.training.readMs ?? 0, inSteps: 0 };
    this.finishing = undefined;
    await this.stored.store.markUnfinished();
    if (progress.step > 0) {
      progress.link.resumes++;
      logger.info(`Resuming from step ${formatCount(progress.step)}, the latest that both parties hold.`);
      observe({ kind: 'resumed', step: progress.step });
    }
    const steps = async (team: Team): Promise<void> => {
      const path = join(this.stored.dir, RUN_FILES.metrics);
      const metrics = plan.value.target && (await MetricsLog.open(path, progress.metricsBytes, logger));
      try {
        observe({ kind: 'phase', phase: 'training' });
        await stop.whileStepping(() => learner.train({ ...this.session(peer, schedule, from, metrics), team }, from));
      } finally {
        this.sinceMs = performance.now();
        await metrics?.close();
      }
    };
    await (this.teamLeader?.lead(peer, { plan, from, secret: this.secret }, steps) ?? steps(SOLO));
  }

  /** Surrounds the steps with the metrics, the checkpoints, and the means to stop at one. */
  private session(
    peer: Bridge,
    schedule: Schedule,
    { value: progress }: Checkpoint,
    metrics?: MetricsLog,
  ): Omit<Session, 'team'> {
    const { registry, sinceMs } = this;
    const { options, trainer, context } = this.training;
    const { observe, stop } = context;
    const coordinator = new CheckpointCoordinator(
      peer,
      {
        role: options.role,
        every: schedule.checkpointEvery,
        hidesTimes: trainer.hidesTimes,
        wantsToStop: () => stop.isInterrupted || (registry?.hasLeaver ?? false),
        waitingRanks: () => registry?.waiting ?? [],
      },
      progress.step,
    );
    const stopReason = (): Error =>
      stop.isInterrupted ? stop.reason : new PlannedReconnect('The workers have changed.');
    const { earlyStopping } = this;
    const dependencies = {
      store: this.stored.store,
      metrics,
      coordinator,
      earlyStopping,
      peer,
      observe,
      sinceMs,
      stopReason,
    };
    const checkpointer = new Checkpointer(dependencies, progress);
    const recorder = new Recorder(progress, observe, metrics);
    return {
      exchange: peer,
      control: coordinator,
      recorder,
      // The time that a checkpoint takes belongs to no step.
      onSafePoint: (snapshot) => checkpointer.onSafePoint(snapshot)?.then(() => void recorder.stopwatch.lap()),
    };
  }

  /** What was chosen for a stored run holds again, unless the leader now gives something else. */
  private get wanted(): Values {
    const { options, table } = this.training;
    if (options.role === 'follower') return this.asked;
    const given = pick(table, options);
    const chosen = Object.entries(pick(table, this.stored.plan?.value.chosen ?? {}));
    return { ...this.asked, ...Object.fromEntries(chosen.filter(([name]) => !(name in given))) };
  }

  private get earlyStopping(): EarlyStopping {
    return earlyStoppingOf(this.training.trainer.earlyStopping, this.stored.plan?.value);
  }

  private completed(given: Values): Schedule {
    return this.training.trainer.completeSchedule(scheduleFrom(this.training.table, given));
  }

  private async checkUnchanged(schedule: Schedule, code: 'INVALID_ARGUMENT' | 'MISMATCH'): Promise<void> {
    const fingerprint = await this.training.fingerprint(schedule, this.secret);
    this.stored.checkUnchanged(this.training.table, { schedule, fingerprint }, code);
  }

  private async finisher(): Promise<Finisher> {
    const { plan, learner } = await this.load();
    return (this.finishing ??= new Finisher(this.training, this.stored, plan, learner));
  }

  private async load(): Promise<{ plan: Plan; learner: Learner }> {
    const plan = this.stored.plan as Plan;
    if (this.loaded?.plan === plan) return this.loaded;
    await this.close();
    return (this.loaded = { plan, learner: await this.training.trainer.load(plan, this.secret) });
  }
}
