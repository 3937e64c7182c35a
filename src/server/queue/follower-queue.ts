// The follower's queue holds each request to its policy, once when it comes and again before every start.
import { invalidArgument } from '../../core/errors.js';
import { formatCount, quoted } from '../../core/text.js';
import type { JobProcess, ProcessEnd } from '../child/job-process.js';
import type { Dataset, Policy } from '../policy/policy.js';
import { hasEnded } from '../records/job-info.js';
import { commandLineOf, commandOf } from '../records/job.js';
import type { JobRecord, JobRequest } from '../records/job.js';
import { Disclosures } from './disclosures.js';
import { JobQueue, MAX_OPEN_JOBS, publicly } from './job-queue.js';
import type { MessageOf, ServerMessage } from './messages.js';

const noModelFrom = (id: string): string => `The follower has no model from the job ${id}.`;

export class FollowerQueue extends JobQueue {
  readonly role = 'follower';
  private readonly disclosures = new Disclosures(this.dependencies);
  /** The job that was last refused for want of room. The leader is told when it would fit. */
  private refused?: JobRecord;
  private policyInForce?: Policy;

  override async recover(): Promise<void> {
    // The earlier server never saw these processes end, so it wrote nothing of what they disclosed.
    for (const job of this.store.all) if (job.state === 'running') await this.disclosures.sumUp(job, {});
    return super.recover();
  }

  decide(id: string, decision: 'approved' | 'rejected'): Promise<JobRecord> {
    return this.work(async () => {
      const job = this.store.get(id);
      if (job.state !== 'awaiting-approval')
        throw invalidArgument(`The job ${id} awaits no approval: it is ${job.state}.`);
      await this.dependencies.audit.record('decision', job, { decision, by: 'owner' });
      if (decision === 'rejected') await this.end(job, 'rejected', publicly('The follower rejected it.'));
      else await this.store.update(job, { state: 'queued', isApproved: true }).then(() => this.announce(job));
      return job;
    });
  }

  protected async handleOwn(message: Exclude<ServerMessage, { kind: 'outcome' }>): Promise<void> {
    if (message.kind === 'job') return this.handleRequest(message);
    if (message.kind !== 'reserve') return;
    const job = this.store.find(message.id);
    if (job?.state === 'queued') await this.review(job);
    const dataset = job?.state === 'queued' ? this.policy.datasets.get(job.dataset) : undefined;
    const fits = job && dataset && this.hasRoomFor(job, dataset);
    this.refused = dataset && !fits ? job : undefined;
    const refusal = fits ? await this.admitModel(job, dataset) : undefined;
    if (fits && !refusal) await this.start(job, dataset);
    this.tell?.({ kind: fits && !refusal ? 'reserved' : 'refused', id: message.id });
  }

  protected async moveOn(): Promise<void> {
    if (this.policyInForce !== this.policy) {
      this.policyInForce = this.policy;
      for (const job of this.openJobs) if (!hasEnded(job.state) && job.state !== 'running') await this.review(job);
    }
    const dataset = this.refused && this.policy.datasets.get(this.refused.dataset);
    if (!this.refused || !dataset || !this.hasRoomFor(this.refused, dataset)) return;
    this.refused = undefined;
    this.tell?.({ kind: 'room' });
  }

  protected async startProcess(job: JobRecord, dataset: Dataset): Promise<JobProcess> {
    return this.dependencies.launcher.start(job, dataset, await this.disclosures.begin(job, dataset));
  }

  protected afterProcess(job: JobRecord, end: ProcessEnd): Promise<void> {
    return this.disclosures.sumUp(job, end.counts);
  }

  protected forgetLink(): void {
    this.refused = undefined;
  }

