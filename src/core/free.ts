import { MessageChannel } from 'node:worker_threads';
import type { MessagePort } from 'node:worker_threads';
import type { Tensor } from './tensor.js';

/** A smaller array costs less to leave to the collector. */
const SMALLEST_FREED_BYTES = 2 ** 13;

let nowhere: MessagePort | undefined;

function closedPort(): MessagePort {
  const { port1 } = new MessageChannel();
  port1.close();
  return port1;
}

/**
 * Frees tensors that nothing will read again, which leaves their arrays empty. The next step then reuses the same
 * memory while it is still in the CPU's cache. Memory left to the garbage collector costs ten times as much to fill.
 */
export function freeTensors(tensors: Iterable<Tensor | undefined>): void {
  const arrays: ArrayBufferView[] = [];
  for (const tensor of tensors) if (tensor && !Array.isArray(tensor.data)) arrays.push(tensor.data);
  freeArrays(arrays);
}

/** The same for plain arrays. One that is only a part of its buffer is left alone. */
export function freeArrays(arrays: readonly ArrayBufferView[]): void {
  const buffers: ArrayBuffer[] = [];
  for (const { buffer, byteLength } of arrays) {
    const ownsBuffer = byteLength >= SMALLEST_FREED_BYTES && byteLength === buffer.byteLength;
    if (ownsBuffer && buffer instanceof ArrayBuffer && !buffers.includes(buffer)) buffers.push(buffer);
  }
  // Node 20 has no ArrayBuffer.transfer. A closed port takes what is transferred to it, and drops it at once.
  if (buffers.length > 0) (nowhere ??= closedPort()).postMessage(undefined, buffers);
}
