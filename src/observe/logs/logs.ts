// The log, as text for people or as JSON lines for programs. A message that keeps repeating is counted, not printed.
import type { Writable } from 'node:stream';
import type { Logger } from '../../core/logger.js';
import { printable } from '../../core/text.js';
import { RepeatSuppressor, type LineWriter, type LogLevel } from './repeat-suppressor.js';

export const LOG_FORMATS = ['text', 'json'] as const;
export const LOG_LEVELS = ['debug', 'info', 'warn', 'error'] as const;

const MAX_MESSAGE_LENGTH = 8000;
const ERASE_LINE = '\r\x1b[K';
const LABELS = {
  debug: { text: 'debug:', ansiColor: 90 },
  info: undefined,
  warn: { text: 'warning:', ansiColor: 33 },
  error: { text: 'error:', ansiColor: 31 },
};

export interface LoggerOptions {
  format: (typeof LOG_FORMATS)[number];
  level: LogLevel;
  /** Marks each line, for output that both parties share. */
  role?: string;
  stream: Writable & { isTTY?: boolean };
  color: boolean;
}

/** Each line is handed to the stream at once. Only the count of repeats waits, for `close` or the process's exit. */
export async function createLogger(options: LoggerOptions): Promise<Logger & { close(): void }> {
  const suppressor = new RepeatSuppressor(options.format === 'json' ? await jsonWriter(options) : textWriter(options));
  // A reader that goes away, as `head` does, must not end the job. The error can come after `close`.
  if (!options.stream.listeners('error').includes(ignore)) options.stream.on('error', ignore);
  process.on('exit', suppressor.flush);

  const at = (level: LogLevel): ((message: string) => void) => {
    if (LOG_LEVELS.indexOf(level) < LOG_LEVELS.indexOf(options.level)) return ignore;
    return (message) =>
      suppressor.log(
        level,
        message.length > MAX_MESSAGE_LENGTH ? `${message.slice(0, MAX_MESSAGE_LENGTH)}...` : message,
      );
  };
  return {
    debug: at('debug'),
    info: at('info'),
    warn: at('warn'),
    error: at('error'),
    close() {
      process.off('exit', suppressor.flush);
      suppressor.flush();
    },
  };
}

function ignore(): void {}

function textWriter({ stream, role, color }: LoggerOptions): LineWriter {
  const paint = (text: string, ansiColor: number): string => (color ? `\x1b[${ansiColor}m${text}\x1b[0m` : text);
  const prefix = role === undefined ? '' : `${paint(`[${role}]`, 90)} `;
  return (level, message, repeats) => {
    const label = LABELS[level];
    const start = label ? `${prefix}${paint(label.text, label.ansiColor)} ` : prefix;
    const lines = message.split('\n').map((line) => printable(line, Infinity));
    // A count of repeats comes from a timer, so the progress bar may be on the line.
    const erase = repeats !== undefined && stream.isTTY ? ERASE_LINE : '';
    stream.write(`${erase}${start}${lines.join(`\n${prefix}  `)}\n`);
  };
}

async function jsonWriter({ stream, role }: LoggerOptions): Promise<LineWriter> {
  const { pino } = await import('pino');
  const logger = pino(
    {
      level: 'debug',
      base: { role, pid: process.pid },
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
    },
    stream,
  );
  return (level, message, repeats) => logger[level]({ repeats }, message);
}
