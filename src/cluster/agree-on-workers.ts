import { randomBytes } from 'node:crypto';
import type { Exchange } from '../link/bridge/exchange.js';
import type { WorkerRegistry } from './worker-registry.js';
import { pause } from '../core/clock.js';
import { FedbridgeError } from '../core/errors.js';
import { otherRole } from '../core/role.js';
import type { Role } from '../core/role.js';
import { flagOf, formatDuration } from '../core/text.js';
import { WORKERS, swap } from '../protocol/messages.js';

const LOOK_EVERY_MS = 50;
/** With enough workers to go on, how long to wait for the rest: at first, and after one is lost. */
const PATIENCE_MS = { first: 10_000, later: 1500 };
const REMINDER_MS = 5000;

export interface Grouping {
  /** The ranks that both parties have, from 0. */
  ranks: number[];
  key: string;
}

/** The two masters tell each other which ranks are present, until both are content with those that they share. */
export async function agreeOnWorkers(
  exchange: Exchange,
  registry: WorkerRegistry,
  role: Role,
  when: keyof typeof PATIENCE_MS,
): Promise<Grouping> {
  const { workers, minWorkers, startTimeoutMs, logger } = registry.settings;
  const sinceMs = performance.now();
  const key = randomBytes(8).toString('hex');
  let isReminded = false;
  registry.dismissAll();
  for (; ; await pause(LOOK_EVERY_MS)) {
    if (registry.failure) throw registry.failure;
    const waitedMs = performance.now() - sinceMs;
    const own = {
      ranks: [0, ...registry.waiting],
      needs: waitedMs < Math.min(PATIENCE_MS[when], startTimeoutMs / 2) ? workers : minWorkers,
      givesUp: waitedMs >= startTimeoutMs,
    };
    const peer = await swap(exchange, WORKERS, { ...own, key });
    const ranks = own.ranks.filter((rank) => peer.ranks.includes(rank));
    if (ranks.length >= Math.max(own.needs, peer.needs, 1)) return { ranks, key: role === 'leader' ? key : peer.key };

    const missing = [absent(role, own.ranks, workers), absent(otherRole(role), peer.ranks, workers)]
      .filter(Boolean)
      .join(', and ');
    if (own.givesUp || peer.givesUp) {
      const message = `Waited ${formatDuration(waitedMs)} for workers: ${missing}. Start them (fedbridge launch does, on one machine), lower ${flagOf('minWorkers')}, or raise ${flagOf('startTimeoutMs')}.`;
      throw new FedbridgeError('START_TIMEOUT', message, { publicReason: message });
    }
    if (waitedMs > REMINDER_MS && !isReminded) logger.info(`Waiting for workers: ${missing}.`);
    isReminded = waitedMs > REMINDER_MS;
  }
}

function absent(role: Role, present: number[], workers: number): string | undefined {
  const ranks = Array.from({ length: workers }, (_, rank) => rank).filter((rank) => !present.includes(rank));
  return ranks.length > 0 ? `the ${role} lacks rank${ranks.length > 1 ? 's' : ''} ${ranks.join(', ')}` : undefined;
}
