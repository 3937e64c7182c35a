import { MAX_VALUE_BINS } from '../../data/features/binning/bins.js';
import { type Completed, type Given, group, option } from '../../options/option.js';
import { notNegative, onOff, whole } from '../../options/values.js';
import type { Schedule } from '../../run/training/schedule.js';
import type { TrainingOptions } from '../method.js';

/** A row's leaf then fits in a byte. */
const MAX_DEPTH = 8;
const OF_LEADER = { setBy: 'leader' } as const;
const OF_FOLLOWER = { role: 'follower', resume: 'fixed', isReported: true } as const;

export const SCORECARD_OPTIONS = group('Trees', {
  trees: option(whole('n', 1, 100_000), 'boosting rounds; default: until validation stops improving', {
    ...OF_LEADER,
    resume: 'grows',
  }),
  bins: option(whole('n', 2, MAX_VALUE_BINS), 'for each column, at most', { ...OF_LEADER, default: 64, isRare: true }),
  maxCuts: option(whole('n'), 'cuts disclosed for each column; 0 for no limit', { ...OF_FOLLOWER, default: 15 }),
  histogramNoise: option(notNegative('s'), 'on each sum, in units of the largest gradient', {
    ...OF_FOLLOWER,
    default: 0.25,
  }),
  maxQueries: option(whole('n'), 'queries answered in a run; 0 for no limit', { ...OF_FOLLOWER, default: 0 }),
  shareNames: option(onOff, "tell the leader the columns' names, and a scorecard's bins", OF_FOLLOWER),
});

export const TREE_OPTIONS = {
  ...SCORECARD_OPTIONS,
  ...group('Trees', { depth: option(whole('levels', 1, MAX_DEPTH), 'of each tree', { ...OF_LEADER, default: 5 }) }),
};

export type TreeOptions = TrainingOptions & Given<typeof TREE_OPTIONS>;
export type TreeSchedule = Schedule & Pick<Completed<typeof TREE_OPTIONS>, 'bins' | 'depth'> & { lr: number };
