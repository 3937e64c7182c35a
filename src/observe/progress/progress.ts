// Shows how far a job has come, from its events: as a bar on a terminal, and otherwise as occasional log lines.
import { clearLine, cursorTo } from 'node:readline';
import type { Writable } from 'node:stream';
import type { SingleBar } from 'cli-progress';
import type { Logger } from '../../core/logger.js';
import type { JobEvent, JobObserver, Phase } from '../../run/events.js';
import { ProgressState, type EpochEvent } from './progress-state.js';

/** Without a terminal, a job that is making progress logs it this often. */
const LINE_INTERVAL_MS = 15_000;
const BAR_COLUMNS = 16;
/** A terminal narrower than this gets a bar of half the length. */
const NARROW_COLUMNS = 60;
const SAVE_CURSOR = '\x1b7';

type Terminal = Writable & { isTTY?: boolean; columns?: number };

export interface ProgressOptions {
  logger: Logger;
  stream: Terminal;
  /** Draws a bar, provided that `stream` is a terminal. */
  interactive: boolean;
}

export interface Progress {
  observe: JobObserver;
  /** Writes without tearing the bar. */
  logger: Logger;
  /** Must be called, after a failure too: a bar keeps the process alive. */
  close(): void;
}

export async function createProgress({ logger: plainLogger, stream, interactive }: ProgressOptions): Promise<Progress> {
  let phase: Phase = 'training';
  let state = new ProgressState(phase);
  let unprintedEpoch: EpochEvent | undefined;
  let hasMoved = false;
  let isClosed = false;

  const bar = interactive && stream.isTTY ? await createBar(stream, () => state) : undefined;
  const logger = bar ? aroundBar(plainLogger, bar, stream) : plainLogger;
  const timer = bar ? undefined : setInterval(printNews, LINE_INTERVAL_MS).unref();

  function printEpoch(): void {
    if (unprintedEpoch) logger.info(state.epochLine(unprintedEpoch));
    unprintedEpoch = undefined;
  }

  function printNews(): void {
    if (hasMoved) logger.info(`${state.title()}: ${state.details().join(', ')}`);
    hasMoved = false;
  }

  function startAfresh(): void {
    bar?.stop();
    printEpoch();
    state = new ProgressState(phase);
    hasMoved = false;
  }

  function observe(event: JobEvent): void {
    if (isClosed) return;
    switch (event.kind) {
      case 'step':
      case 'progress':
        // An event only updates the state. The bar and the log lines read it on their own timers.
        state.handleWork(event);
        hasMoved = true;
        if (bar && !bar.isActive) bar.start(1, 0);
        break;
      case 'epoch':
        state.handleEpoch(event);
        unprintedEpoch = event;
        if (isMilestone(event.epoch)) printEpoch();
        break;
      case 'phase':
        phase = event.phase;
        startAfresh();
        break;
      case 'resumed':
        startAfresh();
        break;
      case 'connected':
      case 'units':
      case 'runs':
      case 'checkpoint':
        break;
    }
  }

  function close(): void {
    isClosed = true;
    clearInterval(timer);
    startAfresh();
  }

  return { observe, logger, close };
}

/** 1, 2, 5, 10, 20, 50 and so on: dense while the scores move, and 19 lines for a million epochs. */
function isMilestone(epoch: number): boolean {
  return /^[125]0*$/.test(String(epoch));
}

async function createBar(stream: Terminal, currentState: () => ProgressState): Promise<SingleBar> {
  const { SingleBar, Format } = (await import('cli-progress')).default;
  const bar = new SingleBar({
    stream,
    barsize: BAR_COLUMNS,
    clearOnComplete: true,
    forceRedraw: true,
    // This cuts long lines. The default turns the terminal's wrapping off, and a killed job would leave it so.
    linewrap: true,
    format(options) {
      const state = currentState();
      const columns = stream.columns || 80;
      const barsize = columns < NARROW_COLUMNS ? BAR_COLUMNS / 2 : BAR_COLUMNS;
      const drawn = Format.BarFormat(Math.min(1, Math.max(0, state.fraction())), { ...options, barsize });
      const details = state.details();
      const line = (): string => `${state.title()} [${drawn}] ${details.join(', ')}`;
      // Half a figure would mislead, and some terminals wrap as soon as the last column is written.
      while (details.length > 0 && line().length >= columns) details.pop();
      return line();
    },
  });
  // A stopping bar erases the line of the saved cursor, so that must follow the bar down past the log's lines.
  return bar.on('redraw-post', () => stream.write(SAVE_CURSOR));
}

function aroundBar(logger: Logger, bar: SingleBar, stream: Writable): Logger {
  const at = (level: keyof Logger) => (message: string) => {
    if (!bar.isActive) return logger[level](message);
    cursorTo(stream, 0);
    clearLine(stream, 0);
    logger[level](message);
    bar.render();
  };
  return { debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') };
}
