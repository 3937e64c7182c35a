// Loads kernels.as.ts, and lays out the memory in which one thread works.
import { instantiateWasm, type WasmMemory } from '../../core/wasm.js';
import { CHUNK_ROWS, DEGREE, PACKED_BYTES, POLYNOMIAL_WORDS, SECRETS_PER_BATCH } from './parameters.js';

export const COEFFICIENT_BYTES = 16;
export const POLYNOMIAL_BYTES = 4 * POLYNOMIAL_WORDS;
const RANDOM_BYTES_PER_ERROR = 6;
/** Some kernels read or write a whole SIMD value at the end of an area. */
const SLACK_BYTES = 16;

/** kernels.as.ts describes each. */
interface Kernels {
  memory: WasmMemory;
  HISTOGRAMS: { value: number };
  HISTOGRAM_BYTES: { value: number };
  allocate(bytes: number): number;
  transform(polynomial: number): void;
  untransform(polynomial: number): void;
  toFactors(factors: number, polynomial: number, isConjugated: boolean): void;
  multiplyAdd(sums: number, values: number, factors: number, count: number): void;
  multiplyAddBin(sums: number, bins: number, rowCount: number, bin: number, factors: number): void;
  loadSecret(polynomial: number, bytes: number, place: number): void;
  addErrors(polynomial: number, random: number): void;
  addMessage(polynomial: number, pairs: number, groups: number, group: number, rowCount: number): void;
  pack(packed: number, polynomial: number, count: number): void;
  unpack(polynomial: number, packed: number, count: number): number;
  fillHistograms(values: number, rowCount: number, bins: number): void;
  dotWithSecrets(products: number, polynomial: number, batch: number): void;
  divideByDelta(pairs: number, values: number, count: number): void;
}

/** A part of the kernels' memory: its address, and two views of it. */
export interface Area {
  at: number;
  bytes: Uint8Array;
  words: Uint32Array;
}

const AREA_BYTES = {
  polynomial: POLYNOMIAL_BYTES,
  factors: 2 * POLYNOMIAL_BYTES,
  /** A chunk's coefficients, or the hints of a batch. */
  values: Math.max(CHUNK_ROWS, SECRETS_PER_BATCH * DEGREE) * COEFFICIENT_BYTES,
  packed: Math.max(CHUNK_ROWS, SECRETS_PER_BATCH * DEGREE) * PACKED_BYTES,
  /** Four runs of bins or of secrets, or the groups of a block's rows. */
  bins: 4 * CHUNK_ROWS,
  pairs: 8 * DEGREE,
  random: RANDOM_BYTES_PER_ERROR * DEGREE,
};

export type Workspace = Record<keyof typeof AREA_BYTES | 'histograms', Area> & { kernels: Kernels };

let loaded: Workspace | undefined;

/** This thread's workspace. A caller must be done with it before it awaits anything. */
export function workspace(): Workspace {
  if (loaded) return loaded;
  const kernels = instantiateWasm<Kernels>('dist/crypto/lwe/kernels.wasm');
  const places = [
    ...Object.entries(AREA_BYTES).map(([name, size]) => ({ name, size, at: kernels.allocate(size + SLACK_BYTES) })),
    { name: 'histograms', size: 4 * kernels.HISTOGRAM_BYTES.value, at: kernels.HISTOGRAMS.value },
  ];
  // The views come last, since allocating may replace the buffer.
  const { buffer } = kernels.memory;
  const areas = places.map(({ name, size, at }) => [
    name,
    { at, bytes: new Uint8Array(buffer, at, size), words: new Uint32Array(buffer, at, size / 4) },
  ]);
  return (loaded = { ...Object.fromEntries(areas), kernels } as Workspace);
}
