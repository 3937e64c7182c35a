// The options of a party that has several workers. Only the command line runs those.
import { invalidArgument } from '../core/errors.js';
import { flagOf } from '../core/text.js';
import { group, option } from './option.js';
import type { Given } from './option.js';
import { path, text, whole } from './values.js';

export const MAX_WORKERS = 1024;

export const WORKER_OPTIONS = group(
  'Workers',
  {
    workers: option(whole('n'), 'in this party; default: 1, or as many as mpirun or srun started'),
    minWorkers: option(whole('n'), 'the fewest to go on with; default: --workers'),
    maxWorkers: option(whole('n'), 'the most that may join; default: --workers'),
    masterAddr: option(text('host:port'), 'where rank 0 listens for the others'),
    clusterTokenFile: option(path('file'), "a secret of this party's workers alone (env: FEDBRIDGE_CLUSTER_TOKEN)"),
  },
  { isRare: true, isFlagOnly: true },
);

export interface WorkerOptions extends Given<typeof WORKER_OPTIONS> {
  workerRank?: number;
  clusterToken?: string;
}

export function mostWorkers({ workers, minWorkers, maxWorkers }: WorkerOptions): number {
  return maxWorkers ?? workers ?? minWorkers ?? 1;
}

/** The three counts, with their defaults. */
export function workerCounts(options: WorkerOptions): Record<'workers' | 'minWorkers' | 'maxWorkers', number> {
  const maxWorkers = mostWorkers(options);
  const { workers = maxWorkers, minWorkers = workers } = options;
  if (minWorkers >= 1 && minWorkers <= workers && workers <= maxWorkers && maxWorkers <= MAX_WORKERS)
    return { workers, minWorkers, maxWorkers };
  throw invalidArgument(
    `The counts must rise from 1 through ${flagOf('minWorkers')}, ${flagOf('workers')} and ${flagOf('maxWorkers')} to at most ${MAX_WORKERS}.`,
  );
}

/** Whether this is one of several workers, and not the first. */
export function isLaterRank(options: WorkerOptions): boolean {
  return (options.workerRank ?? 0) > 0 && mostWorkers(options) > 1;
}
