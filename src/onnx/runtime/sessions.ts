import type { InferenceSession, Tensor as OrtTensor } from 'onnxruntime-common';
import type { NumericArray, Tensor } from '../../core/tensor.js';
import { loadRuntime } from './load-runtime.js';
import { LruCache } from './lru-cache.js';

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

/** Runs programs on the calling thread, one at a time. */
export class SessionCache {
  private readonly open = new LruCache<InferenceSession>(MAX_SESSIONS);

  constructor(private readonly threads: number) {}

  /** `feeds` are in the order of the program's inputs. */
  async run(program: Program, feeds: Value[]): Promise<RunResult> {
    const { ort } = loadRuntime();
    const session = this.open.get(program.id) ?? (await this.create(program));
    const named: Record<string, OrtTensor> = {};
    feeds.forEach(({ dtype, data, shape }, at) => {
      named[program.inputs[at]] = new ort.Tensor(dtype as OrtTensor.Type, aligned(data) as OrtTensor.DataType, shape);
    });
    const startMs = performance.now();
    const fetched = await session.run(named, { logSeverityLevel: LOG_ONLY_FATAL });
    const elapsedMs = performance.now() - startMs;
    const outputs: Values = new Map();
    for (const name of program.outputs) {
      const { type, dims, data } = fetched[name];
      outputs.set(name, { dtype: type, shape: dims, data } as Value);
    }
    return { outputs, elapsedMs };
  }

  async close(): Promise<void> {
    for (const session of this.open.takeAll()) await session.release();
  }

  private async create({ id, bytes, isOptimized }: Program): Promise<InferenceSession> {
    const session = await loadRuntime().ort.InferenceSession.create(bytes, {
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
