import { parentPort, workerData } from 'node:worker_threads';
import { FedbridgeError, messageOf } from '../../../core/errors.js';
import { readSlices, type Slice, type SliceRequest } from './slices.js';

/** The answer to each message. With neither member, the file is finished. */
export interface WorkerReply {
  slice?: Slice;
  failure?: { message: string; isExplained: boolean };
}

const slices = readSlices(workerData as SliceRequest);
const reply = (answer: WorkerReply): void => parentPort?.postMessage(answer);

parentPort?.on('message', () => {
  slices.next().then(
    ({ value }) => reply({ slice: value }),
    (caught) => reply({ failure: { message: messageOf(caught), isExplained: caught instanceof FedbridgeError } }),
  );
});
