// Runs a host discovery script and reads what it prints. The format is Horovod's: one `host:slots` a line.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { isIP } from 'node:net';
import { resolve } from 'node:path';
import { messageOf, systemCodeOf } from '../../core/errors.js';
import { flagOf, formatBytes, formatDuration, printable, quoted } from '../../core/text.js';
import { killGroup } from '../supervised-child.js';

const MAX_OUTPUT_BYTES = 2 ** 20;
const KEPT_ERROR_LENGTH = 300;
/** No name starts with a dash or holds a character that a shell reads, so each is safe as a word of a command. */
const LINE = /^(?:\[(?<v6>[\da-f:.]+)\]|(?<name>\w[\w.-]{0,252}))(?:\s*:\s*(?<slots>\d{1,6}))?$/i;

/** The slots of each host, in the script's order. */
export type Listing = Map<string, number>;

export function parseListing(text: string, defaultSlots: number): Listing {
  const listing: Listing = new Map();
  for (const line of text.split('\n').map((raw) => raw.trim())) {
    if (line === '' || line.startsWith('#')) continue;
    const { v6, name, slots: written } = LINE.exec(line)?.groups ?? {};
    const host = v6 && isIP(v6) === 6 ? v6 : name;
    if (!host) throw new Error(`it printed ${quoted(line)}, and a line must be HOST or HOST:SLOTS, such as node1:4`);
    const slots = written === undefined ? defaultSlots : Number(written);
    const earlier = listing.get(host) ?? slots;
    if (earlier !== slots) throw new Error(`it lists ${host} twice, with ${earlier} and with ${slots} slots`);
    listing.set(host, slots);
  }
  return listing;
}

export interface DiscoveryScript {
  path: string;
  /** For a line that has only a host. */
  defaultSlots: number;
  timeoutMs: number;
}

/** Rejects with a sentence that names the script and the cause. */
export async function discoverHosts(script: DiscoveryScript, signal?: AbortSignal): Promise<Listing> {
  try {
    return parseListing(await outputOf(script, signal), script.defaultSlots);
  } catch (cause) {
    throw new Error(`${flagOf('hostDiscoveryScript')} ${script.path} failed: ${causeOf(cause, script.path)}.`, {
      cause,
    });
  }
}

function causeOf(caught: unknown, path: string): string {
  if (systemCodeOf(caught) === 'EACCES') return 'it is not an executable file. Run chmod +x on it';
  if (systemCodeOf(caught) !== 'ENOENT') return messageOf(caught);
  if (!existsSync(path)) return 'there is no such file';
  return 'its #! line names no program that exists. Check that line, and that the file has no Windows line ends';
}

async function outputOf({ path, timeoutMs }: DiscoveryScript, signal: AbortSignal | undefined): Promise<string> {
  // In a process group of its own, a script that hangs can be killed with all that it started.
  const child = spawn(resolve(path), { stdio: ['ignore', 'pipe', 'pipe'], detached: true });
  await once(child, 'spawn');
  const chunks: Buffer[] = [];
  let [byteCount, errors] = [0, ''];
  let fault: string | undefined;
  const giveUp = (why: string): void => {
    fault ??= why;
    killGroup(child);
    child.stdout.destroy();
    child.stderr.destroy();
  };
  child.stdout.on('data', (chunk: Buffer) => {
    chunks.push(chunk);
    if ((byteCount += chunk.length) > MAX_OUTPUT_BYTES) giveUp(`it printed over ${formatBytes(MAX_OUTPUT_BYTES)}`);
  });
  child.stderr.setEncoding('utf8').on('data', (text: string) => (errors = (errors + text).slice(-KEPT_ERROR_LENGTH)));
  // A daemon that the script started, such as ssh's shared connection, may keep its standard error open.
  child.once('exit', (code) => code === 0 && child.stderr.destroy());
  const timer = setTimeout(() => giveUp(`it did not end within ${formatDuration(timeoutMs)}`), timeoutMs);
  const onAbort = (): void => giveUp('it was stopped');
  signal?.addEventListener('abort', onAbort);
  const [code, killer] = (await once(child, 'close')) as [number | null, string | null];
  clearTimeout(timer);
  signal?.removeEventListener('abort', onAbort);
  if (fault) throw new Error(fault);
  if (code === 0) return Buffer.concat(chunks).toString();
  const lastWords = printable(errors.trim().split('\n').at(-1) ?? '');
  throw new Error(`it ${killer ? `was killed by ${killer}` : `exited with ${code}`}${lastWords && ` (${lastWords})`}`);
}
