import type { Writable } from 'node:stream';
import * as z from 'zod';
import { MATCHING_OPTIONS } from '../../options/data.js';
import { group, option } from '../../options/option.js';
import type { Given } from '../../options/option.js';
import { list, onOff, path, text, whole } from '../../options/values.js';
import type { ValueType } from '../../options/values.js';
import { WORKER_OPTIONS } from '../../options/workers.js';
import { SCORING_OPTIONS } from '../scoring/options.js';
import type { ScoringOptions } from '../scoring/options.js';

const fileOrStream: ValueType<string | Writable> = {
  ...path('file'),
  schema: z.union([z.string(), z.custom<Writable>((value) => typeof (value as Writable).write === 'function')]),
  needs: 'a path or a writable stream',
};

/** Those that the library's types show. */
export const PUBLIC_PREDICT_OPTIONS = {
  ...SCORING_OPTIONS,
  ...group('Data', { out: option(fileOrStream, "the leader's CSV of predictions; default: standard output") }),
  ...group(
    'Explaining',
    {
      keep: option(list('names'), 'columns of the data to copy into the scores'),
      reasons: option(whole('k', 1, 100), 'add the k columns that raised each score most'),
      contributions: option(onOff, 'add how much each column moved each score', { isRare: true }),
      metrics: option(path('file'), 'JSON with the AUC, KS, stability and the like'),
      weightColumn: option(text('name'), 'how much each row counts in the figures; default: as in training', {
        isRare: true,
      }),
    },
    { role: 'leader' },
  ),
  ...group('Explaining', {
    report: option(path('file'), "the figures as HTML; on the follower, its columns' stability"),
  }),
  ...MATCHING_OPTIONS,
};

export const PREDICT_OPTIONS = { ...PUBLIC_PREDICT_OPTIONS, ...WORKER_OPTIONS };

export type PredictConfig = ScoringOptions & Given<typeof PREDICT_OPTIONS>;

/** Where a prediction over blocks answers `status` and `abort`. */
export function predictionJobDirectory(out: string): string {
  return `${out}.job`;
}
