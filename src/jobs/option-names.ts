import { invalidArgument } from '../core/errors.js';
import { quoted } from '../core/text.js';
import type { TrainOptions } from './options.js';

type CommandLineOnly = 'workers' | 'minWorkers' | 'maxWorkers' | 'workerRank' | 'masterAddr' | 'clusterToken';
type Name = Exclude<keyof TrainOptions, CommandLineOnly> | 'from';

/** One list for `train` and `predict`, so that a program can give both the same object. */
// prettier-ignore
const NAMES: Record<Name, 1> = {
  role: 1, peer: 1, listen: 1, token: 1, protocol: 1, tls: 1, insecure: 1, startTimeoutMs: 1, heartbeatTimeoutMs: 1,
  receiveTimeoutMs: 1, streamQueueSize: 1, maxBufferedBytes: 1, maxTensorBytes: 1, logger: 1, stats: 1, signal: 1,
  publicToken: 1, gateway: 1, runKey: 1, expectedRunKey: 1, observe: 1, interrupt: 1,
  data: 1, idColumn: 1, labelColumn: 1, dateFormat: 1, duplicates: 1, minOverlap: 1, threads: 1, wildcard: 1, from: 1,
  out: 1, model: 1, input: 1, columns: 1, exclude: 1, categorical: 1, preprocess: 1, validColumn: 1, positiveLabel: 1,
  align: 1, epochs: 1, batchSize: 1, seed: 1, shuffle: 1, validFraction: 1, loss: 1, checkpointEvery: 1, codec: 1,
  pipelineDepth: 1, positiveWeight: 1, optimizer: 1, lr: 1, weightDecay: 1, clipNorm: 1, freeze: 1, trainOnly: 1,
  labelNoise: 1, labelEpsilon: 1, secretFile: 1, baseline: 1, fresh: 1, resetLimit: 1,
  mode: 1, verifyExampleIds: 1, exportPath: 1,
};

/** A misspelt option may be a protection that the caller believes is on. */
export function checkOptionNames(options: object): void {
  const unknown = Object.entries(options).find(([name, value]) => value !== undefined && !Object.hasOwn(NAMES, name));
  if (unknown) throw invalidArgument(`There is no option ${quoted(unknown[0])}. Check its spelling against the types.`);
}
