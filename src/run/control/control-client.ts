// The caller's end of `fedbridge status` and `fedbridge abort`.
import type { Socket } from 'node:net';
import { MAX_TIMER_MS } from '../../core/clock.js';
import { FedbridgeError, messageOf, systemCodeOf } from '../../core/errors.js';
import { writeAtomically } from '../../core/files.js';
import { connectLocally } from '../../core/net/local-socket.js';
import { flagOf, formatCount, formatDuration } from '../../core/text.js';
import { readIfPresent } from '../store/files.js';
import { controlPaths, loadStatus, ownPidNamespace, parseStatus, readerDirectoryOf } from './control-files.js';
import type { JobStatus } from './job-status.js';

const ANSWER_TIMEOUT_MS = 3000;
const MAX_ANSWER_LENGTH = 1 << 20;
const KILL_TIMEOUT_MS = 10_000;

/** What the job sends until it hangs up, or undefined if it has not hung up in time. */
function readToEnd(socket: Socket, timeoutMs: number): Promise<string | undefined> {
  if (socket.destroyed) return Promise.resolve('');
  return new Promise((resolve) => {
    let answer = '';
    const timer = setTimeout(() => resolve(undefined), Math.min(timeoutMs, MAX_TIMER_MS));
    socket.setEncoding('utf8').on('data', (text: string) => {
      answer += text;
      if (answer.length > MAX_ANSWER_LENGTH) socket.destroy();
    });
    socket.once('close', () => {
      clearTimeout(timer);
      resolve(answer);
    });
  });
}

/** The directory to ask about the job that a user knows by `path`: the one that writes there, or else one that reads it. */
export async function findJobDirectory(path: string): Promise<string> {
  const isLive = async (dir: string): Promise<boolean> => {
    const socket = await connectLocally(controlPaths(dir).socket);
    if (typeof socket === 'object') socket.destroy();
    return socket !== 'absent';
  };
  if (await isLive(path)) return path;
  const reader = await Promise.resolve(path)
    .then(readerDirectoryOf)
    .catch(() => path);
  return (await isLive(reader)) ? reader : path;
}

/** The status of the job that writes to `dir`, or of the last one that did. */
export async function readStatus(dir: string): Promise<JobStatus> {
  const paths = controlPaths(dir);
  const socket = await connectLocally(paths.socket);
  if (typeof socket === 'string') return storedStatus(dir, socket === 'busy');
  socket.write('status\n');
  const answer = await readToEnd(socket, ANSWER_TIMEOUT_MS);
  socket.destroy();
  return answer ? parseStatus(paths.socket, answer) : storedStatus(dir, answer === undefined);
}

async function storedStatus(dir: string, isAlive: boolean): Promise<JobStatus> {
  const paths = controlPaths(dir);
  // In this order, since a job stores its ending before it removes the other.
  const running = await loadStatus(paths.running);
  if (!running) {
    const ending = await loadStatus(paths.ending);
    if (ending) return ending;
    throw new FedbridgeError(
      'INVALID_ARGUMENT',
      `No job has run in ${dir}. Give the directory that was its ${flagOf('out')}.`,
    );
  }
  const ending = await loadStatus(paths.ending).catch(() => undefined);
  if (ending?.startedAt === running.startedAt) return ending;

  delete running.pidNamespace;
  if (isAlive) {
    const message = 'It is alive but does not answer: it may be suspended, or deep in one long step.';
    return { ...running, state: 'unresponsive', message };
  }
  if (await wasAborted(dir, 0)) {
    return { ...running, state: 'aborted', message: 'It was told to abort, and did not end in good order.' };
  }
  const message = 'It was killed, crashed, or runs on another machine. If it is gone, the same command resumes it.';
  return { ...running, state: 'died', message };
}

/** Whether the job in `dir` was told to abort at or after `sinceMs`, a `Date.now()`. For its supervisor to ask. */
export async function wasAborted(dir: string, sinceMs: number): Promise<boolean> {
  return Number((await readIfPresent(controlPaths(dir).abortRequest))?.toString()) >= sinceMs;
}

const recordAbort = (dir: string): Promise<void> => writeAtomically(controlPaths(dir).abortRequest, `${Date.now()}\n`);

/** Asks the job to stop, and kills it if it has not within the grace period. Resolves to a sentence on what happened. */
export async function abortJob(dir: string, { graceMs }: { graceMs: number }): Promise<string> {
  const socket = await connectLocally(controlPaths(dir).socket);
  if (socket === 'absent') return abortEndedJob(dir);
  if (socket === 'busy') throw cannotStop(dir, 'it takes no more callers');
  try {
    // On a full disk the job can still be asked. The record only matters if it has to be killed.
    const recording = recordAbort(dir);
    await recording.catch(() => {});
    socket.write('abort\n');
    if ((await readToEnd(socket, graceMs)) === undefined) {
      await recording;
      const pid = await kill(dir, socket);
      if (pid) return `The job did not stop within ${formatDuration(graceMs)}, so it was killed (pid ${pid}).`;
    }
  } finally {
    socket.destroy();
  }
  const { state, step } = await readStatus(dir);
  if (state === 'running' || state === 'unresponsive') throw cannotStop(dir, 'it hung up, and is still running');
  return `The job ${state === 'aborted' ? 'was aborted' : `ended (${state})`}${step > 0 ? ` at step ${formatCount(step)}` : ''}.`;
}

async function abortEndedJob(dir: string): Promise<string> {
  const { state } = await readStatus(dir);
  // Its supervisor may be about to start it again.
  if (state === 'died' || state === 'failed') await recordAbort(dir);
  return `No job is running in ${dir} on this machine. The last one's state: ${state}.`;
}

/** The open connection proves that the pid is still the job's. Gives the pid, unless the job ended just in time. */
async function kill(dir: string, socket: Socket): Promise<number | undefined> {
  const pidNamespace = await ownPidNamespace();
  const running = await loadStatus(controlPaths(dir).running);
  if (!running || socket.destroyed) return undefined;
  if (running.pidNamespace !== pidNamespace) throw cannotStop(dir, 'it does not answer, and runs in another container');
  try {
    process.kill(running.pid, 'SIGKILL');
  } catch (cause) {
    if (systemCodeOf(cause) === 'ESRCH') return undefined;
    throw cannotStop(dir, messageOf(cause));
  }
  if ((await readToEnd(socket, KILL_TIMEOUT_MS)) === undefined) throw cannotStop(dir, 'it has outlived SIGKILL so far');
  return running.pid;
}

function cannotStop(dir: string, reason: string): FedbridgeError {
  const message = `Cannot stop the job in ${dir}: ${reason}. End its process yourself; fedbridge status gives the pid.`;
  return new FedbridgeError('IN_USE', message);
}
