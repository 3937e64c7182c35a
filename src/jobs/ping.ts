import { linkSettings } from '../link/transport/net/settings.js';
import { ping } from '../link/transport/ping.js';
import type { Measurement } from '../link/transport/ping.js';
import type { JobOptions } from '../run/context.js';
import type { Job } from './common/run-job.js';

/** An operator who pings wants an answer, not a wait. */
const DEFAULT_START_TIMEOUT_MS = 10_000;

/** Its result is undefined for a party that only listens, and has answered the other's ping. */
export const pingJob: Job<JobOptions, Measurement | undefined> = {
  options: {},
  check: () => undefined,
  run(options) {
    const startTimeoutMs =
      options.startTimeoutMs ?? (options.peer === undefined ? undefined : DEFAULT_START_TIMEOUT_MS);
    return ping(linkSettings({ ...options, startTimeoutMs }));
  },
};
