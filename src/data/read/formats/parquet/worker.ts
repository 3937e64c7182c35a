import { on } from 'node:events';
import type { MessagePort } from 'node:worker_threads';
import { FedbridgeError, messageOf } from '../../../../core/errors.js';
import { readSlices, type Slice, type SliceRequest } from './slices.js';

/** With neither member, the file is finished. */
export interface WorkerReply {
  slice?: Slice;
  failure?: { message: string; isExplained: boolean };
}

/** Answers each 'next' on the port with a slice, until it is told to 'stop'. */
export default async function serveSlices({ port, ...request }: SliceRequest & { port: MessagePort }): Promise<void> {
  const slices = readSlices(request);
  for await (const [order] of on(port, 'message')) {
    if (order === 'stop') return port.close();
    const reply: WorkerReply = await slices.next().then(
      ({ value }) => ({ slice: value }),
      (caught) => ({ failure: { message: messageOf(caught), isExplained: caught instanceof FedbridgeError } }),
    );
    port.postMessage(reply);
  }
}
