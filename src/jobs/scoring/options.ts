import { READING_OPTIONS } from '../../options/data.js';
import { group, option } from '../../options/option.js';
import type { Given } from '../../options/option.js';
import { THREAD_OPTIONS } from '../../options/training.js';
import { onOff, path } from '../../options/values.js';
import type { JobOptions } from '../../run/context.js';

/** What `predict` and `serve` both take. */
export const SCORING_OPTIONS = {
  ...group('Data', {
    from: option(path('dir'), 'the run directory of a finished training run'),
    data: option(path('path'), 'the rows to score'),
  }),
  ...READING_OPTIONS,
  ...THREAD_OPTIONS,
  ...group('Explaining', {
    fallback: option(onOff, 'score the ids that the follower lacks with the --baseline model', { role: 'leader' }),
  }),
  ...group('Privacy', {
    shareNames: option(onOff, "let the leader's reasons name the columns; default: as in training", {
      role: 'follower',
    }),
  }),
};

export type ScoringOptions = JobOptions &
  Given<typeof SCORING_OPTIONS> & { from: string; data: string } & FigureOptions;

/** Only `predict` takes these, but they change how the rows are read. */
interface FigureOptions {
  metrics?: string;
  report?: string;
  weightColumn?: string;
}

export function wantsFigures({ metrics, report }: FigureOptions): boolean {
  return metrics !== undefined || report !== undefined;
}
