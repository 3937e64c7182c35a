import { hash } from 'node:crypto';
import { BLOCK_BYTES } from '../aes.js';
import { createWorkspace, ROW_BYTES, type Workspace } from './kernels.js';

const BATCH = 512;

let workspace: Workspace<'blocks' | 'lengths' | 'digests'> | undefined;

/** The first 16 bytes of BLAKE2s-256 of each message. Message i runs from `offsets[i]` to `offsets[i + 1]`. */
export function digestAll(messages: Uint8Array, offsets: Uint32Array): Uint8Array {
  workspace ??= createWorkspace({ blocks: BATCH * ROW_BYTES, lengths: BATCH * 4, digests: BATCH * BLOCK_BYTES });
  const { kernels, at, bytes, words } = workspace;
  const total = offsets.length - 1;
  const digests = new Uint8Array(total * BLOCK_BYTES);
  for (let first = 0; first < total; first += BATCH) {
    const count = Math.min(BATCH, total - first);
    const long: number[] = [];
    bytes.fill(0, at.blocks, at.blocks + count * ROW_BYTES);
    for (let i = 0; i < count; i++) {
      const from = offsets[first + i];
      const length = offsets[first + i + 1] - from;
      const block = at.blocks + i * ROW_BYTES;
      words[(at.lengths >> 2) + i] = length;
      if (length > ROW_BYTES) long.push(first + i);
      else for (let k = 0; k < length; k++) bytes[block + k] = messages[from + k];
    }
    kernels.hashBlocks(at.blocks, at.lengths, count, at.digests, BLOCK_BYTES);
    digests.set(bytes.subarray(at.digests, at.digests + count * BLOCK_BYTES), first * BLOCK_BYTES);
    // The kernel takes messages of one block only.
    for (const i of long) {
      const digest = hash('blake2s256', messages.subarray(offsets[i], offsets[i + 1]), 'buffer');
      digests.set(digest.subarray(0, BLOCK_BYTES), i * BLOCK_BYTES);
    }
  }
  return digests;
}
