import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import type { Lobby } from '../../cluster/worker-registry.js';
import { SOLO } from '../../cluster/team.js';
import type { Team } from '../../cluster/team.js';
import type { Bridge } from '../../link/connect.js';
import { FedbridgeError } from '../../core/errors.js';
import { formatCount } from '../../core/text.js';
import type { TargetFitter } from '../../data/features/target.js';
import { Cut, checkCutFits, parseCut } from '../../protocol/cut.js';
import { shakeHands } from '../../protocol/handshake.js';
import { malformed, swapJson } from '../../protocol/messages.js';
import { loggerOf, mostWorkers, observerOf } from '../options.js';
import { RUN_FILES } from '../../run/store/files.js';
import { MetricsLog } from '../../run/store/metrics-log.js';
import type { Summary } from '../../run/summary.js';
import { leadTeam } from '../workers/lead-team.js';
import { muster } from '../../cluster/agree-on-workers.js';
import { CheckpointPact } from './checkpoint-pact.js';
import { exportRun } from './export.js';
import { announceTask, fitLabels } from './inputs.js';
import type { Inputs } from './inputs.js';
import { Learner } from '../../methods/network/learner.js';
import type { Checkpoint } from '../../methods/network/loop.js';
import { makePlan } from './make-plan.js';
import { checkLogits } from '../../methods/network/objective.js';
import type { Plan } from './plan.js';
import { isFinished } from './progress.js';
import type { Progress } from './progress.js';
import { RunRecorder } from './run-recorder.js';
import { runSteps } from './run-steps.js';
import type { Surroundings } from './run-steps.js';
import { agreeOnSchedule, givenSchedule, leaderSchedule, withDefaults } from './schedule.js';
import type { Schedule } from './schedule.js';
import type { StopRequest } from '../stop-request.js';
import { StoredRun } from './stored-run.js';

/** One party's run with a fedbridge peer, across however many links it takes. */
export class TrainingRun {
  private learner?: Learner;
  private exported?: Summary;
  /** The leader may ask for more than any checkpoint shows yet. */
  private agreedEpochs?: number;
  private hasLinked = false;
  private hasGrouped = false;
  private sinceMs = performance.now();

  private constructor(
    private readonly inputs: Inputs,
    readonly stored: StoredRun,
    /** The whole schedule on the leader, and what was given of it on the follower. */
    private readonly wanted: Partial<Schedule>,
    private readonly stop: StopRequest,
    /** Fitted to the classes, and not yet to any training rows. */
    private unusedLabels: TargetFitter | undefined,
  ) {}

  /** Checks all that can be checked without the peer. */
  static async prepare(dir: string, inputs: Inputs, stop: StopRequest): Promise<TrainingRun> {
    const { options, source, modelFile } = inputs;
    let wanted: Partial<Schedule> = givenSchedule(options);
    let labels: TargetFitter | undefined;
    if (options.role === 'leader') {
      labels = await fitLabels(inputs);
      const target = labels.finish();
      announceTask(target, options);
      if (modelFile) checkLogits(target, modelFile);
      wanted = leaderSchedule(options, source.layout, target.loss);
    }
    const stored = await StoredRun.open(dir, inputs);
    const unsaid = options.role === 'follower' && { ...stored.plan?.value.schedule, epochs: stored.latest?.epochs };
    await stored.checkUnchanged(withDefaults({ ...unsaid, ...wanted }), 'INVALID_ARGUMENT');
    return new TrainingRun(inputs, stored, wanted, stop, labels);
  }

  /** Whether this party holds the final checkpoint, as far as it can tell alone. */
  get holdsFinal(): boolean {
    const { latest } = this.stored;
    return latest !== undefined && isFinished(latest, this.agreedEpochs ?? this.wanted.epochs ?? latest.epochs);
  }

  /** Whether the peer has said that it holds the final checkpoint too. */
  async isConfirmed(): Promise<boolean> {
    return this.holdsFinal && (await this.stored.store.finishedStep()) === this.stored.latest?.step;
  }

  /** Settles with the peer where the run stands, and takes it to its end. */
  async continueOn(bridge: Bridge, lobby: Lobby | undefined): Promise<void> {
    const { stored } = this;
    if (this.hasLinked) await stored.recheck();
    this.hasLinked = true;
    try {
      const { schedule, from } = await this.settle(bridge);
      if (!isFinished(from.value, schedule.epochs)) await this.train(bridge, lobby, schedule, from);
      const { step } = from.value;
      if ((await swapJson(bridge, 'finished', { step })).step !== step) throw malformed('final step');
      await stored.store.markFinished(step);
      await stored.store.prune(step);
    } finally {
      await stored.refresh();
    }
  }

  async export(): Promise<Summary> {
    const { dir, store, plan, latest } = this.stored;
    const step = latest?.step ?? 0;
    if (this.exported?.steps === step) return this.exported;
    return (this.exported = await exportRun(
      dir,
      await this.learnerFor(plan as Plan),
      await store.read(step),
      this.inputs.options,
    ));
  }

