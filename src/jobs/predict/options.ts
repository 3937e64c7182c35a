import type { Writable } from 'node:stream';
import * as z from 'zod';
import { MATCHING_OPTIONS } from '../../options/data.js';
import { group, option } from '../../options/option.js';
import type { Given } from '../../options/option.js';
import { path } from '../../options/values.js';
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
  ...MATCHING_OPTIONS,
};

export const PREDICT_OPTIONS = { ...PUBLIC_PREDICT_OPTIONS, ...WORKER_OPTIONS };

export type PredictConfig = ScoringOptions & Given<typeof PREDICT_OPTIONS>;

/** Where a prediction over blocks answers `status` and `abort`. */
export function predictionJobDirectory(out: string): string {
  return `${out}.job`;
}
