import { createHash } from 'node:crypto';

export type SeedPart = string | number | Uint8Array;

/** 32 bytes that follow from the parts. Each is length-prefixed, so different lists never collide. */
export function deriveSeed(...parts: SeedPart[]): Buffer {
  const hash = createHash('sha256');
  for (const part of parts) {
    const bytes = part instanceof Uint8Array ? part : Buffer.from(String(part));
    hash.update(`${bytes.length}:`).update(bytes);
  }
  return hash.digest();
}

/** Repeatable random numbers (sfc32). Stored runs depend on the exact sequence. Not for secrets. */
export class Random {
  private readonly state: Int32Array;

  constructor(...seedParts: SeedPart[]) {
    const seed = deriveSeed(...seedParts);
    this.state = Int32Array.from([0, 4, 8, 12], (offset) => seed.readInt32LE(offset));
  }

  /** Uniform in [0, 1). */
  next(): number {
    const { state } = this;
    const result = (state[0] + state[1] + state[3]++) | 0;
    state[0] = state[1] ^ (state[1] >>> 9);
    state[1] = state[2] + (state[2] << 3);
    state[2] = ((state[2] << 21) | (state[2] >>> 11)) + result;
    return (result >>> 0) / 2 ** 32;
  }

  /** A whole number in [0, bound). */
  below(bound: number): number {
    return Math.floor(this.next() * bound);
  }

  /** Shuffles in place, and returns its argument. */
  shuffle<List extends { length: number; [index: number]: unknown }>(items: List): List {
    for (let i = items.length - 1; i > 0; i--) {
      const j = this.below(i + 1);
      const held = items[i];
      items[i] = items[j];
      items[j] = held;
    }
    return items;
  }
}
