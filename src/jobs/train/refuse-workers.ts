// Some methods have one worker a party. A party that asks for more is refused, and so is its peer, by the same words.
import { pause } from '../../core/clock.js';
import { publicError } from '../../core/errors.js';
import { otherRole } from '../../core/role.js';
import { formatDuration } from '../../core/text.js';
import type { TrainingOptions } from '../../methods/method.js';
import { isLaterRank, mostWorkers } from '../../options/workers.js';
import type { JobContext } from '../../run/context.js';
import { methodOf } from './options.js';

/** Enough for a peer that is waiting already, or was started at the same time. */
const TELL_PEER_MS = 10_000;

export function hasTooManyWorkers(options: TrainingOptions): boolean {
  return !methodOf(options).supportsWorkers && mostWorkers(options) > 1;
}

export async function refuseWorkers(options: TrainingOptions, context: JobContext): Promise<never> {
  const { logger, stop } = context;
  const refusal = publicError(
    'INVALID_ARGUMENT',
    `--method ${methodOf(options).name} has one worker a party, which uses every core. Leave out --workers.`,
  );
  const waitMs = Math.min(TELL_PEER_MS, options.startTimeoutMs ?? Infinity);
  if (isLaterRank(options)) {
    // Whoever started the workers would end rank 0 as soon as this one failed.
    await pause(waitMs, stop.signal);
    throw refusal;
  }
  logger.warn(`${refusal.message} Waiting up to ${formatDuration(waitMs)} to tell the ${otherRole(options.role)}.`);
  const link = (): Promise<{ startTimeoutMs: number }> => Promise.resolve({ startTimeoutMs: waitMs });
  await context.withPeer(() => Promise.reject(refusal), { link }).catch(() => {});
  throw refusal;
}