  private async handleRequest({ id, request, state: ofTwin }: MessageOf<'job'>): Promise<void> {
    const { audit, logger } = this.dependencies;
    if (!request || this.store.find(id)) return;
    if (this.openJobs.length >= MAX_OPEN_JOBS || (await audit.isFull())) {
      const limits = `it holds ${formatCount(MAX_OPEN_JOBS)} open jobs, or its audit log is full`;
      logger.warn(`A request was turned away without a record, since ${limits} (${audit.path}).`);
      const reason = `The follower's server takes no more jobs for now: ${limits}.`;
      return this.tell?.({ kind: 'job', id, state: 'rejected', reason, isAnswer: true });
    }
    const command = commandLineOf(request);
    const { dataset } = request;
    await audit.record('request', { id, dataset }, { command });
    logger.info(`Job ${id} was requested on ${quoted(dataset)}: ${command}`);
    // One that was cancelled before this server heard of it needs no ruling. It ends as its twin did, straight after.
    const { state, ...ending } = hasEnded(ofTwin)
      ? { state: 'queued' as const }
      : await this.ruleOn({ id, dataset, request });
    const job = await this.store.create({ id, state, dataset, request, command, hasTwin: true, ...ending });
    if (state === 'rejected') await this.reportEnd(job);
    else if (!hasEnded(ofTwin)) this.announce(job);
  }

  /** The last check before a start. A job that may not use its model is rejected, and the reason is returned. */
  private async admitModel(job: JobRecord, dataset: Dataset): Promise<string | undefined> {
    const earlier = job.request.from && this.store.find(job.request.from);
    if (!earlier) return undefined;
    const reason =
      earlier.state === 'done' ? await this.disclosures.admitModel(job, dataset, earlier) : noModelFrom(earlier.id);
    if (!reason) return undefined;
    await this.dependencies.audit.record('decision', job, { decision: 'rejected', by: 'policy', reason });
    await this.end(job, 'rejected', publicly(reason));
    return reason;
  }

  /** Applies the policy again, which may have changed, as may the budget. */
  private async review(job: JobRecord): Promise<void> {
    const { state, ...ending } = await this.ruleOn(job);
    if (state === 'rejected') await this.end(job, state, ending);
    else if (state !== job.state) await this.store.update(job, { state }).then(() => this.announce(job));
  }

  /** The state that the policy gives a job that is not running. A new ruling goes into the audit log. */
  private async ruleOn(
    job: Pick<JobRecord, 'id' | 'dataset' | 'request'> & Partial<JobRecord>,
  ): Promise<Pick<JobRecord, 'state' | 'reason' | 'publicReason'>> {
    const { kind } = job.request;
    const dataset = this.policy.datasets.get(job.dataset);
    // The same words whether or not the data set exists, so that the peer cannot list them by asking.
    const refusal = !(dataset && [...dataset.allow, ...dataset.ask].includes(kind))
      ? `The follower does not allow ${quoted(kind)} on a data set named ${quoted(job.dataset)}.`
      : (this.faultIn(job.request) ?? (job.starts ? undefined : await this.disclosures.refusalOf(job, dataset)));
    const state = refusal
      ? 'rejected'
      : job.isApproved || dataset?.allow.includes(kind)
        ? 'queued'
        : 'awaiting-approval';
    const decision = { rejected: 'rejected', queued: 'allowed', 'awaiting-approval': 'held for approval' }[state];
    if (state !== job.state)
      await this.dependencies.audit.record('decision', job, { decision, by: 'policy', reason: refusal });
    return { state, ...(refusal && publicly(refusal)) };
  }

  private faultIn({ kind, from, countOnly }: JobRequest): string | undefined {
    if (countOnly && kind !== 'match') return 'Only a match can be --count-only.';
    if (from === undefined)
      return kind === 'predict' ? 'A prediction must name the job that trained its model.' : undefined;
    if (kind === 'match' || kind === 'screen') return `A job of the kind ${quoted(kind)} uses no model.`;
    const earlier = this.store.find(from);
    const mayHaveModel =
      earlier && commandOf(earlier.request.kind) === 'train' && (earlier.state === 'done' || !hasEnded(earlier.state));
    return mayHaveModel ? undefined : noModelFrom(from);
  }
}
