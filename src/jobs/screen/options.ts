import { MAX_VALUE_BINS } from '../../data/features/binning/bins.js';
import { TREE_OPTIONS } from '../../methods/trees/options.js';
import { COLUMN_OPTIONS, CORE_OPTIONS, MATCHING_OPTIONS, READING_OPTIONS } from '../../options/data.js';
import { type Given, group, option } from '../../options/option.js';
import { TRAINING_OPTIONS } from '../../options/training.js';
import { path, whole } from '../../options/values.js';
import type { JobOptions } from '../../run/context.js';

const { align, loss, positiveLabel, weightColumn } = TRAINING_OPTIONS;
const { histogramNoise, shareNames } = TREE_OPTIONS;

export const SCREEN_OPTIONS = {
  ...group('Data', { data: option(path('path'), "this party's table, or a directory of blocks") }),
  ...READING_OPTIONS,
  ...COLUMN_OPTIONS,
  ...group('Data', {
    weightColumn,
    align,
    positiveLabel,
    loss: { ...loss, role: 'leader' as const, group: 'Data' },
    bins: option(whole('n', 2, MAX_VALUE_BINS), 'for a column of numbers, at most', { role: 'leader', default: 10 }),
    out: option(path('file'), "a CSV of the columns' worth; on the follower, of its aliases and bins"),
    report: option(path('file'), "an HTML page of each column's weight of evidence", { role: 'leader' }),
  }),
  ...group('Privacy', {
    shareNames: { ...shareNames, help: "tell the leader the columns' names and bins", group: 'Privacy' },
    histogramNoise: { ...histogramNoise, help: 'on each sum, in rows; 0 for none', group: 'Privacy' },
    minBinRows: option(whole('rows', 1), 'a smaller bin is merged with another', { role: 'follower', default: 50 }),
  }),
  ...MATCHING_OPTIONS,
  ...CORE_OPTIONS,
};

export type ScreenConfig = JobOptions & Given<typeof SCREEN_OPTIONS> & { data: string };
