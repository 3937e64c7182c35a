import { ping as measureLink } from '../link/transport/ping.js';
import type { Measurement } from '../link/transport/ping.js';
import { linkSettings } from '../link/transport/net/settings.js';
import { stoppingAtOnce } from './linked.js';
import type { JobOptions } from './options.js';

/** An operator who pings wants an answer, not a wait. */
const DEFAULT_START_TIMEOUT_MS = 10_000;

/** Undefined for a party that only listens, and has answered the other's ping. */
export function ping(options: JobOptions): Promise<Measurement | undefined> {
  const startTimeoutMs = options.startTimeoutMs ?? (options.peer === undefined ? undefined : DEFAULT_START_TIMEOUT_MS);
  return measureLink(linkSettings({ ...stoppingAtOnce(options), startTimeoutMs }));
}
