import type { Tensor } from '../../core/tensor.js';

/** The part of a bridge that a two-party algorithm needs: iterations of named tensors. */
export interface Exchange {
  start(): Promise<void>;
  send(name: string, tensor: Tensor): Promise<void>;
  receive(name: string): Promise<Tensor>;
  commit(): Promise<void>;
}
