// What the leader's and the follower's queues do alike. A job runs in attempts: both servers start a process for it, and
// tell each other how theirs ended. If either process is lost, or the link between the servers, the other is stopped
// too, and the job goes back into the queue. The next attempt resumes from the checkpoints.
//
// A change is on disk before the peer hears of it. On a new link, each server says the state of every job that is not
// settled, so a message that a crash swallowed is made up for.
import type { Socket } from 'node:net';
import { invalidArgument } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { otherRole } from '../../core/role.js';
import type { Role } from '../../core/role.js';
import type { Stats } from '../../core/stats.js';
import { printable } from '../../core/text.js';
import type { JobProcess, ProcessEnd } from '../child/job-process.js';
import type { Dataset, Policy } from '../policy/policy.js';
import type { AuditLog } from '../records/audit-log.js';
import { appendToLog } from '../records/job-log.js';
import { hasEnded } from '../records/job-info.js';
import type { JobState } from '../records/job-info.js';
import type { JobRecord } from '../records/job.js';
import type { JobStore } from '../records/job-store.js';
import type { Launcher } from './launcher.js';
import type { MessageOf, ServerMessage } from './messages.js';
import { Turns } from './turns.js';
import { takesPeerEnd, verdictOn } from './verdict.js';
import type { PeerOutcome } from './verdict.js';

/** Jobs that have not ended, or whose end the peer has not confirmed. */
export const MAX_OPEN_JOBS = 1000;
const MAX_STARTS = 100;
const MAX_CRASHES_IN_A_ROW = 20;
/** An attempt that lasts this long ends a row of crashes. */
const STEADY_MS = 60_000;

export interface QueueDependencies {
  store: JobStore;
  audit: AuditLog;
  launcher: Launcher;
  logger: Logger;
  stats: Stats;
  /** Takes a failure, such as a full disk, after which the server cannot go on. */
  onFailure: (caught: unknown) => void;
}

interface Attempt {
  process: JobProcess;
  memoryBytes: number;
  sinceMs: number;
  own?: ProcessEnd;
  peer?: PeerOutcome;
}

/** `publicReason` is what the peer is told. */
type Ending = Pick<JobRecord, 'reason' | 'publicReason' | 'isSettled'>;

export abstract class JobQueue {
  abstract readonly role: Role;
  protected readonly store: JobStore;
  protected readonly turns = new Turns();
  /** Each holds its room until its process has gone. It counts only while its job is `running`. */
  protected readonly attempts = new Map<string, Attempt>();
  /** Set while the servers are linked. */
  protected tell?: (message: ServerMessage) => void;
  protected isClosing = false;

  constructor(
    protected readonly dependencies: QueueDependencies,
    protected policy: Policy,
  ) {
    this.store = dependencies.store;
  }

  /** Takes this role's part of what the peer says. A message that makes no sense here is passed over. */
  protected abstract handleOwn(message: Exclude<ServerMessage, { kind: 'outcome' }>): Promise<void>;
  /** Called after every piece of work, since any may have made room or changed the queue. */
  protected abstract moveOn(): Promise<void>;
  protected abstract startProcess(job: JobRecord, dataset: Dataset): Promise<JobProcess>;
  /** Called when an attempt's process has ended, before the verdict. */
  protected abstract afterProcess(job: JobRecord, end: ProcessEnd): Promise<void>;
  protected abstract forgetLink(): void;

  get isLinked(): boolean {
    return this.tell !== undefined;
  }

  get reservedBytes(): number {
    return [...this.attempts.values()].reduce((sum, { memoryBytes }) => sum + memoryBytes, 0);
  }

  whyWaiting({ state }: JobRecord): string {
    if (state === 'awaiting-approval') return 'The follower has yet to approve it.';
    return this.isLinked ? 'It waits for its turn.' : `The ${otherRole(this.role)}'s server is not connected.`;
  }

  hasProcess(id: string): boolean {
    return this.attempts.has(id);
  }

  passConnection(id: string, socket: Socket, opening: Buffer): void {
    const attempt = this.attempts.get(id);
    if (attempt) attempt.process.adopt(socket, opening);
    else socket.destroy();
  }

  /** Call it once, when no process of an earlier server is left. */
  recover(): Promise<void> {
    return this.work(() => this.requeueRunning('This server was stopped while the job was running.'));
  }

