// What a job must know of Fedlearner before it connects. Without a handshake, flags alone set the schedule.
import { invalidArgument, publicError } from '../core/errors.js';
import { flagOf, quoted } from '../core/text.js';
import type { Party } from '../methods/method.js';
import type { NetworkOptions } from '../methods/network/options.js';
import { wireIdOf } from './blocks/catalog.js';

function needsOwnProtocol(options: NetworkOptions): keyof NetworkOptions | undefined {
  const inUse: Partial<Record<keyof NetworkOptions, unknown>> = {
    align: options.align === 'psi',
    validFraction: options.validFraction,
    validColumn: options.validColumn,
    testColumn: options.testColumn,
    initFrom: options.initFrom,
    weightColumn: options.weightColumn,
    codec: options.codec && options.codec !== 'none',
    pipelineDepth: (options.pipelineDepth ?? 1) > 1,
    minOverlap: options.minOverlap,
    baseline: options.baseline,
    resetLimit: options.resetLimit,
  };
  return (Object.keys(inUse) as (keyof NetworkOptions)[]).find((name) => inUse[name]);
}

export function checkFedlearnerOptions(options: NetworkOptions): void {
  if ((options.method ?? 'network') !== 'network') {
    const message = `--method ${options.method} needs fedbridge on both sides, and this link speaks Fedlearner's protocol.`;
    throw publicError('INVALID_ARGUMENT', message);
  }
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
export function speaksFedlearnerOnly({ protocol, mode }: NetworkOptions): boolean {
  if (mode === 'eval' && protocol === 'fedbridge') {
    throw invalidArgument('--mode eval is for a Fedlearner peer. With --protocol fedbridge, use fedbridge predict.');
  }
  return protocol === 'fedlearner' || mode === 'eval';
}

export function withFedlearnerDefaults(options: NetworkOptions): NetworkOptions {
  return {
    ...options,
    epochs: options.epochs ?? 1,
    preprocess: options.preprocess ?? 'none',
    validFraction: 0,
    shuffle: options.shuffle ?? false,
    exportPath: (options.exportModel ?? options.mode !== 'eval') ? options.exportPath : undefined,
  };
}

/** Whether this party has a block that a Fedlearner leader offers. */
export function blockAcceptor({ options, source, logger }: Party): (id: string) => boolean {
  const own = new Set(options.role === 'follower' ? source.blockIds.map((id) => wireIdOf(id, options)) : []);
  return (id) => {
    if (own.has(id)) return true;
    const flags = id.includes('.partition_') ? '--data-source' : '--data-path-wildcard';
    const why =
      options.role === 'leader'
        ? 'this party is the leader. Check --role'
        : `it is not among the blocks of ${source.path}. Check --data-path, ${flags} and the dates`;
    logger.warn(`Refused the block ${quoted(id)}, since ${why}.`);
    return false;
  };
}
