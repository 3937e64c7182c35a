import { join } from 'node:path';
import { silentLogger } from '../core/logger.js';
import type { Logger } from '../core/logger.js';
import type { LinkOptions } from '../link/transport/net/settings.js';
import type { Codec } from '../protocol/codec.js';
import type { JobObserver } from '../run/events.js';

/** Each option is the flag of the same name; docs/commands.md describes them. */
export interface JobOptions extends LinkOptions {
  /** A file, or a directory of blocks. */
  data?: string;
  idColumn?: string;
  labelColumn?: string;
  dateFormat?: string;
  duplicates?: 'refuse' | 'first';
  minOverlap?: number;
  threads?: number;
  /** @internal Several workers in one party are run from the command line. */
  workers?: number;
  /** @internal */
  minWorkers?: number;
  /** @internal */
  maxWorkers?: number;
  /** @internal */
  workerRank?: number;
  /** @internal */
  masterAddr?: string;
  /** @internal */
  clusterToken?: string;
  /** @internal */
  wildcard?: string;
  /** @internal */
  observe?: JobObserver;
  /** @internal Asks for a stop that loses nothing. Its reason is the error to end with. */
  interrupt?: AbortSignal;
}

/** What the leader sets for both parties. */
export interface ScheduleOptions {
  align?: 'psi' | 'ordered';
  epochs?: number;
  batchSize?: number;
  seed?: number;
  shuffle?: boolean;
  validFraction?: number;
  loss?: 'auto' | 'bce' | 'ce' | 'mse';
  checkpointEvery?: number;
  codec?: Codec;
  pipelineDepth?: number;
}

export interface TrainOptions extends JobOptions, ScheduleOptions {
  /** The run directory. Default: `fedbridge-out/ROLE`. */
  out?: string;
  model?: string;
  /** The columns of each of the model's inputs. */
  input?: Record<string, string[]>;
  columns?: string[];
  exclude?: string[];
  categorical?: string[];
  preprocess?: 'auto' | 'none';
  validColumn?: string;
  positiveLabel?: string;
  positiveWeight?: number;
  optimizer?: 'sgd' | 'adam' | 'adamw' | 'adagrad';
  lr?: number;
  weightDecay?: number;
  clipNorm?: number;
  freeze?: string[];
  trainOnly?: string[];
  labelNoise?: number;
  labelEpsilon?: number;
  secretFile?: string;
  baseline?: boolean;
  fresh?: boolean;
  resetLimit?: number;
  /** @internal With a Fedlearner peer. */
  mode?: 'train' | 'eval';
  /** @internal With a Fedlearner peer. */
  verifyExampleIds?: boolean;
  /** @internal A second place for the trained model. */
  exportPath?: string;
}

export function flagOf(option: string): string {
  return option === 'shuffle'
    ? '--no-shuffle'
    : `--${option.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
}

export function loggerOf(options: JobOptions): Logger {
  return options.logger ?? silentLogger;
}

export function observerOf(options: JobOptions): JobObserver {
  return options.observe ?? (() => {});
}

export function runDirectoryOf({ out, role }: TrainOptions): string {
  return out ?? join('fedbridge-out', role);
}

/** @internal */
export function mostWorkers({
  workers,
  minWorkers,
  maxWorkers,
}: Pick<JobOptions, 'workers' | 'minWorkers' | 'maxWorkers'>): number {
  return maxWorkers ?? workers ?? minWorkers ?? 1;
}
