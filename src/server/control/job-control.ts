import { readdir } from 'node:fs/promises';
import * as z from 'zod';
import { invalidArgument } from '../../core/errors.js';
import { printable } from '../../core/text.js';
import { readStatus } from '../../run/control/control-client.js';
import { readCommand } from '../policy/job-options.js';
import type { FlagReader } from '../policy/job-options.js';
import { FollowerQueue } from '../queue/follower-queue.js';
import type { JobQueue } from '../queue/job-queue.js';
import { LeaderQueue } from '../queue/leader-queue.js';
import { hasEnded } from '../records/job-info.js';
import type { JobDetails, JobInfo, LogPart } from '../records/job-info.js';
import { readLog } from '../records/job-log.js';
import { DATASET_NAME } from '../records/job.js';
import type { JobRecord } from '../records/job.js';
import type { JobStore } from '../records/job-store.js';

const SUBMISSION = z.object({
  dataset: DATASET_NAME,
  peerDataset: DATASET_NAME,
  command: z.array(z.string()),
  cwd: z.string(),
});

export const ACTIONS = ['approve', 'reject', 'cancel'] as const;
export type Action = (typeof ACTIONS)[number];

/** All that can be asked of a server's jobs. The socket and the page both come here. */
export class JobControl {
  constructor(
    readonly queue: JobQueue,
    readonly store: JobStore,
    private readonly flagReader: FlagReader,
  ) {}

  list(): JobInfo[] {
    return this.store.all.map((job) => this.infoOf(job));
  }

  infoOf(job: JobRecord): JobInfo {
    const { id, state, command, dataset, submittedAt, startedAt, endedAt } = job;
    const isWaiting = state === 'queued' || state === 'awaiting-approval';
    const reason = isWaiting ? [job.reason, this.queue.whyWaiting(job)].filter(Boolean).join(' ') : job.reason;
    return { id, state, command, dir: this.store.outputOf(id), dataset, reason, submittedAt, startedAt, endedAt };
  }

  async show(id: string): Promise<JobDetails> {
    const job = this.store.get(id);
    const dir = this.store.outputOf(id);
    const status = await readStatus(dir).catch(() => undefined);
    const entries = await readdir(dir, { withFileTypes: true }).catch(() => []);
    const files = entries.filter((entry) => entry.isFile()).map(({ name }) => name);
    return { ...this.infoOf(job), starts: job.starts, output: job.output, status, files };
  }

  async log(id: string, from: number): Promise<LogPart> {
    const isComplete = hasEnded(this.store.get(id).state) && !this.queue.hasProcess(id);
    return { ...(await readLog(this.store.logOf(id), from)), isComplete };
  }

  async submit(json: unknown): Promise<JobInfo> {
    const { queue } = this;
    if (!(queue instanceof LeaderQueue))
      throw invalidArgument("Jobs are submitted to the leader's server, and this is the follower's.");
    const { data } = SUBMISSION.safeParse(json);
    if (!data)
      throw invalidArgument(
        "A job needs the names of its data set and the peer's, and a command: a list of texts, of up to 64 KiB in all.",
      );
    const { request, options } = readCommand(data.command, data.cwd, this.flagReader);
    const command = data.command.map((word) => (/^[\w.,:=/-]+$/.test(word) ? word : JSON.stringify(word))).join(' ');
    return this.infoOf(
      await queue.submit(data.dataset, { dataset: data.peerDataset, ...request }, printable(command, 2000), options),
    );
  }

  async act(id: string, action: Action): Promise<JobInfo> {
    const { queue } = this;
    if (action === 'cancel') return this.infoOf(await queue.cancel(id));
    if (!(queue instanceof FollowerQueue))
      throw invalidArgument(`Only the follower can ${action} a job. The leader can cancel it.`);
    return this.infoOf(await queue.decide(id, action === 'approve' ? 'approved' : 'rejected'));
  }
}
