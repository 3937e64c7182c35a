// The server's end of one job's process: it starts it, passes it its connections, watches its memory, and stops it.
import type { ChildProcess } from 'node:child_process';
import { readFile, writeFile } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { messageOf, toFedbridgeError } from '../../core/errors.js';
import { formatBytes } from '../../core/text.js';
import type { SharedBudget } from '../../run/hosting.js';
import { appendToLog } from '../records/job-log.js';
import { startChild } from '../../supervision/supervised-child.js';
import type { ChildExit } from '../../supervision/supervised-child.js';
import { HOSTED_VARIABLE } from './messages.js';
import type { Assignment, BudgetCall, Failure, FromJob, ToJob } from './messages.js';

const MEMORY_CHECK_MS = 250;
/** An aborted job has nothing to save. */
const ABORT_GRACE_MS = 5000;
/** An interrupted one takes up to 20 s to reach a checkpoint, and Kubernetes allows 30 s. */
const INTERRUPT_GRACE_MS = 25_000;
const MAX_CONNECTIONS_IN_TRANSIT = 64;
const MAX_OUTPUT_LENGTH = 16_000;
/** Exits that a job chose, and that another start would not change. */
const FAILURE_CODES = [1, 2];
/** Added to the kernel's score, so that it ends a job and not the server when the machine runs out of memory. */
const OUT_OF_MEMORY_SCORE = '500';

/** `lost` is a crash, a signal or a lost peer. `stopped` is an end that this server asked for. */
export const OUTCOMES = ['finished', 'failed', 'lost', 'stopped'] as const;
export type Outcome = (typeof OUTCOMES)[number];

export interface ProcessEnd {
  outcome: Outcome;
  /** Both say why it did not finish. Only the second may go to the peer. */
  message: string;
  publicReason: string;
  /** It failed only because the peer's process did. */
  blamesPeer: boolean;
  output: string;
  counts: Record<string, number>;
}

export interface ProcessSpec extends Omit<Assignment, 'hasBudget'> {
  /** The script and its command. */
  args: string[];
  logPath: string;
  memoryBytes: number;
  budget?: SharedBudget;
}

export class JobProcess {
  /** It never rejects. */
  readonly ended: Promise<ProcessEnd>;
  private readonly child: ChildProcess;
  private readonly timers: NodeJS.Timeout[] = [];
  private isRunning = true;
  private isStopping = false;
  private connectionsInTransit = 0;
  private answering = Promise.resolve();
  private failure?: Failure;
  private output = '';
  private lastLine = '';
  private counts: Record<string, number> = {};

  constructor(private readonly spec: ProcessSpec) {
    const { id, dir, options, args, logPath, budget } = spec;
    const { child, exited } = startChild(args, { [HOSTED_VARIABLE]: '1' }, (line, stream) => {
      appendToLog(logPath, line);
      if (stream === 'stderr') this.lastLine = line;
      else if (this.output.length < MAX_OUTPUT_LENGTH) this.output += `${line.slice(0, MAX_OUTPUT_LENGTH)}\n`;
    });
    this.child = child.on('message', (message: FromJob) => this.handle(message));
    this.send({ kind: 'assignment', assignment: { id, dir, options, hasBudget: budget !== undefined } });
    writeFile(`/proc/${child.pid}/oom_score_adj`, OUT_OF_MEMORY_SCORE).catch(() => {});
    this.timers.push(setInterval(() => void this.checkMemory(), MEMORY_CHECK_MS));
    this.ended = exited
      .catch((caught: unknown): ChildExit => ({ code: -1, description: `could not start (${messageOf(caught)})` }))
      .then((exit) => this.conclude(exit));
  }

