import { createRequire } from 'node:module';
import { isMainThread } from 'node:worker_threads';
import type * as Ort from 'onnxruntime-common';
import { messageOf } from '../../core/errors.js';

export type RuntimeName = 'native' | 'web';

/** @internal The runtime's declarations need the browser's types, which a user's project may lack. */
export interface Runtime {
  name: RuntimeName;
  ort: typeof Ort;
  /** Set if the native runtime could not be loaded. */
  warning?: string;
}

let loaded: Runtime | undefined;

function load(): Runtime {
  // ONNX Runtime reads this once, as it loads. A worker's process.env is only a copy.
  if (isMainThread) process.env.ORT_DISABLE_TELEMETRY = '1';
  const require = createRequire(import.meta.url);
  try {
    return { name: 'native', ort: require('onnxruntime-node') as typeof Ort };
  } catch (caught) {
    const ort = require('onnxruntime-web') as typeof Ort;
    ort.env.wasm.numThreads = 1; // Its own threads would keep the process alive.
    const warning =
      `The native ONNX Runtime did not load (${messageOf(caught).split('\n')[0]}), so the slower WebAssembly one is used. ` +
      'To get it, run ONNXRUNTIME_NODE_INSTALL=skip npm install onnxruntime-node in the project; after npm install -g, install fedbridge again with that variable.';
    return { name: 'web', ort, warning };
  }
}

/** @internal Loads on first use, so that commands which run no model do not pay for it. */
export function loadRuntime(): Runtime {
  return (loaded ??= load());
}
