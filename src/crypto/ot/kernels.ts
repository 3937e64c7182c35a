import { instantiateWasm, type WasmMemory } from '../../core/wasm.js';

export const ROW_BYTES = 64;
/** The kernels work on whole vectors and on four rows at a time, so they may pass the end of an array by this much. */
const SLACK_BYTES = 4 * ROW_BYTES;

/** kernels.as.ts describes these. An array is given by its address. */
export interface Kernels {
  memory: WasmMemory;
  allocate(bytes: number): number;
  hashBlocks(blocks: number, lengths: number, count: number, digests: number, digestBytes: number): void;
  transpose(columns: number, rowCount: number, rows: number, firstNumber: number): void;
  makeCorrections(rows: number, otherRows: number, planes: number, count: number, corrections: number): void;
  applyCorrections(rows: number, corrections: number, secret: number, count: number): void;
  encodeItems(
    rows: number,
    planes: number,
    secret: number,
    indices: number,
    perItem: number,
    count: number,
    blocks: number,
  ): void;
}

export interface Workspace<Name extends string> {
  kernels: Kernels;
  /** The address of each array. */
  at: Record<Name, number>;
  /** All of the memory, which does not grow again. */
  bytes: Uint8Array;
  words: Int32Array;
}

/** A new instance of the kernels, with a zeroed array of each size in its memory. */
export function createWorkspace<Name extends string>(sizes: Record<Name, number>): Workspace<Name> {
  const kernels = instantiateWasm<Kernels>('dist/crypto/ot/kernels.wasm');
  const addresses = Object.entries<number>(sizes).map(([name, size]) => [name, kernels.allocate(size + SLACK_BYTES)]);
  const { buffer } = kernels.memory;
  const at = Object.fromEntries(addresses) as Record<Name, number>;
  return { kernels, at, bytes: new Uint8Array(buffer), words: new Int32Array(buffer) };
}
