// Which worker this process is, and so which addresses are its own.
import { parseAddress } from '../../core/net/address.js';
import { deriveSeed } from '../../core/random.js';
import { invalidArgument } from '../../core/errors.js';
import { mostWorkers } from '../../options/workers.js';
import type { WorkerOptions } from '../../options/workers.js';

/** Each scheduler's variables for a process's rank and for their count, the innermost scheduler first. */
const SCHEDULERS = [
  { rank: 'OMPI_COMM_WORLD_RANK', count: 'OMPI_COMM_WORLD_SIZE' },
  // MPICH, and those built on it, such as Intel MPI.
  { rank: 'PMI_RANK', count: 'PMI_SIZE' },
  // Only srun sets the step's count. A batch script itself has a rank too, and is no worker.
  { rank: 'SLURM_PROCID', count: 'SLURM_STEP_NUM_TASKS' },
  { rank: 'JOB_COMPLETION_INDEX' },
];

const MASTER_PORTS = { first: 20_000, count: 10_000 };

export interface RankFlags extends WorkerOptions {
  role?: string;
  peer?: string;
  listen?: string | false;
  worker?: boolean;
}

/** A rank that a flag gives is taken with no count but the flags' own. */
export function withScheduledRank<Flags extends RankFlags>(flags: Flags, env: NodeJS.ProcessEnv): Flags {
  const scheduler = SCHEDULERS.find(({ rank, count = rank }) => env[rank] && env[count]);
  if (!scheduler || flags.workerRank !== undefined) return flags;
  const read = (name: string): number => {
    if (/^\d+$/.test(env[name] ?? '')) return Number(env[name]);
    throw invalidArgument(
      `The variable ${name} must be a whole number. Correct it, or give --worker-rank and --workers.`,
    );
  };
  return {
    ...flags,
    workerRank: read(scheduler.rank),
    workers: flags.workers ?? (scheduler.count ? read(scheduler.count) : undefined),
  };
}

/** From a list by rank, a pattern with `{rank}`, or a base address whose port counts up. */
function addressOf(text: string, flag: string, rank: number, count: number): string {
  const list = text.split(',').map((item) => item.trim());
  if (list.length > 1 && list.length < Math.max(count, rank + 1))
    throw invalidArgument(`${flag} lists ${list.length} addresses, too few for ${count} workers.`);
  if (list.length > 1) return list[rank];
  if (text.includes('{rank}')) return text.replaceAll('{rank}', String(rank));
  if (count === 1) return text;
  const { port } = parseAddress(text, flag, flag === '--listen' ? 'localhost' : undefined);
  return text.replace(/\d+$/, String(port + rank));
}

/** Such as `node07` from `node[07-09,12],spare`. */
function firstHost(nodeList: string): string {
  return nodeList.replace(/\[(\d+)[^\]]*\]/g, '$1').split(',')[0];
}

/** All workers of a party work out the same port, and other jobs most likely another. */
export function defaultMasterPort({ role, peer, listen }: RankFlags): number {
  return MASTER_PORTS.first + (deriveSeed(JSON.stringify([role, peer, listen])).readUInt32LE() % MASTER_PORTS.count);
}

function defaultMasterAddress(flags: RankFlags, env: NodeJS.ProcessEnv): string {
  const isSpread = Number(env.SLURM_STEP_NUM_NODES) > 1 && env.SLURM_STEP_NODELIST;
  return `${isSpread ? firstHost(env.SLURM_STEP_NODELIST ?? '') : '127.0.0.1'}:${defaultMasterPort(flags)}`;
}

export function withOwnAddresses<Flags extends RankFlags>(flags: Flags, env: NodeJS.ProcessEnv): Flags {
  const { peer, listen, workerRank = 0 } = flags;
  const maxWorkers = mostWorkers(flags);
  if (maxWorkers > 1 && listen === undefined)
    throw invalidArgument('With several workers, give --listen a port, or --no-listen. Rank R uses that port plus R.');
  // Fedlearner's launch script passes `--worker`, and gives each worker its own addresses.
  if (maxWorkers > 1 && (workerRank >= maxWorkers || flags.worker)) return flags;
  return {
    ...flags,
    peer: peer && addressOf(peer, '--peer', workerRank, maxWorkers),
    listen: listen && addressOf(listen, '--listen', workerRank, maxWorkers),
    masterAddr: flags.masterAddr ?? defaultMasterAddress(flags, env),
  };
}
