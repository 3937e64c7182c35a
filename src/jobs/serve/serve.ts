// The `serve` job: scores over HTTP, for as long as it runs.
//
// The leader takes requests (http/), gathers those that arrive together into a round (requests/), and asks the follower
// for its half of the round in one round trip (rounds/). Each party holds the run that serves and, after SIGHUP, the
// one that is to follow it (runs/). A run gets its rows from a file, a lookup service or the request itself (rows/).
import { invalidArgument } from '../../core/errors.js';
import type { Job } from '../common/run-job.js';
import { checkScoringOptions } from '../scoring/inputs.js';
import { follow } from './follower.js';
import { httpAddress } from './http/server.js';
import { lead } from './leader.js';
import { SERVE_OPTIONS } from './options.js';
import type { ServeConfig } from './options.js';
import { lookupUrlOf } from './rows/lookup.js';
import { HeldRuns } from './runs/held-runs.js';
import { loadRun } from './runs/loaded-run.js';

/** It ends only when it is stopped, or the peer stays away for the start timeout. */
export const serveJob: Job<ServeConfig, never> = {
  options: SERVE_OPTIONS,

  check(options) {
    const { role, data, lookupUrl } = options;
    checkScoringOptions('serve', options);
    if (role === 'leader') httpAddress(options);
    else if ((data === undefined) === (lookupUrl === undefined))
      throw invalidArgument("serve needs the follower's rows from one place: give either --data or --lookup-url.");
    if (lookupUrl !== undefined) lookupUrlOf(lookupUrl);
    else if ((options.lookupTokenFile ?? options.lookupTimeoutMs) !== undefined)
      throw invalidArgument('--lookup-token-file and --lookup-timeout need --lookup-url.');
    return { reads: options.from };
  },

  async run(options, context) {
    context.observe({ kind: 'phase', phase: 'reading' });
    const runs = await HeldRuns.open((isReload) => loadRun(options, context.logger, isReload), context, options.stats);
    try {
      return await (options.role === 'leader' ? lead : follow)(runs, options, context);
    } finally {
      await runs.close();
    }
  },
};
