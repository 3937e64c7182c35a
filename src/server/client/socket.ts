import { once } from 'node:events';
import { request } from 'node:http';
import type { IncomingMessage } from 'node:http';
import { join } from 'node:path';
import { FedbridgeError, invalidArgument } from '../../core/errors.js';
import { connectLocally, liveDirectoryOf } from '../../core/net/local-socket.js';
import { formatDuration } from '../../core/text.js';

const ANSWER_TIMEOUT_MS = 30_000;

/** Where a server answers its owner. Nobody else can enter that directory. */
export const jobSocketOf = (serverDir: string): string => join(liveDirectoryOf(serverDir), 'jobs');

/** Resolves as soon as the server begins to answer. The signal ends the call, and the reading of its answer too. */
export async function callServer(
  dir: string,
  path: string,
  body?: object,
  signal?: AbortSignal,
): Promise<IncomingMessage> {
  const socket = await connectLocally(jobSocketOf(dir));
  if (socket === 'absent')
    throw invalidArgument(`No job server is running in ${dir}. Start one with: fedbridge server --dir ${dir}`);
  if (socket === 'busy') throw new FedbridgeError('IN_USE', `The job server in ${dir} takes no more callers.`);
  const call = request({ createConnection: () => socket, method: 'POST', path, signal }).on('error', () => {});
  const timer = setTimeout(() => call.destroy(), ANSWER_TIMEOUT_MS);
  try {
    return ((await once(call.end(body && JSON.stringify(body)), 'response')) as [IncomingMessage])[0];
  } catch (cause) {
    const fault = `went away, or did not answer within ${formatDuration(ANSWER_TIMEOUT_MS)}`;
    throw new FedbridgeError('PEER_LOST', `The job server in ${dir} ${fault}. fedbridge jobs list shows what it did.`, {
      cause,
    });
  } finally {
    clearTimeout(timer);
  }
}
