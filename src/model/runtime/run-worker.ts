// The thread on which slow programs run. It handles one request at a time, and ends when it is sent null.
import { parentPort, workerData, type MessagePort } from 'node:worker_threads';
import { messageOf } from '../../core/errors.js';
import { Sessions, type Program, type RunResult, type Value } from './sessions.js';

export type WorkerRequest = { program: Program; feeds: Value[] } | null;
export type WorkerReply = RunResult | { failure: string };

const port = parentPort as MessagePort;
const sessions = new Sessions(workerData as number);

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

port.on('message', (request: WorkerRequest) => void handle(request));
