// What a caller's arguments must satisfy before anything is queued.
import type { CommonSettings } from '../channel/link.js';
import { MAX_NAME_BYTES, tensorBytes, tensorTooLarge } from '../channel/message.js';
import { FedbridgeError } from '../../core/errors.js';
import { checkTensor } from '../../core/tensor.js';
import type { Tensor } from '../../core/tensor.js';

export function checkName(name: string): void {
  if (typeof name === 'string' && Buffer.byteLength(name) <= MAX_NAME_BYTES && !/\p{Cs}/u.test(name)) return;
  throw new FedbridgeError('INVALID_ARGUMENT', `A name must be text of at most ${MAX_NAME_BYTES} bytes.`);
}

export function checkOutgoing(name: string, tensor: Tensor, { maxTensorBytes, role }: CommonSettings): void {
  checkName(name);
  checkTensor(name, tensor);
  const bytes = tensorBytes(tensor);
  if (bytes > maxTensorBytes) throw tensorTooLarge(name, bytes, maxTensorBytes, role);
}
