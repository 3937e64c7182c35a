import { readFileSync } from 'node:fs';
import { FedbridgeError } from '../../core/errors.js';
import { packagePath } from '../../core/package-path.js';
import { formatBytes } from '../../core/text.js';

/** The functions of `optimizer.wat`, which explains their arguments. */
export type Kernels = Record<'sgd' | 'adagrad' | 'adam', (...addressesAndFactors: number[]) => void>;

/** TypeScript declares WebAssembly only together with the browser's globals. */
declare const WebAssembly: {
  Module: new (bytes: Uint8Array) => object;
  Memory: new (pages: { initial: number; maximum: number }) => { buffer: ArrayBuffer };
  Instance: new (module: object, imports: object) => { exports: Kernels };
};

const PAGE_BYTES = 65_536;
const MAX_PAGES = 65_536;

let compiled: object | undefined;

/** The kernels, and arrays of the given lengths in the memory that they work on. */
export function loadKernels(lengths: number[]): { kernels: Kernels; arrays: Float32Array[] } {
  const bytes = lengths.reduce((sum, length) => sum + 4 * length, 0);
  const pages = Math.ceil(bytes / PAGE_BYTES);
  if (pages > MAX_PAGES) {
    const fault = `The model's dense weights, gradients and optimizer state need ${formatBytes(bytes)}, and 4 GiB is the most.`;
    throw new FedbridgeError('INVALID_MODEL', `${fault} Train a part of it with --freeze, or use --optimizer sgd.`);
  }
  compiled ??= new WebAssembly.Module(readFileSync(packagePath('dist/onnx/training/optimizer.wasm')));
  const memory = new WebAssembly.Memory({ initial: pages, maximum: pages });
  let end = 0;
  const arrays = lengths.map((length) => {
    end += 4 * length;
    return new Float32Array(memory.buffer, end - 4 * length, length);
  });
  return { kernels: new WebAssembly.Instance(compiled, { host: { memory } }).exports, arrays };
}
