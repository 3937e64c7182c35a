// The flags that Fedlearner's launch scripts pass. The scripts pass an unset variable as an empty value, which counts as
// not given.
import * as z from 'zod';
import { invalidArgument } from '../core/errors.js';
import type { Logger } from '../core/logger.js';
import { flagOf, parseJson } from '../core/text.js';
import type { TrainingOptions } from '../methods/method.js';
import { IGNORED_FLAGS, REFUSED_FLAGS } from '../options/fedlearner.js';
import { mostWorkers } from '../options/workers.js';

const CLUSTER_SPEC = z.object({ clusterSpec: z.object({ Worker: z.array(z.string()).default([]) }) });
const OF_ITS_PROTOCOL = ['shuffleInDay', 'saveCheckpointSecs', 'sendAtEnd'] as const;

function given(flags: Record<string, string>, options: TrainingOptions): [flag: string, advice: string][] {
  return Object.entries(flags).flatMap(([name, advice]) =>
    options[name as keyof TrainingOptions] ? [[flagOf(name), advice] as [string, string]] : [],
  );
}

export function checkLaunchFlags(options: TrainingOptions): void {
  for (const [flag, advice] of given(REFUSED_FLAGS, options)) {
    throw invalidArgument(`${flag} has no counterpart in fedbridge. ${advice}`);
  }
  if (options.dataSource && !options.data) {
    throw invalidArgument(
      "fedbridge does not read Fedlearner's key-value store, so --data-source needs --data-path: the join's output folder, which holds data_block.",
    );
  }
  if (!options.clusterSpec) return;
  const count = CLUSTER_SPEC.safeParse(parseJson(options.clusterSpec)).data?.clusterSpec.Worker.length;
  if (count === undefined) {
    throw invalidArgument('--cluster-spec must be JSON with the key "clusterSpec". Correct it, or leave it out.');
  }
  if (count > 1 && mostWorkers(options) === 1) {
    throw invalidArgument(
      `--cluster-spec lists ${count} workers. Give each of them --workers ${count}, and an address of rank 0's as --master-addr.`,
    );
  }
}

export function warnOfLaunchFlags(options: TrainingOptions, logger: Logger): void {
  for (const [flag, reason] of given(IGNORED_FLAGS, options)) logger.warn(`${flag} has no effect here: ${reason}.`);
  if (options.workerRank && mostWorkers(options) === 1) {
    logger.warn(
      `--worker-rank ${options.workerRank} was given without --workers, so this process works alone: it trains a model ` +
        'of its own, and as the leader it offers every block. For one model, give --workers to every rank.',
    );
  }
}

/** For a run whose peer has turned out to speak our own protocol. */
export function warnOfUnusedFlags(options: TrainingOptions, logger: Logger): void {
  for (const name of OF_ITS_PROTOCOL.filter((name) => options[name])) {
    logger.warn(`${flagOf(name)} has an effect only in Fedlearner's protocol, and this link speaks fedbridge's.`);
  }
}
