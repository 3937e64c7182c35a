import { group, option } from '../../options/option.js';
import type { Given } from '../../options/option.js';
import { path, seconds, text, whole } from '../../options/values.js';
import type { JobOptions } from '../../run/context.js';
import { SCORING_OPTIONS } from '../scoring/options.js';

const LEADER = { role: 'leader' } as const;
const FOLLOWER = { role: 'follower' } as const;

export const SERVE_OPTIONS = {
  ...SCORING_OPTIONS,
  ...group('Serving', {
    http: option(text('[host:]port'), 'where the leader answers; default: 127.0.0.1:8080', LEADER),
    httpTokenFile: option(path('file'), 'a bearer token, needed beyond loopback (env: FEDBRIDGE_HTTP_TOKEN)', {
      isFlagOnly: true,
    }),
    httpCert: option(path('file'), 'a certificate, with which the leader answers over HTTPS', LEADER),
    httpKey: option(path('file'), "that certificate's key", LEADER),
    lookupUrl: option(text('url'), "the follower's service that gives its rows by id, in place of --data", FOLLOWER),
    lookupTokenFile: option(path('file'), 'a bearer token for that service', FOLLOWER),
    lookupTimeoutMs: option(seconds, 'the longest that a lookup may take (default: 2)', { ...FOLLOWER, isRare: true }),
    maxIdsPerMinute: option(whole('n'), 'the most that the follower answers', FOLLOWER),
    auditLog: option(path('file'), 'where the follower records each id asked for', FOLLOWER),
  }),
};

export type ServeConfig = JobOptions & Given<typeof SERVE_OPTIONS> & { from: string; httpToken?: string };