  changePolicy(policy: Policy): void {
    this.handle(() => Promise.resolve(void (this.policy = policy)));
  }

  handleLink(tell: (message: ServerMessage) => void): void {
    this.handle(() => {
      this.tell = tell;
      for (const job of this.openJobs) this.announce(job);
      return Promise.resolve();
    });
  }

  handleLinkLost(): void {
    this.handle(async () => {
      this.tell = undefined;
      this.forgetLink();
      await this.requeueRunning(`The link to the ${otherRole(this.role)}'s server was lost.`);
    });
  }

  handleMessage(message: ServerMessage): void {
    this.turns.checkRoom();
    this.handle(async () => {
      if (message.kind === 'outcome') return this.handleOutcome(message);
      await this.handleOwn(message);
      if (message.kind === 'job') await this.handleTwin(message);
    });
  }

  cancel(id: string): Promise<JobRecord> {
    return this.work(async () => {
      const job = this.store.get(id);
      if (job.state === 'cancelled') return job;
      if (hasEnded(job.state)) throw invalidArgument(`The job ${id} has ended already: it is ${job.state}.`);
      await this.dependencies.audit.record('decision', job, { decision: 'cancelled', by: 'owner' });
      await this.end(job, 'cancelled', publicly(`The ${this.role} cancelled it.`));
      return job;
    });
  }

  /** Starts nothing more, and resolves when every process has written its checkpoint and gone. */
  async close(): Promise<void> {
    await this.turns.take(() => Promise.resolve((this.isClosing = true)));
    const processes = [...this.attempts.values()].map(({ process }) => process);
    for (const process of processes) process.interrupt();
    await Promise.all(processes.map(({ ended }) => ended));
    await this.turns.take(async () => {});
  }

  protected get openJobs(): JobRecord[] {
    return this.store.all.filter(({ isSettled }) => !isSettled);
  }

  /** For a user's request, which is told of its own failure. */
  protected async work<Result>(change: () => Promise<Result>): Promise<Result> {
    this.turns.checkRoom();
    return this.turns.take(change).finally(() => this.handle(async () => {}));
  }

  /** For an event that nobody waits on. */
  protected handle(change: () => Promise<void>): void {
    this.turns.take(() => change().then(() => this.moveOn())).catch(this.dependencies.onFailure);
  }

  protected hasRoomFor(job: JobRecord, { memoryBytes }: Dataset): boolean {
    if (this.isClosing || this.attempts.has(job.id) || this.attempts.size >= this.policy.maxJobs) return false;
    return this.reservedBytes + memoryBytes <= this.policy.maxMemoryBytes;
  }

  protected announce({ id, state, publicReason, request, hasTwin }: JobRecord, isAnswer?: true): void {
    this.tell?.({ kind: 'job', id, state, reason: publicReason, request: hasTwin ? undefined : request, isAnswer });
  }

  protected async start(job: JobRecord, dataset: Dataset): Promise<void> {
    const { audit, logger, stats } = this.dependencies;
    const starts = job.starts + 1;
    if (starts === 1) stats.record('server.queue_wait', Date.now() - Date.parse(job.submittedAt));
    else stats.record('server.restarts', 1);
    const startedAt = job.startedAt ?? new Date().toISOString();
    await audit.record('start', job, { command: job.command, attempt: starts });
    await this.store.update(job, { state: 'running', reason: undefined, starts, startedAt, hasFinished: false });
    logger.info(`Job ${job.id} ${starts === 1 ? 'starts' : 'starts again'}: ${job.command}`);
    const process = await this.startProcess(job, dataset);
    const attempt: Attempt = { process, memoryBytes: dataset.memoryBytes, sinceMs: performance.now() };
    this.attempts.set(job.id, attempt);
    void process.ended.then((end) => this.handle(() => this.handleExit(job, attempt, end)));
  }

  protected async end(job: JobRecord, state: JobState, ending: Ending): Promise<void> {
    const { reason, publicReason } = ending;
    await this.store.update(job, { ...ending, state, reason, publicReason, endedAt: new Date().toISOString() });
    await this.reportEnd(job);
    this.dropAttempt(job.id);
  }

