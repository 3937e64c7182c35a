// The job's end of `fedbridge status` and `fedbridge abort`. A caller sends one line. `status` is answered in JSON;
// `abort` is answered by closing the connection once the job has ended.
import { mkdir, rm } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { listenLocally, liveDirectoryOf } from '../../core/net/local-socket.js';
import type { JobObserver } from '../events.js';
import { controlPaths, loadStatus, ownPidNamespace, serializeStatus, storeStatus } from './control-files.js';
import { type Ending, StatusTracker } from './job-status.js';

/** How stale the figures of a job that dies can be. */
const STORE_EVERY_MS = 5000;
const REQUEST_TIMEOUT_MS = 5000;
const MAX_REQUEST_LENGTH = 64;

export interface JobControl {
  observe: JobObserver;
  noteError: (message: string) => void;
  /** Stores how the job ended, and stops answering. Only the first call counts. */
  close: (ending: Ending) => Promise<void>;
}

/** Call it only while holding the directory's lock: it clears away what an earlier job left. */
export async function serveControl(dir: string, { onAbort }: { onAbort: () => void }): Promise<JobControl> {
  const paths = controlPaths(dir);
  const tracker = new StatusTracker();
  const pidNamespace = await ownPidNamespace();
  const storeRunning = async (): Promise<void> => storeStatus(paths.running, { ...tracker.status(), pidNamespace });

  await mkdir(liveDirectoryOf(dir), { recursive: true, mode: 0o700 });
  await Promise.all([paths.socket, paths.abortRequest].map((path) => rm(path, { force: true })));
  await storeRunning(); // First, so that whoever reaches the socket finds this job's pid on file.

  let isAborting = false;
  let closing: Promise<void> | undefined;
  const listener = await listenLocally(paths.socket, (socket) => {
    onRequest(socket, (request) => {
      if (request === 'status') socket.end(serializeStatus(tracker.status()));
      else if (request !== 'abort') socket.destroy();
      else if (!isAborting && !closing) {
        isAborting = true;
        onAbort();
      }
    });
  });

  let storing = Promise.resolve();
  const timer = setTimeout(() => {
    // A full disk is for the job's own writes to report.
    storing = storeRunning()
      .catch(() => {})
      .then(() => {
        if (!closing) timer.refresh();
      });
  }, STORE_EVERY_MS).unref();

  async function close(ending: Ending): Promise<void> {
    clearTimeout(timer);
    try {
      await storing;
      await storeEnding(paths.ending, tracker, ending);
      await rm(paths.running, { force: true });
    } finally {
      await listener.close();
    }
  }
  return { observe: tracker.observe, noteError: tracker.noteError, close: (ending) => (closing ??= close(ending)) };
}

function onRequest(socket: Socket, handle: (request: string) => void): void {
  let received = '';
  socket.setEncoding('latin1').setTimeout(REQUEST_TIMEOUT_MS, () => socket.destroy());
  socket.on('data', (text: string) => {
    received += text;
    if (received.length > MAX_REQUEST_LENGTH) socket.destroy();
    else if (received.endsWith('\n')) {
      socket.setTimeout(0);
      handle(received.trim());
    }
  });
}

async function storeEnding(path: string, tracker: StatusTracker, ending: Ending): Promise<void> {
  if (ending.state === 'done' && !tracker.hasStepped) {
    const earlier = await loadStatus(path).catch(() => undefined);
    if (earlier?.state === 'done') return; // A finished job was run again, and its record stands.
  }
  await storeStatus(path, { ...tracker.status(), ...ending });
}
