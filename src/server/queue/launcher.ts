import { join } from 'node:path';
import type { Role } from '../../core/role.js';
import type { Values } from '../../options/option.js';
import type { SharedBudget } from '../../run/hosting.js';
import { keptSecret } from '../../run/store/secret.js';
import { JobProcess } from '../child/job-process.js';
import { optionsFor } from '../policy/job-options.js';
import type { Dataset } from '../policy/policy.js';
import { commandOf } from '../records/job.js';
import type { JobRecord } from '../records/job.js';
import type { JobStore } from '../records/job-store.js';

export interface LaunchSettings {
  role: Role;
  /** The command line's script. */
  program: string;
  /** The server's own flags for the link and for StatsD, which its jobs share. */
  sharedFlags: Values;
}

/** Starts this party's process for a job. */
export class Launcher {
  constructor(
    private readonly settings: LaunchSettings,
    private readonly store: JobStore,
  ) {}

  async start(job: JobRecord, dataset: Dataset, budget?: SharedBudget): Promise<JobProcess> {
    const { role, program, sharedFlags } = this.settings;
    const { id } = job;
    const command = commandOf(job.request.kind);
    const own = optionsFor(job, role, dataset.options[command], (other) => this.store.outputOf(other));
    // With one secret for a data set, the same labels are flipped alike in every job, which so spends no more privacy.
    if (role === 'leader' && command === 'train' && own.secretFile === undefined) {
      own.secretFile = join(await this.store.datasetDirectory(job.dataset), 'secret');
      await keptSecret(own.secretFile as string);
    }
    return new JobProcess({
      id,
      dir: this.store.outputOf(id),
      // The id shows in the list of processes, and tags the job's metrics.
      args: [program, command, '--application-id', id],
      options: { ...own, ...sharedFlags, protocol: 'fedbridge', workerRank: 0 },
      logPath: this.store.logOf(id),
      memoryBytes: dataset.memoryBytes,
      budget,
    });
  }
}
