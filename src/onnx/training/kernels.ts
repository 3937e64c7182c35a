import { FedbridgeError } from '../../core/errors.js';
import { flagOf, formatBytes } from '../../core/text.js';
import { WASM_PAGE_BYTES, fixedWasmMemory, instantiateWasm } from '../../core/wasm.js';

/** The functions of `optimizer.wat`, which explains their arguments. */
export type Kernels = Record<'sgd' | 'adagrad' | 'adam', (...addressesAndFactors: number[]) => void>;

const MAX_PAGES = 65_536;

/** The kernels, and arrays of the given lengths in the memory that they work on. */
export function loadKernels(lengths: number[]): { kernels: Kernels; arrays: Float32Array[] } {
  const bytes = lengths.reduce((sum, length) => sum + 4 * length, 0);
  const pages = Math.ceil(bytes / WASM_PAGE_BYTES);
  if (pages > MAX_PAGES) {
    const fault = `The model's dense weights, gradients and optimizer state need ${formatBytes(bytes)}, and 4 GiB is the most.`;
    throw new FedbridgeError(
      'INVALID_MODEL',
      `${fault} Train a part of it with ${flagOf('freeze')}, or use ${flagOf('optimizer')} sgd.`,
    );
  }
  const memory = fixedWasmMemory(pages);
  let end = 0;
  const arrays = lengths.map((length) => {
    end += 4 * length;
    return new Float32Array(memory.buffer, end - 4 * length, length);
  });
  return { kernels: instantiateWasm<Kernels>('dist/onnx/training/optimizer.wasm', { host: { memory } }), arrays };
}
