import { setImmediate as nextTurn } from 'node:timers/promises';
import type { InferenceSession, Tensor as OrtTensor } from 'onnxruntime-common';
import type { NumericArray, Tensor } from '../../core/tensor.js';
import { loadRuntime } from './load-runtime.js';
import { LruCache } from './lru-cache.js';
import { hasKnownBinding, openNativeSession, type NativeTensor } from './native-session.js';

export type Value = Tensor<NumericArray>;
export type Values = Map<string, Value>;

/** An ONNX model whose weights are inputs. */
export interface Program {
  /** The same for the same bytes. */
  id: string;
  bytes: Uint8Array;
  inputs: string[];
  outputs: string[];
  /** False for a program that runs only once or twice. It is not optimized, and its memory is freed after each run. */
  isOptimized: boolean;
  /** The data may keep a Loop from ever ending. */
  hasLoop: boolean;
}

export interface RunResult {
  outputs: Values;
  elapsedMs: number;
}

const MAX_SESSIONS = 16;
const LOG_ONLY_FATAL = 4; // Failures are thrown; the runtime would also print them.
const VECTOR_BYTES = 16;
/** Rewrites of ONNX Runtime that change the result of some graph. */
const UNSOUND_REWRITES = [
  'Pad_Fusion', // Moves zero padding into a MaxPool, where padding never wins.
  'MatmulTransposeFusion', // Loses the Transpose of a matrix that multiplies a vector.
  'DivMulFusion', // Loses the axes that a constant 1 would add.
  // These ignore an epsilon that is a weight or a vector.
  ...['LayerNormFusionL1', 'LayerNormFusionL2', 'SimplifiedLayerNormFusion'],
];

/** The runtime's sums run in another order when their input starts off a vector boundary, which changes the bits. */
function aligned(data: NumericArray): NumericArray {
  const isUsable = data.byteOffset % VECTOR_BYTES === 0 && !(data.buffer instanceof SharedArrayBuffer);
  return isUsable ? data : copyOf(data);
}

/** Unlike `slice`, this copies a Buffer too. */
export function copyOf(data: NumericArray): NumericArray {
  return data instanceof Uint8Array ? new Uint8Array(data) : data.slice();
}

/** `feeds` are in the order of the program's inputs. Only a native session can run without a promise. */
interface Session {
  run(feeds: Value[]): Promise<RunResult>;
  runNow?(feeds: Value[]): RunResult;
  release(): void | Promise<void>;
}

const RUN_OPTIONS = { logSeverityLevel: LOG_ONLY_FATAL } as const;

function resultOf(
  program: Program,
  fetched: Record<string, Omit<NativeTensor, 'location'>>,
  startMs: number,
): RunResult {
  const outputs: Values = new Map();
  for (const name of program.outputs) {
    const { type, dims, data } = fetched[name];
    outputs.set(name, { dtype: type, shape: dims, data } as Value);
  }
  return { outputs, elapsedMs: performance.now() - startMs };
}

async function nativeSession(program: Program, options: InferenceSession.SessionOptions): Promise<Session> {
  await nextTurn();
  const session = await openNativeSession(program.bytes, options);
  const fetches = Object.fromEntries(program.outputs.map((name) => [name, null]));
  const runNow = (feeds: Value[]): RunResult => {
    const named: Record<string, NativeTensor> = {};
    for (let at = 0; at < feeds.length; at++) {
      const { dtype, shape, data } = feeds[at];
      named[program.inputs[at]] = { location: 'cpu', type: dtype, dims: shape, data: aligned(data) };
    }
    const startMs = performance.now();
    return resultOf(program, session.run(named, fetches, RUN_OPTIONS), startMs);
  };
  // The turn before a run keeps a loop of runs from holding up heartbeats.
  return { runNow, run: (feeds) => nextTurn(feeds).then(runNow), release: () => session.dispose() };
}

async function publicSession(program: Program, options: InferenceSession.SessionOptions): Promise<Session> {
  const { ort } = loadRuntime();
  const session = await ort.InferenceSession.create(program.bytes, options);
  const run = async (feeds: Value[]): Promise<RunResult> => {
    const named: Record<string, OrtTensor> = {};
    feeds.forEach(({ dtype, data, shape }, at) => {
      named[program.inputs[at]] = new ort.Tensor(dtype as OrtTensor.Type, aligned(data) as OrtTensor.DataType, shape);
    });
    const startMs = performance.now();
    return resultOf(program, await session.run(named, RUN_OPTIONS), startMs);
  };
  return { run, release: () => session.release() };
}

/** Runs programs on the calling thread, one at a time. */
export class SessionCache {
  private readonly open = new LruCache<Session>(MAX_SESSIONS);

  constructor(private readonly threads: number) {}

  /** `feeds` are in the order of the program's inputs. */
  async run(program: Program, feeds: Value[]): Promise<RunResult> {
    const session = this.open.get(program.id) ?? (await this.create(program));
    return session.run(feeds);
  }

  /** The same without a turn of the event loop, if the program has a native session already. */
  runNow(program: Program, feeds: Value[]): RunResult | undefined {
    return this.open.get(program.id)?.runNow?.(feeds);
  }

  async close(): Promise<void> {
    for (const session of this.open.takeAll()) await session.release();
  }

  private async create(program: Program): Promise<Session> {
    const { id, isOptimized } = program;
    const session = await (hasKnownBinding() ? nativeSession : publicSession)(program, {
      intraOpNumThreads: this.threads,
      interOpNumThreads: 1,
      // The level above only rearranges constant weights, and these are inputs.
      graphOptimizationLevel: isOptimized ? 'extended' : 'disabled',
      enableCpuMemArena: isOptimized,
      enableMemPattern: isOptimized,
      logSeverityLevel: LOG_ONLY_FATAL,
      // Spinning threads would take the cores that the link and the peer need.
      extra: {
        session: { intra_op: { allow_spinning: '0' } },
        optimization: { disable_specified_optimizers: UNSOUND_REWRITES.join(';') },
      },
    });
    await this.open.set(id, session)?.release();
    return session;
  }
}