  async close(): Promise<void> {
    await this.learner?.model.close();
  }

  private async settle(bridge: Bridge): Promise<{ schedule: Schedule; from: Checkpoint }> {
    const { inputs, stored } = this;
    const { role } = inputs.options;
    const newRunId = role === 'leader' ? randomBytes(8).toString('hex') : undefined;
    const details = { schedule: this.wanted, cut: inputs.cut, newRunId, ...stored.holdings };
    const peer = await shakeHands(
      bridge,
      { role, command: 'train', layout: inputs.source.layout, workers: mostWorkers(inputs.options) },
      details,
    );
    const schedule = agreeOnSchedule(role, this.wanted, peer.schedule);
    const cut = inputs.cut ?? parseCut(peer.cut);
    if (role === 'leader' && inputs.modelFile) checkCutFits(cut, inputs.modelFile.inputs);

    const step = stored.commonStep(role, peer);
    if (stored.latest) await stored.checkUnchanged(schedule, 'MISMATCH');
    if (step === undefined) {
      const runId = newRunId ?? peer.newRunId;
      if (typeof runId !== 'string' || !/^\w{1,64}$/.test(runId)) throw malformed('run id');
      const labels = role === 'leader' ? (this.unusedLabels ?? (await fitLabels(inputs))) : undefined;
      this.unusedLabels = undefined;
      await stored.begin(
        await makePlan(
          bridge,
          inputs,
          { runId, schedule, cut, fingerprint: await stored.fingerprint(schedule) },
          labels,
        ),
      );
    }
    return { schedule, from: await stored.goBackTo(step ?? 0) };
  }

  private async train(bridge: Bridge, lobby: Lobby | undefined, schedule: Schedule, from: Checkpoint): Promise<void> {
    const { stored, stop } = this;
    const { options } = this.inputs;
    const [logger, observe] = [loggerOf(options), observerOf(options)];
    const learner = await this.learnerFor(stored.plan as Plan);
    const progress = from.value;
    progress.epochs = schedule.epochs;
    this.agreedEpochs = schedule.epochs;
    this.exported = undefined;
    await stored.store.markUnfinished();
    if (progress.step > 0) {
      progress.link.resumes++;
      logger.info(`Resuming from step ${formatCount(progress.step)}, the latest that both parties hold.`);
      observe({ kind: 'resumed', step: progress.step });
    }
    const steps = (team: Team): Promise<void> =>
      this.record(bridge, lobby, schedule, progress, (around) => runSteps(learner, from, { ...around, team }));
    if (!lobby) return steps(SOLO);
    const grouping = await muster(bridge, lobby, options.role, this.hasGrouped ? 'later' : 'first');
    this.hasGrouped = true;
    await leadTeam(
      lobby,
      grouping,
      { bridge, briefing: { plan: learner.plan, from, secret: stored.secret }, signal: stop.signal },
      steps,
    );
  }

  /** Surrounds the steps with the metrics, the checkpoints, and the means to stop at one. */
  private async record(
    bridge: Bridge,
    lobby: Lobby | undefined,
    { codec, checkpointEvery }: Schedule,
    progress: Progress,
    steps: (around: Omit<Surroundings, 'team'>) => Promise<void>,
  ): Promise<void> {
    const { stored, stop, sinceMs } = this;
    const { options } = this.inputs;
    const observe = observerOf(options);
    const cut = new Cut(bridge, (stored.plan as Plan).value.cut, codec);
    const wantsToStop = (): boolean => stop.isInterrupted || (lobby?.hasLeaver ?? false);
    const stopReason = (): Error =>
      stop.isInterrupted ? stop.reason : new FedbridgeError('PEER_LOST', 'The workers have changed.');
    const pact = new CheckpointPact(
      bridge,
      {
        role: options.role,
        every: checkpointEvery,
        hidesTimes: options.labelEpsilon !== undefined,
        wantsToStop,
        waitingRanks: () => lobby?.waiting ?? [],
      },
      progress.step,
    );
    const metricsPath = join(stored.dir, RUN_FILES.metrics);
    const metrics =
      options.role === 'leader'
        ? await MetricsLog.open(metricsPath, progress.metricsBytes, loggerOf(options))
        : undefined;
    const recorder = new RunRecorder(
      { store: stored.store, metrics, pact, bridge, cut, observe, sinceMs, stopReason },
      progress,
    );
    try {
      await stop.whileStepping(() => steps({ exchange: bridge, cut, recorder, observe, rider: pact }));
    } finally {
      this.sinceMs = performance.now();
      await metrics?.close();
    }
  }

  private async learnerFor(plan: Plan): Promise<Learner> {
    if (this.learner?.plan === plan) return this.learner;
    await this.close();
    return (this.learner = await Learner.create(this.inputs, plan, this.stored.secret));
  }
}
