// Decides whether metrics are on, and where they go.
import { appendFile } from 'node:fs/promises';
import { Writable } from 'node:stream';
import type { ClientOptions } from 'hot-shots';
import { messageOf } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { printable, quoted } from '../../core/text.js';

// Fedlearner reads FL_STATS_ENABLED with Python's `strtobool`, which knows these words.
const TRUE_WORDS = ['y', 'yes', 't', 'true', 'on', '1'];
const FALSE_WORDS = ['n', 'no', 'f', 'false', 'off', '0'];
const DEFAULT_PORT = 8125;
const URL_FORMS = 'udp://HOST:PORT, file://PATH, stdout:// or stderr://';

export type Target = Pick<ClientOptions, 'protocol' | 'host' | 'port' | 'stream'>;

export function isEnabled(enabled: string | undefined, url: string | undefined, logger: Logger): boolean {
  if (!enabled) return Boolean(url);
  const word = enabled.toLowerCase();
  if (![...TRUE_WORDS, ...FALSE_WORDS].includes(word)) {
    logger.warn(`FL_STATS_ENABLED is ${quoted(enabled)}, so metrics are off. Set it to true or false.`);
  }
  return TRUE_WORDS.includes(word);
}

/** Falls back on standard error, as Fedlearner does: a mistake in monitoring must not stop a job. */
export async function openTarget(
  url: string | undefined,
  logger: Logger,
  onError: (cause: unknown) => void,
): Promise<Target> {
  let problem = 'Metrics are on but have no address';
  try {
    if (url) return await parseTarget(url, onError);
  } catch (cause) {
    problem = `Cannot send metrics to ${quoted(url ?? '')} (${printable(messageOf(cause))})`;
  }
  logger.warn(`${problem}, so they go to standard error. Set --statsd or FL_STATS_URL to ${URL_FORMS}.`);
  return standardStream(process.stderr, onError);
}

async function parseTarget(url: string, onError: (cause: unknown) => void): Promise<Target> {
  const [, scheme = '', rest = ''] = /^(\w+):\/\/(.*)$/s.exec(url) ?? [];
  switch (scheme.toLowerCase()) {
    case 'udp': {
      const { hostname, port } = new URL(url);
      if (hostname === '' || port === '0') throw new Error('no host or port');
      return { protocol: 'udp', host: hostname.replace(/^\[|\]$/g, ''), port: Number(port || DEFAULT_PORT) };
    }
    case 'file':
      await appendFile(rest, '');
      // Opening the file for each write lets it be rotated, and lets writing go on after a full disk.
      return { protocol: 'stream', stream: streamThatSurvivesErrors((chunk) => appendFile(rest, chunk), onError) };
    case 'stdout':
      return standardStream(process.stdout, onError);
    case 'stderr':
      return standardStream(process.stderr, onError);
    default:
      throw new Error('unknown scheme');
  }
}

/** hot-shots destroys its stream when it closes, so it never gets one of the process's own. */
function standardStream(target: Writable, onError: (cause: unknown) => void): Target {
  const write = (chunk: Buffer): Promise<void> => new Promise((resolve) => target.write(chunk, () => resolve()));
  target.on('error', onError);
  return {
    protocol: 'stream',
    stream: streamThatSurvivesErrors(write, onError).on('close', () => target.off('error', onError)),
  };
}

/** A stream that reports a failed write and stays open. */
function streamThatSurvivesErrors(
  write: (chunk: Buffer) => Promise<void>,
  onError: (cause: unknown) => void,
): Writable {
  return new Writable({
    write: (chunk: Buffer, _encoding, done) =>
      void write(chunk)
        .catch(onError)
        .then(() => done()),
  });
}
