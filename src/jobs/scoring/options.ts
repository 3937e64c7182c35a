import { READING_OPTIONS } from '../../options/data.js';
import { group, option } from '../../options/option.js';
import type { Given } from '../../options/option.js';
import { THREAD_OPTIONS } from '../../options/training.js';
import { path } from '../../options/values.js';
import type { JobOptions } from '../../run/context.js';

/** What `predict` and `serve` both take. */
export const SCORING_OPTIONS = {
  ...group('Data', {
    from: option(path('dir'), 'the run directory of a finished training run'),
    data: option(path('path'), 'the rows to score'),
  }),
  ...READING_OPTIONS,
  ...THREAD_OPTIONS,
};

export type ScoringOptions = JobOptions & Given<typeof SCORING_OPTIONS> & { from: string; data: string };
