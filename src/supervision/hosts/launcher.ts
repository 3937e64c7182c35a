// Runs one party's workers on the hosts that a discovery script lists, and follows the hosts as they come and go.
// `discovery.ts` runs the script, `host-pool.ts` remembers failures, and `placement.ts` decides which rank goes where.
// Each worker is started through `remote-worker.ts`, which talks to an `agent.ts` on the host.
import { hostname } from 'node:os';
import { pause } from '../../core/clock.js';
import { FedbridgeError, messageOf } from '../../core/errors.js';
import { EXIT_BAD_INPUT, EXIT_FAILED, exitCodeAfter } from '../../core/exit-codes.js';
import type { Logger } from '../../core/logger.js';
import { formatAddress, isLoopback } from '../../core/net/address.js';
import { flagOf, formatDuration } from '../../core/text.js';
import { ORPHAN_GRACE_MS } from '../supervised-child.js';
import { FAILURE_GRACE_MS, FINAL_CODES, SIGNAL_GRACE_MS, backoffMsBefore, onStopSignals } from '../supervisor.js';
import type { WorkerOrder } from './agent-messages.js';
import { discoverHosts } from './discovery.js';
import type { DiscoveryScript, Listing } from './discovery.js';
import { HostPool } from './host-pool.js';
import { plan } from './placement.js';
import type { RankState } from './placement.js';
import { RemoteWorker, isThisMachine } from './remote-worker.js';
import type { RemoteExit } from './remote-worker.js';

const DISCOVER_EVERY_MS = 1000;
const LOOK_EVERY_MS = 100;
/** How long workers must be missing before the log says so. */
const REMINDER_MS = 5000;

export interface HostSettings {
  script: DiscoveryScript;
  remoteShell?: string;
  cooldownMs: number;
  workers: number;
  minWorkers: number;
  maxWorkers: number;
  /** For each rank. */
  maxRestarts: number;
  /** The longest time with fewer than `minWorkers`. */
  startTimeoutMs: number;
  /** Without a host, the address follows rank 0. */
  master: { host?: string; port: number };
  /** What every worker is told. Its rank and rank 0's address are added to the arguments. */
  order: Omit<WorkerOrder, 'ageMs'>;
  /** Whether this machine sees the files of the run. */
  seesRun(): boolean;
  logger: Logger;
}

interface Rank {
  worker?: RemoteWorker;
  /** Rank 0's address, as this worker was told it. */
  masterAddress?: string;
  /** Set once the worker has been asked to stop. */
  killAtMs?: number;
  lastHost?: string;
  heldUntilMs: number;
  /** Its worker has heard that the job is over. */
  isDone?: boolean;
  restarts: number;
}

/** Resolves to the exit code for the whole. `listing` is what the script printed when it was first run. */
export function launchOnHosts(settings: HostSettings, listing: Listing): Promise<number> {
  return new Launcher(settings, listing).run();
}

class Launcher {
  private readonly pool: HostPool;
  private readonly ranks: Rank[];
  private readonly beganAtMs = performance.now();
  /** Aborted once the outcome is known. Nothing starts afterwards. */
  private readonly ending = new AbortController();
  private endedAtMs = Infinity;
  private exitCode = 0;
  private firstSignal?: NodeJS.Signals;
  private error?: FedbridgeError;
  private scriptFault?: string;
  /** When the party last had its minimum, and all that it wants. */
  private readonly lastHadAtMs = { minimum: this.beganAtMs, all: this.beganAtMs };
  private lastReminder?: string;

  constructor(
    private readonly settings: HostSettings,
    listing: Listing,
  ) {
    this.pool = new HostPool(settings.cooldownMs);
    this.pool.update(listing);
    this.ranks = Array.from({ length: settings.maxWorkers }, () => ({ heldUntilMs: 0, restarts: 0 }));
  }

  async run(): Promise<number> {
    const stopListening = onStopSignals((signal) => this.handleSignal(signal));
    const discovering = this.keepDiscovering();
    for (; !this.ending.signal.aborted || this.ranks.some(({ worker }) => worker); await pause(LOOK_EVERY_MS)) {
      const nowMs = performance.now();
      if (!this.ending.signal.aborted) this.checkCount(nowMs);
      if (!this.ending.signal.aborted) this.place(nowMs);
      for (const rank of this.ranks) {
        if (nowMs >= this.endedAtMs + FAILURE_GRACE_MS) this.stop(rank, FAILURE_GRACE_MS);
        if (nowMs >= (rank.killAtMs ?? Infinity)) rank.worker?.hangUp();
      }
    }
    await discovering;
    stopListening();
    if (this.error) throw this.error;
    return this.exitCode;
  }

