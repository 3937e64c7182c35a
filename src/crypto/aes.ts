import { createCipheriv } from 'node:crypto';

export const BLOCK_BYTES = 16;

/** Encrypts each 16-byte block on its own. Calls of 4 to 64 KiB are the fastest. */
export type BlockCipher = (blocks: Uint8Array) => Buffer;

/** AES-128 as a keyed permutation of blocks. It is a part for protocols, and no way to encrypt a message. */
export function blockCipher(key: Uint8Array): BlockCipher {
  const cipher = createCipheriv('aes-128-ecb', key, null).setAutoPadding(false);
  return (blocks) => cipher.update(blocks);
}