  protected async reportEnd(job: JobRecord): Promise<void> {
    const { audit, logger, stats } = this.dependencies;
    const { id, state, reason } = job;
    if (!job.isSettled) this.announce(job);
    logger.info(`Job ${id}: ${state}.${reason ? ` ${reason}` : ''}`);
    // A process that fails says why itself, but nothing else would explain these ends to a reader of the log.
    if (state !== 'done' && (state !== 'failed' || job.starts === 0))
      appendToLog(this.store.logOf(id), `The job has ended: ${state}. ${reason ?? ''}`);
    stats.record('server.ended', 1, state);
    await audit.record('end', job, { state, reason });
  }

  private async handleExit(job: JobRecord, attempt: Attempt, end: ProcessEnd): Promise<void> {
    await this.afterProcess(job, end);
    attempt.own = end;
    if (job.state !== 'running') return this.dropAttempt(job.id);
    if (end.outcome === 'finished') await this.store.update(job, { hasFinished: true, output: end.output });
    this.tell?.({ kind: 'outcome', id: job.id, outcome: end.outcome, reason: printable(end.publicReason, 1000) });
    await this.judge(job, attempt);
  }

  private async handleOutcome({ id, outcome, reason }: MessageOf<'outcome'>): Promise<void> {
    const [job, attempt] = [this.store.find(id), this.attempts.get(id)];
    if (job?.state !== 'running' || !attempt) return;
    attempt.peer = { outcome, reason };
    if (outcome !== 'finished') attempt.process.abort();
    await this.judge(job, attempt);
  }

  private async judge(job: JobRecord, { own, peer, sinceMs }: Attempt): Promise<void> {
    if (!own || !peer) return;
    const { state, isCrash, ...reasons } = verdictOn(this.role, own, peer);
    if (state !== 'queued') return this.end(job, state, reasons);
    const crashes = performance.now() - sinceMs > STEADY_MS ? 0 : job.crashes + Number(isCrash);
    await this.requeue(job, reasons.reason ?? '', crashes);
  }

  private async requeueRunning(reason: string): Promise<void> {
    for (const job of this.store.all) if (job.state === 'running') await this.requeue(job, reason, job.crashes);
  }

  private async requeue(job: JobRecord, reason: string, crashes: number): Promise<void> {
    if (job.starts >= MAX_STARTS || crashes >= MAX_CRASHES_IN_A_ROW) {
      const publicReason = `It was cut short too often, and given up after ${job.starts} starts.`;
      return this.end(job, 'failed', { reason: `${publicReason} ${reason}`, publicReason });
    }
    await this.store.update(job, { state: 'queued', reason: `${reason} It will resume.`, crashes });
    this.dependencies.logger.warn(`Job ${job.id} goes back into the queue. ${reason}`);
    appendToLog(this.store.logOf(job.id), `The job goes back into the queue. ${reason}`);
    this.dropAttempt(job.id);
  }

  /** For a job that is no longer running. If its process still is, `handleExit` comes here again. */
  private dropAttempt(id: string): void {
    const attempt = this.attempts.get(id);
    if (attempt?.own) this.attempts.delete(id);
    else attempt?.process.abort();
  }

  /** Brings a job into line with what the peer says of its twin. */
  private async handleTwin({ id, state, reason, isAnswer }: MessageOf<'job'>): Promise<void> {
    const job = this.store.find(id);
    if (!job) {
      const unknown = { state: 'failed', reason: `The ${this.role}'s server has no record of it.` } as const;
      if (!isAnswer) this.tell?.({ kind: 'job', id, ...(hasEnded(state) ? { state } : unknown), isAnswer: true });
      return;
    }
    if (!hasEnded(state)) return hasEnded(job.state) ? this.announce(job) : undefined;
    if (takesPeerEnd(this.role, job, state)) {
      const isTrue = state !== 'done' || job.hasFinished;
      const told = reason && printable(reason, 1000);
      const ending = isTrue ? { reason: told } : publicly(`The ${this.role}'s side never finished.`);
      await this.end(job, isTrue ? state : 'failed', { ...ending, isSettled: true });
    } else if (!job.isSettled) await this.store.update(job, { isSettled: true });
    if (!isAnswer) this.announce(job, true);
    await this.store.prune(this.policy.keepJobs, (kept) => this.attempts.has(kept));
  }
}

/** A reason that both parties may see. */
export function publicly(reason: string): Ending {
  return { reason, publicReason: reason };
}
