// What follows a run's last step: the assessment with the peer, and then the files, which need no peer.
import type { Exchange } from '../../link/bridge/exchange.js';
import { warnOfPerfectScore } from '../../methods/labels.js';
import type { Baseline, Learner } from '../../methods/method.js';
import { ASSESS, swap } from '../../protocol/messages.js';
import type { Summary } from '../../run/summary.js';
import type { Plan } from '../../run/training/plan.js';
import type { StoredRun } from '../../run/training/stored-run.js';
import { type TrainedModel, writeFinishedRun } from '../../run/training/summarize.js';
import { assess, type Assessment, findingsOf } from './assessment.js';
import type { Training } from './setup.js';

/** A peer that has it takes part in the assessment, and knows of test rows. */
export const ASSESSMENT_FEATURE = 'assessment';

/** It serves one final checkpoint, and does each costly thing once. */
export class Finisher {
  private half?: TrainedModel;
  private baseline?: Promise<Baseline | undefined>;
  private summary?: Summary;

  constructor(
    private readonly training: Training,
    private readonly stored: StoredRun,
    private readonly plan: Plan,
    private readonly learner: Learner,
  ) {}

  /** A run that both parties have finished is left as it is, so that running it again discloses nothing. */
  async assessWith(peer: Exchange, step: number): Promise<void> {
    const { training, plan } = this;
    const { store } = this.stored;
    const isSettled = (await store.finishedStep()) === step && !plan.value.rows.test;
    const isNeeded = !isSettled && !(await this.assessmentAt(step));
    if (!(await swap(peer, ASSESS, { isNeeded })).isNeeded && !isNeeded) return;
    training.context.observe({ kind: 'phase', phase: 'exporting' });
    this.half ??= await this.learner.export(await store.read(step));
    await store.writeAssessment(await assess(peer, training, plan, this.half, step));
    this.summary = undefined;
  }

  async export(step: number): Promise<Summary> {
    if (this.summary) return this.summary;
    const { training, plan, learner } = this;
    const { options, table, context, logger } = training;
    context.observe({ kind: 'phase', phase: 'exporting' });
    const final = await this.stored.store.read(step);
    const half = (this.half ??= await learner.export(final));
    const alone = options.baseline ? await (this.baseline ??= learner.trainAlone?.(context)) : undefined;
    const assessment = await this.assessmentAt(step);
    if (!assessment && plan.value.rows.test) logger.warn('The test rows are not scored yet. That needs both parties.');
    const found = assessment && (await findingsOf(training, plan, assessment, { ...half, baseline: alone?.onnx }));
    const summary = { ...half.summary, baseline: alone?.scores, ...found?.summary };
    const model = { ...half, baseline: alone?.onnx, reference: found?.reference, summary };
    const run = { table, options, protocol: 'fedbridge', plan: plan.value, progress: final.value, model } as const;
    this.summary = await writeFinishedRun(this.stored.dir, run);
    for (const note of this.summary.test?.notes ?? []) logger.warn(`In the test: ${note}`);
    warnOfPerfectScore(logger, this.summary, plan.value.target);
    return this.summary;
  }

  private async assessmentAt(step: number): Promise<Assessment | undefined> {
    const found = await this.stored.store.readAssessment<Assessment['value']>();
    return found?.value.step === step && found.value.runId === this.plan.value.runId ? found : undefined;
  }
}
