const SMALLEST_POOLED_BYTES = 2 ** 14;
const MAX_SPARE_BYTES = 2 ** 25;

/** Copies of chunks in reused memory: touching fresh pages costs several times the copy itself. */
export class ChunkPool {
  private readonly sparesByCapacity = new Map<number, ArrayBufferLike[]>();
  private spareBytes = 0;

  copy(bytes: Uint8Array): Uint8Array {
    if (bytes.length < SMALLEST_POOLED_BYTES) return Buffer.from(bytes);
    const step = 2 ** (Math.floor(Math.log2(bytes.length)) - 2);
    const capacity = Math.ceil(bytes.length / step) * step;
    const spare = this.sparesByCapacity.get(capacity)?.pop();
    if (spare) this.spareBytes -= capacity;
    const copy = new Uint8Array(spare ?? Buffer.allocUnsafeSlow(capacity).buffer, 0, bytes.length);
    copy.set(bytes);
    return copy;
  }

  recycle({ buffer, length }: Uint8Array): void {
    if (length < SMALLEST_POOLED_BYTES || this.spareBytes + buffer.byteLength > MAX_SPARE_BYTES) return;
    const spares = this.sparesByCapacity.get(buffer.byteLength) ?? [];
    spares.push(buffer);
    this.sparesByCapacity.set(buffer.byteLength, spares);
    this.spareBytes += buffer.byteLength;
  }
}
