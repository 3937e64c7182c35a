import * as z from 'zod';
import { formatBytes, formatCount, formatDuration, printable } from '../../core/text.js';
import type { JobEvent, LinkStatus, Phase, ServedRuns, StepEvent, UnitCounts } from '../events.js';

export interface Ending {
  state: 'done' | 'failed' | 'aborted' | 'interrupted';
  message?: string;
}

/** JSON writes NaN as null, and a link may have no figure yet. */
const figure = z.number().catch(0);

/** What `status.json` holds. Times are ISO 8601. */
export const STORED_STATUS = z.object({
  state: z.enum(['running', 'done', 'failed', 'aborted', 'interrupted']),
  step: z.number(),
  pid: z.int().positive(),
  pidNamespace: z.string().optional(),
  startedAt: z.string(),
  /** When these figures were taken. For a job that has ended, that is when it ended. */
  updatedAt: z.string(),
  message: z.string().optional(),
  phase: z.custom<Phase>((phase) => typeof phase === 'string').optional(),
  /** How far the phase has come, where it is not counted in steps. */
  progress: z.object({ done: figure, total: figure }).optional(),
  epoch: z.number().optional(),
  epochs: z.number().optional(),
  loss: z.number().optional(),
  /** Over the latest steps. */
  rowsPerSecond: z.number().optional(),
  checkpointStep: z.number().optional(),
  /** The blocks of a prediction, by state. */
  units: z.object({ pending: figure, running: figure, done: figure, failed: figure, cancelled: figure }).optional(),
  /** Of `serve`: the run that answers, and one that waits for the peer. */
  runId: z.string().optional(),
  nextRunId: z.string().optional(),
  link: z
    .object({
      peer: z.string(),
      protocol: z.enum(['fedbridge', 'fedlearner']),
      encrypted: z.boolean(),
      state: z.string(),
      roundTripMs: figure,
      reconnects: figure,
      resends: figure,
      duplicates: figure,
      bytesSent: figure,
      bytesReceived: figure,
    })
    .optional(),
  /** The latest few, oldest first. */
  errors: z.array(z.object({ at: z.string(), message: z.string() })),
});

/** What `fedbridge status --json` prints. */
export interface JobStatus extends Omit<z.infer<typeof STORED_STATUS>, 'state' | 'pidNamespace'> {
  /** `unresponsive` is alive but not answering; `died` is gone without a word. Both show the last stored figures. */
  state: 'running' | 'unresponsive' | 'died' | Ending['state'];
}

const MAX_ERRORS = 5;
/** What is left of a step's weight in the speed after each later step: the last fifty or so count. */
const SPEED_DECAY = 0.98;

/** Follows a job's events. A step only updates a few fields; the status is put together when it is asked for. */
export class StatusTracker {
  private readonly startedAt = new Date().toISOString();
  private readonly errors: JobStatus['errors'] = [];
  private step = 0;
  private lastStep?: StepEvent;
  private recentRows = 0;
  private recentMs = 0;
  private phase?: Phase;
  private progress?: JobStatus['progress'];
  private checkpointStep?: number;
  private units?: UnitCounts;
  private runs?: ServedRuns;
  private linkStatus?: () => LinkStatus;

  get hasStepped(): boolean {
    return this.lastStep !== undefined;
  }

  readonly observe = (event: JobEvent): void => {
    switch (event.kind) {
      case 'step':
        this.step = event.step;
        this.lastStep = event;
        this.recentRows = this.recentRows * SPEED_DECAY + event.rows;
        this.recentMs = this.recentMs * SPEED_DECAY + event.computeMs + event.waitMs;
        break;
      case 'phase':
        this.phase = event.phase;
        this.progress = undefined;
        break;
      case 'progress':
        this.progress = { done: event.done, total: event.total };
        break;
      case 'units':
        this.units = event.units;
        break;
      case 'runs':
        this.runs = event.runs;
        break;
      case 'connected':
        this.linkStatus = event.status;
        break;
      case 'checkpoint':
        this.checkpointStep = event.step;
        break;
      case 'resumed':
        this.step = this.checkpointStep = event.step;
        break;
      default:
    }
  };

  readonly noteError = (message: string): void => {
    this.errors.push({ at: new Date().toISOString(), message: printable(message) });
    if (this.errors.length > MAX_ERRORS) this.errors.shift();
  };

  status(): JobStatus {
    const { step, startedAt, phase, progress, checkpointStep, errors } = this;
    const { epoch, epochs, loss } = this.lastStep ?? {};
    return {
      state: 'running',
      step,
      pid: process.pid,
      startedAt,
      updatedAt: new Date().toISOString(),
      phase,
      progress,
      epoch,
      epochs,
      loss: Number.isFinite(loss) ? loss : undefined,
      rowsPerSecond: this.recentMs > 0 ? Math.round((1000 * this.recentRows) / this.recentMs) : undefined,
      checkpointStep,
      units: this.units,
      ...this.runs,
      link: this.linkStatus?.(),
      errors,
    };
  }
}

function describeStep({ step, epoch, epochs, checkpointStep }: JobStatus): string {
  const inEpoch = epoch === undefined ? '' : `, epoch ${epoch}${epochs ? ` of ${formatCount(epochs)}` : ''}`;
  const saved = checkpointStep === undefined ? '' : `, last checkpoint at ${formatCount(checkpointStep)}`;
  return formatCount(step) + inEpoch + saved;
}

function describeUnits(units: UnitCounts): string {
  return Object.entries(units)
    .map(([state, count]) => `${formatCount(count)} ${state}`)
    .join(', ');
}

function describeWork(status: JobStatus): [label: string, text?: string] {
  const { runId, nextRunId, units, step, phase } = status;
  if (runId) return ['Run', nextRunId ? `${runId}; ${nextRunId} waits for the peer` : runId];
  return units
    ? ['Blocks', describeUnits(units)]
    : ['Step', step > 0 || phase === 'training' ? describeStep(status) : undefined];
}

function describeTraffic(link: LinkStatus): string {
  return (
    `${formatBytes(link.bytesSent)} sent, ${formatBytes(link.bytesReceived)} received; ` +
    `${link.reconnects} reconnects, ${link.resends} resends, ${link.duplicates} duplicates`
  );
}

/** The status as lines for people, without a final newline. */
export function formatStatus(status: JobStatus): string {
  const { state, phase, progress, rowsPerSecond, link } = status;
  const isRunning = state === 'running';
  const share = progress?.total ? ` (${Math.floor((100 * progress.done) / progress.total)}%)` : '';
  const lines: [label: string, text?: string][] = [
    ['State', phase && state !== 'done' ? `${state}${isRunning ? ',' : ' while'} ${phase}${share}` : state],
    ['Reason', status.message],
    describeWork(status),
    ['Loss', status.loss?.toPrecision(4)],
    ['Speed', rowsPerSecond ? `${formatCount(rowsPerSecond)} rows a second` : undefined],
    ['Peer', link && `${link.peer} (${link.protocol} protocol, ${link.encrypted ? 'TLS' : 'clear text'})`],
    ['Link', link && isRunning ? `${link.state}, round trip ${formatDuration(link.roundTripMs || 0)}` : undefined],
    ['Traffic', link && describeTraffic(link)],
    ['Started', `${status.startedAt} (pid ${status.pid})`],
    ['Last seen', isRunning ? undefined : status.updatedAt],
    ...status.errors.map(({ at, message }): [string, string] => ['Error', `${at} ${message}`]),
  ];
  return lines.flatMap(([label, text]) => (text ? label.padEnd(11) + printable(text, 1000) : [])).join('\n');
}