  private async keepDiscovering(): Promise<void> {
    const { script, logger } = this.settings;
    const { signal } = this.ending;
    for (await pause(DISCOVER_EVERY_MS, signal); !signal.aborted; await pause(DISCOVER_EVERY_MS, signal)) {
      try {
        this.pool.update(await discoverHosts(script, signal));
        this.scriptFault = undefined;
      } catch (caught) {
        if (!this.scriptFault && !signal.aborted) logger.warn(`${messageOf(caught)} Its last list of hosts stands.`);
        this.scriptFault = messageOf(caught);
      }
    }
  }

  private checkCount(nowMs: number): void {
    const { workers, minWorkers, startTimeoutMs, logger } = this.settings;
    const present = this.ranks.flatMap(({ worker }) => worker ?? []);
    const isThere = ({ worker, isDone }: Rank): boolean => Boolean(worker?.hasStarted || isDone);
    const count = isThere(this.ranks[0]) ? this.ranks.filter(isThere).length : 0;
    if (count >= minWorkers) this.lastHadAtMs.minimum = nowMs;
    if (count >= workers) this.lastHadAtMs.all = nowMs;
    const isOverdue = nowMs - this.lastHadAtMs.minimum >= startTimeoutMs;
    if (!isOverdue && nowMs - this.lastHadAtMs.all < REMINDER_MS) return;

    const hosts = this.pool.describe(present.flatMap(({ host, hasStarted }) => (hasStarted ? [] : [host])));
    const wanted = `hosts for ${minWorkers} worker${minWorkers > 1 ? 's' : ''}`;
    const pinned = !this.ranks[0].worker && this.masterHost();
    const details = [hosts, pinned && `Rank 0 can run only on ${pinned}.`, this.scriptFault].filter(Boolean).join(' ');
    if (isOverdue) {
      const advice = `Bring the hosts up, lower ${flagOf('minWorkers')}, or raise ${flagOf('startTimeoutMs')}.`;
      const message = `Waited ${formatDuration(startTimeoutMs)} for ${wanted}. ${details} ${advice}`;
      this.error = new FedbridgeError('START_TIMEOUT', message);
      this.end(EXIT_FAILED);
      return this.ranks.forEach((rank) => this.stop(rank, FAILURE_GRACE_MS));
    }
    const reminder = `${count < minWorkers ? `Waiting for ${wanted}` : `Running ${count} of ${workers} workers`}. ${details}`;
    if (reminder !== this.lastReminder) logger.warn(reminder);
    this.lastReminder = reminder;
  }

  private place(nowMs: number): void {
    const { minWorkers, logger } = this.settings;
    const { stop, start } = plan({
      ranks: this.ranks.map((rank) => stateOf(rank, nowMs)),
      listed: this.pool.listing,
      usable: this.pool.usable(nowMs),
      minWorkers,
      masterHost: this.masterHost(),
    });
    for (const at of stop) {
      logger.info(`Stopping rank ${at} on ${this.ranks[at].worker?.host}, since the hosts have changed.`);
      this.stop(this.ranks[at], SIGNAL_GRACE_MS);
    }
    for (const { rank, host } of start) this.start(rank, host);

    const master = this.ranks[0].worker;
    if (!master?.hasStarted) return;
    const address = this.masterAddressOn(master.host);
    for (const rank of this.ranks) if (rank.masterAddress !== address) this.stop(rank, SIGNAL_GRACE_MS);
  }

  /**
   * Rank 0 has the run directory, so it stays with its host for as long as that is listed. If the files that it wrote on
   * another machine can be seen from this one, they are on a shared disk, and it is free to move.
   */
  private masterHost(): string | undefined {
    const isListed = (host?: string): host is string => Boolean(host && this.pool.listing.get(host));
    const [{ lastHost }] = this.ranks;
    const named = this.settings.master.host;
    if (isListed(named)) return named;
    if (!isListed(lastHost) || this.ranks[0].worker) return undefined;
    return isThisMachine(lastHost) || !this.settings.seesRun() ? lastHost : undefined;
  }

  private masterAddressOn(host: string): string {
    const { master } = this.settings;
    // To another machine, `localhost` would mean itself.
    const needsName = isLoopback(host) && ![...this.pool.listing.keys()].every(isLoopback);
    return formatAddress({ host: master.host ?? (needsName ? hostname() : host), port: master.port });
  }

