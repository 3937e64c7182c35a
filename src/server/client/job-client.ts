// The caller's end of a job server, for programs and for `fedbridge jobs`.
import { resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { json } from 'node:stream/consumers';
import { pause, systemClock } from '../../core/clock.js';
import { deferred } from '../../core/deferred.js';
import { FedbridgeError, invalidArgument, toFedbridgeError } from '../../core/errors.js';
import type { ErrorCode } from '../../core/errors.js';
import { formatDuration, parseJson, quoted } from '../../core/text.js';
import { END_STATES, hasEnded, STATES } from '../records/job-info.js';
import type { JobDetails, JobInfo, JobState, LogPart, Submission } from '../records/job-info.js';
import { callServer } from './socket.js';

const RETRY_MS = 200;
/** How long a listener waits for a server that has gone to be started again. */
const RESTART_LIMIT_MS = 600_000;

export interface WaitOptions {
  /** Default: the four in which a job ends. */
  states?: JobState[];
  /** Past it, the wait rejects with `RECEIVE_TIMEOUT`, and the job goes on. Default: no limit. */
  timeoutMs?: number;
}

function checkId(id: unknown): void {
  if (typeof id !== 'string') throw invalidArgument("Name a job by its id, which is the text in the job's `id`.");
}

/** Controls the job server whose `--dir` is given. It must run on this machine, as the same user. */
export class JobClient {
  private readonly dir: string;

  constructor(dir: string) {
    if (typeof dir !== 'string') throw invalidArgument("A JobClient needs the --dir of this party's server.");
    this.dir = resolve(dir);
  }

  /** On the leader. It resolves once the job is stored, even while the peer's server is away. */
  submit({ dataset, peerDataset, command }: Submission): Promise<JobInfo> {
    return this.ask('submit', {}, { dataset, peerDataset, command, cwd: process.cwd() });
  }

  /** Oldest first. */
  list(): Promise<JobInfo[]> {
    return this.ask('list');
  }

  cancel(id: string): Promise<JobInfo> {
    return this.ask('cancel', { job: id });
  }

  /** On the follower. */
  approve(id: string): Promise<JobInfo> {
    return this.ask('approve', { job: id });
  }

  /** On the follower. */
  reject(id: string): Promise<JobInfo> {
    return this.ask('reject', { job: id });
  }

  /** Resolves once the job is in one of the states. It rejects with `MISMATCH` if the job ends in another. */
  async wait(id: string, { states = [...END_STATES], timeoutMs = Infinity }: WaitOptions = {}): Promise<JobInfo> {
    checkId(id);
    if (!Array.isArray(states) || states.length === 0 || !states.every((state) => STATES.includes(state)))
      throw invalidArgument(`states must be a list of some of these: ${STATES.join(', ')}.`);
    if (typeof timeoutMs !== 'number' || !(timeoutMs >= 0))
      throw invalidArgument('timeoutMs must be a number of milliseconds.');
    const outcome = deferred<JobInfo>();
    const over = new AbortController();
    const timedOut = (): void => {
      const missed = END_STATES.every((end) => states.includes(end))
        ? 'had not ended'
        : `was not ${states.join(' or ')}`;
      const message = `The job ${id} ${missed} within ${formatDuration(timeoutMs)}.`;
      outcome.reject(new FedbridgeError('RECEIVE_TIMEOUT', message));
    };
    const cancelTimeout = timeoutMs < Infinity ? systemClock.after(timeoutMs, timedOut) : undefined;
    this.follow(over.signal, (jobs, areAll) => {
      const job = jobs.find((one) => one.id === id);
      if (!job)
        return areAll ? outcome.reject(invalidArgument(`There is no job ${quoted(id)} in ${this.dir}.`)) : undefined;
      if (states.includes(job.state)) outcome.resolve(job);
      else if (hasEnded(job.state))
        outcome.reject(new FedbridgeError('MISMATCH', `The job ${id} is ${job.state}. ${job.reason ?? ''}`.trim()));
    }).catch(outcome.reject);
    return outcome.promise.finally(() => {
      over.abort();
      cancelTimeout?.();
    });
  }

  /**
   * Calls back with each new job and each change of state, from when it resolves until the function that it resolves to
   * is called. After a restart of the server it catches up. `onError` is told if the server stays away for ten minutes.
   */
  async onStateChange(
    callback: (job: JobInfo) => void,
    onError?: (error: FedbridgeError) => void,
  ): Promise<() => void> {
    const over = new AbortController();
    const listening = deferred();
    let known: Map<string, JobState> | undefined;
    this.follow(over.signal, (jobs, areAll) => {
      const changed = known ? jobs.filter(({ id, state }) => known?.get(id) !== state) : [];
      if (areAll) known = new Map();
      for (const { id, state } of jobs) known?.set(id, state);
      listening.resolve();
      // What a callback throws is the program's own uncaught error, as with any listener.
      for (const job of changed) queueMicrotask(() => callback(job));
    }).catch((caught: unknown) => (known ? onError : listening.reject)?.(toFedbridgeError(caught)));
    await listening.promise;
    return () => over.abort();
  }

  /** @internal */
  show(id: string): Promise<JobDetails> {
    return this.ask('show', { job: id });
  }

  /** @internal */
  log(id: string, from: number): Promise<LogPart> {
    return this.ask('log', { job: id, from: String(from) });
  }

  private async ask<Answer>(verb: string, query: Record<string, string> = {}, body?: object): Promise<Answer> {
    if ('job' in query) checkId(query.job);
    const response = await callServer(this.dir, `/${verb}?${String(new URLSearchParams(query))}`, body);
    const answer = await json(response).catch((cause: unknown) => {
      throw new FedbridgeError('PEER_LOST', `The job server in ${this.dir} went away in the middle of its answer.`, {
        cause,
      });
    });
    if (response.statusCode === 200) return answer as Answer;
    const { code, message } = answer as { code: ErrorCode; message: string };
    throw new FedbridgeError(code, message);
  }

  /** Passes on all the jobs, and then each change. Once it has reached the server, it waits for it through a restart. */
  private async follow(signal: AbortSignal, take: (jobs: JobInfo[], areAll: boolean) => void): Promise<void> {
    for (let lostAtMs = -Infinity; !signal.aborted; await pause(RETRY_MS, signal)) {
      let isFirst = true;
      try {
        const input = await callServer(this.dir, '/changes', undefined, signal);
        // The loop hears of an error while it runs. One that comes after it must not end the caller's program.
        for await (const line of createInterface({ input }).on('error', () => {})) {
          // A server that is killed may leave half a line.
          const jobs = parseJson(line) as JobInfo[] | undefined;
          if (jobs) take(jobs, isFirst);
          isFirst = false;
        }
      } catch (caught) {
        if (isFirst && !signal.aborted && performance.now() - lostAtMs > RESTART_LIMIT_MS) throw caught;
      }
      if (!isFirst) lostAtMs = performance.now();
    }
  }
}
