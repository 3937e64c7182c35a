// The jobs of a server, in its directory:
//
//   jobs/ID/job.json   the record, which is replaced whole at each change
//   jobs/ID/log.txt    what its processes printed
//   jobs/ID/out/       its output
//   datasets/NAME/     what the jobs on one data set share
import { mkdir, readdir, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { FedbridgeError, invalidArgument } from '../../core/errors.js';
import { checkFormatVersion, syncDirectory, writeAtomically, writeFailure } from '../../core/files.js';
import { parseJson, quoted } from '../../core/text.js';
import { readIfPresent, toJsonText } from '../../run/store/files.js';
import { hasEnded } from './job-info.js';
import { JOB_ID, JOB_VERSION, STORED_JOB } from './job.js';
import type { JobRecord } from './job.js';

type NewJob = Pick<JobRecord, 'id' | 'state' | 'dataset' | 'request' | 'command'> & Partial<JobRecord>;

export class JobStore {
  /** In the order of their numbers. */
  private readonly jobs = new Map<string, JobRecord>();
  private readonly listeners = new Set<(job: JobRecord) => void>();
  private nextNumber = 0;

  private constructor(private readonly dir: string) {}

  /** Call it only while holding the server's directory. */
  static async open(serverDir: string): Promise<JobStore> {
    const store = new JobStore(join(serverDir, 'jobs'));
    await mkdir(store.dir, { recursive: true, mode: 0o700 });
    const jobs = [];
    for (const id of await readdir(store.dir))
      jobs.push(JOB_ID.safeParse(id).success ? await store.read(id) : undefined);
    for (const job of jobs.filter((job) => job !== undefined).sort((a, b) => a.number - b.number)) store.add(job);
    return store;
  }

  get all(): JobRecord[] {
    return [...this.jobs.values()];
  }

  find(id: string): JobRecord | undefined {
    return this.jobs.get(id);
  }

  get(id: string): JobRecord {
    const job = this.jobs.get(id);
    if (job) return job;
    throw invalidArgument(`There is no job ${quoted(id)}. fedbridge jobs list shows those that this server has.`);
  }

  outputOf(id: string): string {
    return join(this.dir, id, 'out');
  }

  logOf(id: string): string {
    return join(this.dir, id, 'log.txt');
  }

  /** The name must be one of the policy's, which are safe as file names. */
  async datasetDirectory(name: string): Promise<string> {
    const dir = join(this.dir, '..', 'datasets', name);
    if (await mkdir(dir, { recursive: true, mode: 0o700 })) await syncDirectory(dirname(dir));
    return dir;
  }

  /** The listener hears of each new job and each change of state, once that is on disk. Returns a way to stop. */
  onStateChange(listener: (job: JobRecord) => void): () => void {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }

  async create(fields: NewJob): Promise<JobRecord> {
    const submittedAt = new Date().toISOString();
    const endedAt = hasEnded(fields.state) ? submittedAt : undefined;
    const job = STORED_JOB.parse({ number: this.nextNumber, submittedAt, endedAt, ...fields });
    try {
      await mkdir(this.outputOf(job.id), { recursive: true, mode: 0o700 });
      await syncDirectory(this.dir);
    } catch (cause) {
      throw writeFailure(this.outputOf(job.id), cause);
    }
    await this.write(job);
    this.add(job);
    for (const listener of this.listeners) listener(job);
    return job;
  }

  /** If the write fails, the job stays as it was. */
  async update(job: JobRecord, changes: Partial<JobRecord>): Promise<void> {
    const earlierState = job.state;
    await this.write({ ...job, ...changes });
    Object.assign(job, changes);
    if (job.state !== earlierState) for (const listener of this.listeners) listener(job);
  }

  /**
   * Deletes the jobs that ended longest ago, with their output. Those that are done count apart from the others, so that
   * no flood of rejected requests can push out a model.
   */
  async prune(keep: number, isInUse: (id: string) => boolean): Promise<void> {
    const all = this.all.sort(
      ({ endedAt: one = '' }, { endedAt: other = '' }) => Number(one > other) - Number(one < other),
    );
    const needed = new Set(all.filter(({ state }) => !hasEnded(state)).map(({ request }) => request.from));
    for (const isDone of [true, false]) {
      const settled = all.filter(({ isSettled, state }) => isSettled && (state === 'done') === isDone);
      for (const { id } of settled.slice(0, -keep).filter(({ id }) => !needed.has(id) && !isInUse(id))) {
        this.jobs.delete(id);
        // The record goes first, so that a crash cannot leave a job without its output.
        await rm(this.recordOf(id), { force: true });
        await rm(join(this.dir, id), { recursive: true, force: true });
      }
    }
  }

  private add(job: JobRecord): void {
    this.jobs.set(job.id, job);
    this.nextNumber = job.number + 1;
  }

  private recordOf(id: string): string {
    return join(this.dir, id, 'job.json');
  }

  private write(job: JobRecord): Promise<void> {
    return writeAtomically(this.recordOf(job.id), toJsonText({ formatVersion: JOB_VERSION, ...job }));
  }

  /** A directory without a record is what a crash leaves of a job that was being made or deleted. */
  private async read(id: string): Promise<JobRecord | undefined> {
    const path = this.recordOf(id);
    const bytes = await readIfPresent(path);
    if (!bytes) return void (await rm(join(this.dir, id), { recursive: true, force: true }));
    const json = parseJson(bytes) as { formatVersion?: unknown } | undefined;
    checkFormatVersion(path, json?.formatVersion, JOB_VERSION);
    const { data } = STORED_JOB.safeParse(json);
    if (data?.id === id) return data;
    throw new FedbridgeError('STORAGE_FAILED', `${path} is damaged. Restore it, or move that job's directory away.`);
  }
}