  private start(at: number, host: string): void {
    const { order, remoteShell, logger } = this.settings;
    const rank = this.ranks[at];
    rank.masterAddress = this.masterAddressOn(this.ranks[0].worker?.host ?? host);
    const args = [...order.args, '--worker-rank', `${at}`, '--master-addr', rank.masterAddress];
    const ageMs = performance.now() - this.beganAtMs;
    rank.worker = new RemoteWorker(host, { ...order, args, ageMs }, remoteShell, () => {
      rank.lastHost = host;
      this.pool.handleStart(host);
      logger.info(`Rank ${at} started on ${host}.`);
    });
    void rank.worker.exited.then((exit) => this.handleExit(at, exit));
  }

  private stop(rank: Rank, graceMs: number, signal: NodeJS.Signals = 'SIGTERM'): void {
    if (!rank.worker) return;
    // A second signal would make the worker leave without its checkpoint.
    if (rank.killAtMs === undefined) rank.worker.signal(signal);
    rank.killAtMs = Math.min(rank.killAtMs ?? Infinity, performance.now() + (rank.worker.hasStarted ? graceMs : 0));
  }

  private handleExit(at: number, { code, description, isHostFault, mayBeAlive }: RemoteExit): void {
    const { maxRestarts, order, logger } = this.settings;
    const rank = this.ranks[at];
    const { host = '', hasStarted } = rank.worker ?? {};
    const wasStopped = rank.killAtMs !== undefined;
    const nowMs = performance.now();
    rank.worker = rank.killAtMs = undefined;
    // Two workers of one rank must never run at once, least of all two that write the run directory.
    rank.heldUntilMs = mayBeAlive ? nowMs + order.timeoutMs + ORPHAN_GRACE_MS : 0;
    rank.isDone = code === 0;

    if (this.firstSignal && code !== 0) this.exitCode ||= exitCodeAfter(this.firstSignal);
    // One worker's wrong input is the cause of another's failure, whichever of them exits first.
    if (this.exitCode === EXIT_FAILED && code === EXIT_BAD_INPUT) this.exitCode = code;
    if (code === 0 && at === 0) return this.end(0);
    if (code === 0 || this.ending.signal.aborted) return;
    if (code === EXIT_FAILED || code === EXIT_BAD_INPUT) return this.end(code);
    if (wasStopped) return;
    if (at === 0 && FINAL_CODES.includes(code)) return this.end(code);

    const what = `Rank ${at} on ${host} ${description}.`;
    // A host that cannot be reached costs no restart. The start timeout limits the wait for it.
    if (hasStarted && rank.restarts++ >= maxRestarts) {
      logger.error(`${what} Giving up after ${maxRestarts} restart(s); ${flagOf('maxRestarts')} allows more.`);
      return this.end(code);
    }
    if (isHostFault) {
      const cooldownMs = this.pool.handleFailure(host, `a worker ${description}`, nowMs);
      return logger.warn(`${what} The host cools down for ${formatDuration(cooldownMs)}.`);
    }
    const backoffMs = backoffMsBefore(rank.restarts);
    rank.heldUntilMs = nowMs + backoffMs;
    logger.warn(`${what} Restart ${rank.restarts} of ${maxRestarts} in ${formatDuration(backoffMs)}.`);
  }

  private handleSignal(signal: NodeJS.Signals): void {
    for (const rank of this.ranks) {
      if (this.firstSignal) rank.worker?.signal(signal);
      this.stop(rank, this.firstSignal ? FAILURE_GRACE_MS : SIGNAL_GRACE_MS, signal);
    }
    if (this.ending.signal.aborted) return;
    this.firstSignal = signal;
    if (!this.ranks[0].worker) this.exitCode = exitCodeAfter(signal);
    this.ending.abort();
  }

  /** The other workers get a moment to hear of the end from rank 0, and are then stopped. */
  private end(code: number): void {
    if (this.ending.signal.aborted) return;
    this.exitCode = code;
    this.endedAtMs = performance.now();
    this.ending.abort();
  }
}

function stateOf({ worker, killAtMs, lastHost, heldUntilMs, isDone }: Rank, nowMs: number): RankState {
  if (!worker) return { phase: isDone || nowMs < heldUntilMs ? 'held' : 'vacant', host: lastHost };
  if (killAtMs !== undefined) return { phase: 'stopping', host: worker.host };
  return { phase: worker.hasStarted ? 'running' : 'starting', host: worker.host };
}
