// Fedlearner has no handshake and no intersection, so flags alone set the schedule.
import { invalidArgument } from '../core/errors.js';
import { flagOf, mostWorkers } from '../jobs/options.js';
import type { TrainOptions } from '../jobs/options.js';

function needsOwnProtocol(options: TrainOptions): keyof TrainOptions | undefined {
  const inUse: Partial<Record<keyof TrainOptions, unknown>> = {
    align: options.align === 'psi',
    validFraction: options.validFraction,
    validColumn: options.validColumn,
    codec: options.codec && options.codec !== 'none',
    pipelineDepth: (options.pipelineDepth ?? 1) > 1,
    minOverlap: options.minOverlap,
    baseline: options.baseline,
    resetLimit: options.resetLimit,
    workers: mostWorkers(options) > 1,
  };
  return (Object.keys(inUse) as (keyof TrainOptions)[]).find((name) => inUse[name]);
}

export function checkFedlearnerOptions(options: TrainOptions): void {
  const unfit = needsOwnProtocol(options);
  if (unfit) {
    const flag = unfit === 'align' ? '--align psi' : flagOf(unfit);
    throw invalidArgument(`${flag} needs fedbridge's own protocol, and this link speaks Fedlearner's. Leave it out.`);
  }
  if (options.mode === 'eval' && options.fresh) {
    throw invalidArgument('--fresh would delete the checkpoint that --mode eval scores. Leave it out.');
  }
  const missing = [
    options.model === undefined && '--model',
    options.batchSize === undefined && '--batch-size',
    options.align !== 'ordered' && 'either --align ordered or --data-path',
  ].filter(Boolean);
  if (missing.length === 0) return;
  throw invalidArgument(
    `Fedlearner's protocol neither matches rows nor agrees on a schedule, so this party needs ${missing.join(', ')}. ` +
      "Its rows must already be joined with the peer's, and both must use the same batch size.",
  );
}

/** `--mode eval` exists only in Fedlearner's protocol, so it needs no discovery. */
export function speaksFedlearnerOnly({ protocol, mode }: TrainOptions): boolean {
  if (mode === 'eval' && protocol === 'fedbridge') {
    throw invalidArgument('--mode eval is for a Fedlearner peer. With --protocol fedbridge, use fedbridge predict.');
  }
  return protocol === 'fedlearner' || mode === 'eval';
}

export function withFedlearnerDefaults(options: TrainOptions): TrainOptions {
  return {
    ...options,
    epochs: options.epochs ?? 1,
    preprocess: options.preprocess ?? 'none',
    validFraction: 0,
    shuffle: false,
    exportPath: options.mode === 'eval' ? undefined : options.exportPath,
  };
}
