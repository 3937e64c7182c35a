// Decides which rank runs on which host. It is a pure function of the hosts and the ranks as they are now.
import type { Listing } from './discovery.js';

/** By default, sshd begins to drop connections once ten are logging in at the same time. */
const MAX_STARTING_ON_A_HOST = 8;

export interface RankState {
  /** A `held` rank has no worker, and may not have one yet. */
  phase: 'vacant' | 'held' | 'starting' | 'running' | 'stopping';
  /** Where it is, or where it last ran. */
  host?: string;
}

export interface Situation {
  /** One for each rank that the party may have. */
  ranks: RankState[];
  listed: Listing;
  /** The listed hosts that are not cooling down. */
  usable: Listing;
  minWorkers: number;
  /** Set if rank 0 can run only there. */
  masterHost?: string;
}

export interface Moves {
  stop: number[];
  start: { rank: number; host: string }[];
}

const isActive = ({ phase }: RankState): boolean => phase === 'starting' || phase === 'running';

export function plan(situation: Situation): Moves {
  const stop = beyondSlots(situation);
  if (stop.length > 0) return { stop, start: [] };
  const start = startable(situation);
  return { stop: start.length > 0 ? [] : toFillGap(situation), start };
}

/** A host that has lost slots keeps its lowest ranks. */
function beyondSlots({ ranks, listed }: Situation): number[] {
  const left = new Map(listed);
  return ranks.flatMap((state, rank) => {
    if (!isActive(state) || !state.host) return [];
    const slots = left.get(state.host) ?? 0;
    left.set(state.host, slots - 1);
    return slots > 0 ? [] : [rank];
  });
}

function startable({ ranks, usable, minWorkers, masterHost }: Situation): Moves['start'] {
  const free = new Map(usable);
  const starting = new Map<string, number>();
  const take = (host: string, isStarting: boolean): void => {
    free.set(host, (free.get(host) ?? 0) - 1);
    if (isStarting) starting.set(host, (starting.get(host) ?? 0) + 1);
  };
  for (const { phase, host } of ranks)
    if (host && phase !== 'vacant' && phase !== 'held') take(host, phase === 'starting');
  const hasRoom = (host?: string): boolean => host !== undefined && (free.get(host) ?? 0) > 0;
  // A rank returns to its host if it can, since the peer may dial it there.
  const hostFor = ({ host }: RankState): string | undefined => (hasRoom(host) ? host : [...free.keys()].find(hasRoom));

  const [master] = ranks;
  if (master.phase === 'vacant') {
    const capacity = [...free.values()].reduce((sum, slots) => sum + Math.max(0, slots), ranks.filter(isActive).length);
    const host = masterHost ?? hostFor(master);
    return host && hasRoom(host) && capacity >= minWorkers ? [{ rank: 0, host }] : [];
  }
  // The others are told rank 0's address, so they wait until it is known to be there.
  if (master.phase !== 'running') return [];
  const start: Moves['start'] = [];
  for (const [rank, state] of ranks.entries()) {
    if (state.phase !== 'vacant') continue;
    const host = hostFor(state);
    if (!host || (starting.get(host) ?? 0) >= MAX_STARTING_ON_A_HOST) break;
    take(host, true);
    start.push({ rank, host });
  }
  return start;
}

/**
 * Workers pair up with the peer's by rank, so ranks 0 and 2 here would make only one pair with ranks 0 and 1 there. When
 * no slot is free for a low rank, the highest rank gives up its own.
 */
function toFillGap({ ranks, usable, minWorkers, masterHost }: Situation): number[] {
  if (ranks.some(({ phase }) => phase === 'starting' || phase === 'stopping')) return [];
  const gap = ranks.findIndex(({ phase }) => phase !== 'running');
  if (ranks[gap]?.phase !== 'vacant' || ranks.filter(isActive).length < minWorkers) return [];
  const fits = (host = ''): boolean => usable.has(host) && (gap > 0 || (masterHost ?? host) === host);
  const highest = ranks.findLastIndex((state) => isActive(state) && fits(state.host));
  return highest > gap ? [highest] : [];
}
