import { growToHold, instantiateWasm, type WasmMemory } from '../../../../core/wasm.js';

const MASK_DELTA = 0xa282ead8;
const VECTOR_BYTES = 16;

/** The exports of `scanner.as.ts`. */
interface Kernel {
  memory: WasmMemory;
  fillTables(): number;
  crc32c(start: number, end: number): number;
  arePlainFloats(start: number, end: number): number;
}

/** Runs checks on parts of a buffer, of which it holds a copy. The buffer must not change between two checks. */
class Scanner {
  private readonly kernel = instantiateWasm<Kernel>('dist/data/read/formats/tfrecord/scanner.wasm');
  private readonly bytesAt: number;
  private loaded?: Uint8Array;

  constructor() {
    this.kernel.memory.grow(1);
    this.bytesAt = this.kernel.fillTables();
  }

  load(bytes: Uint8Array): this {
    if (bytes === this.loaded) return this;
    const { memory } = this.kernel;
    growToHold(memory, this.bytesAt + bytes.length);
    new Uint8Array(memory.buffer).set(bytes, this.bytesAt);
    this.loaded = bytes;
    return this;
  }

  /** The masked CRC-32C. */
  checksum(start: number, end: number): number {
    const crc = this.kernel.crc32c(this.bytesAt + start, this.bytesAt + end);
    return (((crc >>> 15) | (crc << 17)) + MASK_DELTA) >>> 0;
  }

  /** Whether a column would store these float32 values just as they are. False for a very short list. */
  arePlainFloats(start: number, end: number): boolean {
    return end - start >= VECTOR_BYTES && this.kernel.arePlainFloats(this.bytesAt + start, this.bytesAt + end) !== 0;
  }
}

let shared: Scanner | undefined;

/** The result is valid until the next call. */
export function scannerOf(bytes: Uint8Array): Scanner {
  return (shared ??= new Scanner()).load(bytes);
}