  /** Passes on a connection that has asked for this job. */
  adopt(socket: Socket, opening: Buffer): void {
    if (!this.child.connected || this.connectionsInTransit >= MAX_CONNECTIONS_IN_TRANSIT) return void socket.destroy();
    this.connectionsInTransit++;
    this.child.send({ kind: 'connection' } satisfies ToJob, socket, (error) => error && socket.destroy());
    // Node goes on reading from a socket, and drops the bytes, until the child has confirmed it. It holds back later
    // messages until then too, so this one tells the job that the caller may be answered.
    this.child.send(
      { kind: 'opening', bytes: opening.toString('base64') } satisfies ToJob,
      () => this.connectionsInTransit--,
    );
  }

  /** Ends it at once, for when the peer's process is gone or the job is over. */
  abort(): void {
    this.send({ kind: 'abort' });
    this.killAfter(ABORT_GRACE_MS);
  }

  /** Lets it write a checkpoint first. */
  interrupt(): void {
    this.child.kill('SIGTERM');
    this.killAfter(INTERRUPT_GRACE_MS);
  }

  private killAfter(graceMs: number): void {
    if (!this.isRunning) return;
    this.isStopping = true;
    this.timers.push(setTimeout(() => this.child.kill('SIGKILL'), graceMs));
  }

  /** The callback keeps a closed channel from throwing. `ended` tells of the process's end. */
  private send(message: ToJob): void {
    if (this.child.connected) this.child.send(message, () => {});
  }

  private handle(message: FromJob): void {
    if (message.kind === 'result') this.counts = message.counts;
    else if (message.kind === 'failure') this.failure ??= message.failure;
    else this.answering = this.answering.then(() => this.answer(message.call));
  }

  private async answer({ name, args }: BudgetCall): Promise<void> {
    try {
      const budget = this.spec.budget as Record<BudgetCall['name'], (...args: unknown[]) => Promise<unknown>>;
      this.send({ kind: 'answer', value: await budget[name](...args) });
    } catch (caught) {
      const { code, message, publicReason } = toFedbridgeError(caught);
      this.send({ kind: 'answer', failure: { code, message, publicReason } });
    }
  }

  /** Only Linux tells another process's memory. Elsewhere a job's share is reserved, but not enforced. */
  private async checkMemory(): Promise<void> {
    const { memoryBytes } = this.spec;
    const status = await readFile(`/proc/${this.child.pid}/status`, 'latin1').catch(() => '');
    const usedBytes = 1024 * Number(/^VmRSS:\s*(\d+)/m.exec(status)?.[1] ?? 0);
    if (usedBytes <= memoryBytes || !this.isRunning) return;
    const advice = 'Raise "memory" for its data set in server.json.';
    const message = `The job was killed for using over its ${formatBytes(memoryBytes)} of memory. ${advice}`;
    this.failure = { code: 'LIMIT_EXCEEDED', message, publicReason: 'it needed more memory than its server allows' };
    this.child.kill('SIGKILL');
  }

  private conclude({ code, description }: ChildExit): ProcessEnd {
    this.isRunning = false;
    this.timers.forEach(clearTimeout);
    const { failure, output, counts } = this;
    const outcome = this.outcomeOf(code);
    const untold = FAILURE_CODES.includes(code) ? this.lastLine.replace(/^error: /, '') : `Its process ${description}.`;
    const message = failure?.message ?? untold;
    if (code !== 0 && message !== this.lastLine.replace(/^\w+: /, '')) appendToLog(this.spec.logPath, message);
    const publicReason = failure?.publicReason ?? `it ${code < 0 ? 'could not start' : description}`;
    return { outcome, message, publicReason, blamesPeer: failure?.code === 'PEER_FAILED', output, counts };
  }

  private outcomeOf(exitCode: number): Outcome {
    const code = this.failure?.code;
    if (exitCode === 0) return 'finished';
    if (code === 'LIMIT_EXCEEDED') return 'failed';
    // IN_USE comes of a process from before a restart of the server, which is on its way out.
    const isFailure = FAILURE_CODES.includes(exitCode) && code !== 'IN_USE' && code !== 'INTERRUPTED';
    if (this.isStopping && (!isFailure || code === 'ABORTED')) return 'stopped';
    return isFailure ? 'failed' : 'lost';
  }
}
