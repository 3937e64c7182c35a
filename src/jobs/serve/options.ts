import { group, option } from '../../options/option.js';
import type { Given } from '../../options/option.js';
import { path, text, whole } from '../../options/values.js';
import { SCORING_OPTIONS } from '../scoring/options.js';
import type { ScoringOptions } from '../scoring/options.js';

export const SERVE_OPTIONS = {
  ...SCORING_OPTIONS,
  ...group('Serving', {
    http: option(text('[host:]port'), 'where the leader answers; default: 127.0.0.1:8080', { role: 'leader' }),
    httpTokenFile: option(path('file'), 'a bearer token, needed beyond loopback (env: FEDBRIDGE_HTTP_TOKEN)'),
    maxIdsPerMinute: option(whole('n'), 'the most that the follower answers', { role: 'follower' }),
    auditLog: option(path('file'), 'where the follower records each id asked for', { role: 'follower' }),
  }),
};

export type ServeOptions = ScoringOptions & Given<typeof SERVE_OPTIONS> & { httpToken?: string };
