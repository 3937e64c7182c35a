import { formatCount } from '../../core/text.js';
import type { JobEvent, Phase, StepEvent } from '../../run/events.js';
import { formatScore, formatSeconds, formatShare, SCORE_LABELS, scoreNames } from '../report/findings.js';

export type EpochEvent = Extract<JobEvent, { kind: 'epoch' }>;
export type WorkEvent = Extract<JobEvent, { kind: 'step' | 'progress' }>;

/** A rate taken over less time than this jumps about. */
const SETTLING_MS = 500;

const PHASE_LABELS: Record<Phase, string> = {
  reading: 'Reading',
  connecting: 'Connecting',
  matching: 'Matching ids',
  training: 'Training',
  screening: 'Screening',
  predicting: 'Predicting',
  serving: 'Serving',
  exporting: 'Exporting',
};

/** How far one phase of a job has come, and the words for it. */
export class ProgressState {
  private work?: WorkEvent;
  private lastStep?: StepEvent;
  private lastEpoch?: EpochEvent;
  private start?: { atMs: number; fraction: number };
  private rows = 0;

  constructor(private readonly phase: Phase) {}

  handleWork(event: WorkEvent): void {
    // The pace of a set-up says nothing about that of the steps after it.
    if (event.kind !== this.work?.kind) this.start = undefined;
    this.work = event;
    if (event.kind === 'step') this.lastStep = event;
    if (this.start === undefined) this.start = { atMs: performance.now(), fraction: this.fraction() };
    else if (event.kind === 'step') this.rows += event.rows;
  }

  handleEpoch(event: EpochEvent): void {
    this.lastEpoch = event;
  }

  /** The share of the whole that is done; of this epoch when the run has no fixed end. */
  fraction(): number {
    const { work } = this;
    if (work === undefined) return 0;
    if (work.kind === 'progress') return work.total > 0 ? work.done / work.total : 1;
    return work.epochs === undefined ? work.epochFraction : (work.epoch - 1 + work.epochFraction) / work.epochs;
  }

  title(): string {
    return this.work?.kind === 'step' ? this.epochTitle(this.work.epoch) : PHASE_LABELS[this.phase];
  }

  /** The most useful come first, since a narrow terminal leaves out the rest. */
  details(): string[] {
    const { work, start } = this;
    if (work === undefined || start === undefined) return [];
    const elapsedMs = performance.now() - start.atMs;
    const isSettled = elapsedMs >= SETTLING_MS;
    const isOpenEnded = work.kind === 'step' && work.isRound && work.epochs === undefined;
    const parts = isOpenEnded ? [] : [formatShare(this.fraction())];
    const gained = this.fraction() - start.fraction;
    if (isSettled && gained > 0 && (work.kind === 'progress' || work.epochs !== undefined)) {
      parts.push(`${formatSeconds(Math.ceil(((1 - this.fraction()) * elapsedMs) / gained / 1000) || 1)} left`);
    }
    if (work.kind === 'step') {
      parts.push(...scoreTexts(this.lastEpoch?.loss ?? work.loss, this.lastEpoch));
      if (isSettled) parts.push(`${formatCount(Math.round((1000 * this.rows) / elapsedMs))} rows/s`);
    }
    return parts;
  }

  epochLine(event: EpochEvent): string {
    const parts = [`step ${formatCount(event.step)}`, ...scoreTexts(event.loss, event)];
    return `${this.epochTitle(event.epoch)}: ${parts.join(', ')}`;
  }

  private epochTitle(epoch: number): string {
    const epochs = this.lastStep?.epochs;
    return `${this.lastStep?.isRound ? 'Round' : 'Epoch'} ${formatCount(epoch)}${epochs === undefined ? '' : `/${formatCount(epochs)}`}`;
  }
}

function scoreTexts(loss: number | undefined, epoch: EpochEvent | undefined): string[] {
  const texts = loss === undefined ? [] : [`loss ${formatScore(loss)}`];
  const valid = epoch?.valid;
  const name = valid && scoreNames(valid).at(0);
  if (valid && name) texts.push(`validation ${SCORE_LABELS[name]} ${formatScore(valid[name])}`);
  return texts;
}
