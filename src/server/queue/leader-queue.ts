// The leader's queue takes submissions, and decides which job starts next. It goes in order, and reserves room for one
// job at a time, so that a large job is not passed over for ever and two servers never hold room for different jobs.
import { randomBytes } from 'node:crypto';
import { invalidArgument, FedbridgeError } from '../../core/errors.js';
import { formatCount, quoted } from '../../core/text.js';
import type { Values } from '../../options/option.js';
import type { JobProcess } from '../child/job-process.js';
import type { Dataset } from '../policy/policy.js';
import { hasEnded } from '../records/job-info.js';
import { commandOf } from '../records/job.js';
import type { JobRecord, JobRequest } from '../records/job.js';
import { JobQueue, MAX_OPEN_JOBS, publicly } from './job-queue.js';
import type { ServerMessage } from './messages.js';

const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 5000;

export class LeaderQueue extends JobQueue {
  readonly role = 'leader';
  /** The job that has room here, while the follower is being asked. */
  private reservation?: { job: JobRecord; dataset: Dataset };
  /** The job that the follower has refused. It is asked again when the follower has news. */
  private refusedId?: string;
  private readonly backingOff = new Set<string>();

  submit(dataset: string, request: JobRequest, command: string, options: Values): Promise<JobRecord> {
    return this.work(async () => {
      const { audit, logger } = this.dependencies;
      if (!this.policy.datasets.has(dataset)) {
        const known = [...this.policy.datasets.keys()].map(quoted).join(', ') || 'none';
        throw invalidArgument(`server.json has no data set ${quoted(dataset)}. It has: ${known}.`);
      }
      const fault = request.from && this.faultInEarlier(this.store.get(request.from));
      if (fault) throw invalidArgument(fault);
      if (this.openJobs.length >= MAX_OPEN_JOBS)
        throw new FedbridgeError(
          'LIMIT_EXCEEDED',
          `The queue is full, with ${formatCount(MAX_OPEN_JOBS)} jobs. Try later.`,
        );
      if (await audit.isFull()) throw new FedbridgeError('LIMIT_EXCEEDED', `${audit.path} is full. Move it away.`);
      const id = randomBytes(6).toString('hex');
      await audit.record('request', { id, dataset }, { command, peerDataset: request.dataset });
      const job = await this.store.create({ id, state: 'queued', dataset, request, command, options });
      logger.info(`Job ${id} was submitted: ${command}`);
      this.announce(job);
      return job;
    });
  }

  override get reservedBytes(): number {
    return super.reservedBytes + (this.reservation?.dataset.memoryBytes ?? 0);
  }

  override whyWaiting(job: JobRecord): string {
    const earlier = job.request.from && this.store.find(job.request.from);
    if (earlier && job.state === 'queued' && !hasEnded(earlier.state)) return `It waits for the job ${earlier.id}.`;
    return job.id === this.refusedId ? "The follower's server has no room for it yet." : super.whyWaiting(job);
  }

  protected async handleOwn(message: Exclude<ServerMessage, { kind: 'outcome' }>): Promise<void> {
    if (message.kind === 'room') return void (this.refusedId = undefined);
    if (message.kind === 'job') {
      const { id, state } = message;
      const job = this.store.find(id);
      if (id === this.refusedId) this.refusedId = undefined;
      const isWaiting = [job?.state, state].every((one) => one === 'queued' || one === 'awaiting-approval');
      if (job && isWaiting && (job.state !== state || !job.hasTwin))
        await this.store.update(job, { state, hasTwin: true });
      return;
    }
    const { reservation } = this;
    if (message.kind === 'reserve' || reservation?.job.id !== message.id) return;
    this.reservation = undefined;
    // The follower remembers only its latest answer, so it will send no news of a job that it refused before.
    this.refusedId = message.kind === 'refused' ? message.id : undefined;
    if (message.kind === 'reserved' && reservation.job.state === 'queued' && !this.isClosing)
      await this.start(reservation.job, reservation.dataset);
  }

  protected async moveOn(): Promise<void> {
    for (const job of this.openJobs) {
      if (hasEnded(job.state) || job.state === 'running') continue;
      const dataset = this.policy.datasets.get(job.dataset);
      const earlier = job.request.from === undefined ? undefined : this.store.find(job.request.from);
      const fault = job.request.from && this.faultInEarlier(earlier);
      if (fault || !dataset)
        await this.end(job, 'failed', publicly(fault || "Its data set has left the leader's server.json."));
      else if (
        job.state === 'queued' &&
        job.hasTwin &&
        !this.backingOff.has(job.id) &&
        (earlier?.state ?? 'done') === 'done'
      )
        return this.reserve(job, dataset);
    }
  }

  protected startProcess(job: JobRecord, dataset: Dataset): Promise<JobProcess> {
    return this.dependencies.launcher.start(job, dataset);
  }

  protected afterProcess({ id, crashes }: JobRecord): Promise<void> {
    this.backingOff.add(id);
    const retry = (): void => this.handle(() => Promise.resolve(void this.backingOff.delete(id)));
    setTimeout(retry, Math.min(MAX_BACKOFF_MS, FIRST_BACKOFF_MS * 2 ** crashes)).unref();
    return Promise.resolve();
  }

  protected forgetLink(): void {
    this.reservation = this.refusedId = undefined;
  }

  private reserve(job: JobRecord, dataset: Dataset): void {
    if (!this.tell || this.reservation || job.id === this.refusedId || !this.hasRoomFor(job, dataset)) return;
    this.reservation = { job, dataset };
    this.tell({ kind: 'reserve', id: job.id });
  }

  /** Why a job cannot use this one's model, now or later. */
  private faultInEarlier(earlier: JobRecord | undefined): string | undefined {
    if (!earlier) return 'The job that was to give the model has been deleted.';
    if (commandOf(earlier.request.kind) !== 'train') return `The job ${earlier.id} trains no model.`;
    return hasEnded(earlier.state) && earlier.state !== 'done'
      ? `The job ${earlier.id} left no model: it is ${earlier.state}.`
      : undefined;
  }
}
