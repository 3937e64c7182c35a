import { readFileSync } from 'node:fs';
import { packagePath } from './package-path.js';

export const WASM_PAGE_BYTES = 65_536;

export interface WasmMemory {
  readonly buffer: ArrayBuffer;
  grow(pages: number): number;
}

/** TypeScript declares WebAssembly only together with the browser's globals. */
declare const WebAssembly: {
  Module: new (bytes: Uint8Array) => object;
  Instance: new (module: object, imports: object) => { exports: unknown };
};

const compiled = new Map<string, object>();

/** The exports of a new instance of a built kernel, such as `dist/onnx/training/optimizer.wasm`. */
export function instantiateWasm<Exports>(path: string, imports: object = {}): Exports {
  const module = compiled.get(path) ?? new WebAssembly.Module(readFileSync(packagePath(path)));
  compiled.set(path, module);
  return new WebAssembly.Instance(module, imports).exports as Exports;
}

/** Growing detaches every view of the memory, so make views afterwards. */
export function growToHold(memory: WasmMemory, byteCount: number): void {
  const missingBytes = byteCount - memory.buffer.byteLength;
  if (missingBytes > 0) memory.grow(Math.ceil(missingBytes / WASM_PAGE_BYTES));
}
