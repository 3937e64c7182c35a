import type { Logger } from '../../core/logger.js';
import { formatCount } from '../../core/text.js';

const WINDOW_MS = 30_000;
/** More than one, so that a second "connected" after a single cut still appears in its place. */
const SHOWN_PER_WINDOW = 2;
const MAX_TRACKED = 200;

export type LogLevel = keyof Logger;

/** `repeats` is given when the line stands for that many that were held back. */
export type LineWriter = (level: LogLevel, message: string, repeats?: number) => void;

interface RecentMessage {
  level: LogLevel;
  message: string;
  count: number;
}

/** Holds back a message that keeps coming, and later says how often it came. */
export class RepeatSuppressor {
  /** In the order of their latest appearance, so that the last line of a flush tells the latest state. */
  private readonly seen = new Map<string, RecentMessage>();
  private timer?: NodeJS.Timeout;

  constructor(private readonly write: LineWriter) {}

  log(level: LogLevel, message: string): void {
    // A caller that keeps coming back does so from a new port each time.
    const key = `${level} ${message.replace(/(?<=\d\.\d+|\]):\d{5}\b/g, '')}`;
    const count = (this.seen.get(key)?.count ?? 0) + 1;
    this.seen.delete(key);
    if (count <= SHOWN_PER_WINDOW) {
      // A failure's message should be the last thing that its reader sees.
      if (level === 'error') this.reportHeld();
      this.write(level, message);
    }
    if (this.seen.size >= MAX_TRACKED) this.forgetOldest();
    this.seen.set(key, { level, message, count });
    this.timer ??= setTimeout(this.flush, WINDOW_MS).unref();
  }

  readonly flush = (): void => {
    clearTimeout(this.timer);
    this.timer = undefined;
    this.reportHeld();
    this.seen.clear();
  };

  private reportHeld(): void {
    for (const entry of this.seen.values()) this.report(entry);
  }

  private forgetOldest(): void {
    const [[key, entry]] = this.seen;
    this.report(entry);
    this.seen.delete(key);
  }

  private report(entry: RecentMessage): void {
    const repeats = entry.count - SHOWN_PER_WINDOW;
    if (repeats <= 0) return;
    entry.count = SHOWN_PER_WINDOW;
    this.write(
      entry.level,
      `${entry.message} (${formatCount(repeats)} more ${repeats === 1 ? 'time' : 'times'})`,
      repeats,
    );
  }
}
