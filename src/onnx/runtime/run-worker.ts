// The thread on which slow programs run. It handles one request at a time, and ends when it is sent null.
import { parentPort, workerData, type MessagePort } from 'node:worker_threads';
import { messageOf } from '../../core/errors.js';
import { ExitLock } from './exit-lock.js';
import { Sessions, type Program, type RunResult, type Value } from './sessions.js';

export type WorkerSetup = { threads: number; lockState: Int32Array };
export type WorkerRequest = { program: Program; feeds: Value[] } | null;
export type WorkerReply = RunResult | { failure: string };

const port = parentPort as MessagePort;
const { threads, lockState } = workerData as WorkerSetup;
const sessions = new Sessions(threads);
const lock = new ExitLock(lockState);

async function handle(request: WorkerRequest): Promise<void> {
  if (!request) return sessions.close().finally(() => port.close());
  try {
    const result = await sessions.run(request.program, request.feeds);
    port.postMessage(
      result,
      [...result.outputs.values()].map(({ data }) => data.buffer as ArrayBuffer),
    );
  } catch (caught) {
    port.postMessage({ failure: messageOf(caught) });
  }
}

port.on('message', (request: WorkerRequest) => void lock.hold(() => handle(request)));
