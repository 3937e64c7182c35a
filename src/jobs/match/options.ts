import { CORE_OPTIONS, MATCHING_OPTIONS, READING_OPTIONS } from '../../options/data.js';
import { group, option } from '../../options/option.js';
import type { Given } from '../../options/option.js';
import { onOff, path } from '../../options/values.js';
import type { JobOptions } from '../../run/context.js';

// eslint-disable-next-line @typescript-eslint/no-unused-vars -- Only the id columns are read.
const { labelColumn, dateFormat, ...ID_READING_OPTIONS } = READING_OPTIONS;

export const MATCH_OPTIONS = {
  ...group('Data', { data: option(path('path'), "this party's table") }),
  ...ID_READING_OPTIONS,
  ...group('Data', { out: option(path('file'), 'a CSV of the shared ids') }),
  ...group('Privacy', {
    countOnly: option(onOff, 'neither party learns which ids are shared; both must give it', { setBy: 'both' }),
    exact: option(onOff, 'with --count-only, count long lists in full rather than from a sample', { role: 'leader' }),
  }),
  ...MATCHING_OPTIONS,
  ...CORE_OPTIONS,
};

export type MatchConfig = JobOptions & Given<typeof MATCH_OPTIONS> & { data: string };
