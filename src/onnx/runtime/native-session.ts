// Every use of a private part of onnxruntime-node. Its public `run` blocks the thread just the same, but first waits for
// a turn of the event loop, and checks and copies its arguments. A small model's step would spend a tenth of its time so.
import { createRequire } from 'node:module';
import type { InferenceSession } from 'onnxruntime-common';
import { loadRuntime } from './load-runtime.js';

/** The versions whose binding has been tested. Any other is used through its public interface. */
const KNOWN_VERSIONS = /^1\.31\./;

export function hasKnownBinding(): boolean {
  const { name, ort } = loadRuntime();
  return name === 'native' && KNOWN_VERSIONS.test(ort.env.versions.node ?? '');
}

/** The members of a tensor that the binding reads. */
export interface NativeTensor {
  location: 'cpu';
  type: string;
  dims: readonly number[];
  data: unknown;
}

export interface NativeSession {
  loadModel(buffer: ArrayBufferLike, at: number, length: number, options: InferenceSession.SessionOptions): unknown;
  run(
    feeds: Record<string, NativeTensor>,
    fetches: Record<string, null>,
    options: InferenceSession.RunOptions,
  ): Record<string, NativeTensor>;
  dispose(): void;
}

interface Binding {
  initOrt(): void;
  binding: { InferenceSession: new () => NativeSession };
}

export async function openNativeSession(
  bytes: Uint8Array,
  options: InferenceSession.SessionOptions,
): Promise<NativeSession> {
  const native = createRequire(import.meta.url)('onnxruntime-node/dist/binding.js') as Binding;
  native.initOrt();
  const session = new native.binding.InferenceSession();
  await session.loadModel(bytes.buffer, bytes.byteOffset, bytes.length, options);
  return session;
}
