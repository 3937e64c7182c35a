// The hosts that the discovery script lists, and which of them are cooling down. It reads no clock.
import type { Listing } from './discovery.js';

/** A cool-down doubles with each failure in a row, up to this many times the first. */
const MAX_COOLDOWN_FACTOR = 32;
const MAX_HOSTS_NAMED = 20;
/** On a cloud, a host that has left never returns under its name, so only the latest are remembered. */
const MAX_DEPARTED = 1024;

interface Failure {
  cause: string;
  /** Failures in a row. */
  count: number;
  untilMs: number;
  /** Whether a worker has started there since. */
  isMended: boolean;
}

export class HostPool {
  listing: Listing = new Map();
  private readonly failures = new Map<string, Failure>();
  private readonly departed = new Set<string>();

  constructor(private readonly firstCooldownMs: number) {}

  update(listing: Listing): void {
    for (const host of this.listing.keys()) if (!listing.has(host)) this.departed.add(host);
    for (const host of listing.keys()) this.departed.delete(host);
    for (const host of [...this.departed].slice(0, -MAX_DEPARTED)) {
      this.departed.delete(host);
      this.failures.delete(host);
    }
    this.listing = listing;
  }

  /** The listed hosts that may be given a new worker. */
  usable(nowMs: number): Listing {
    return new Map([...this.listing].filter(([host]) => nowMs >= (this.failures.get(host)?.untilMs ?? 0)));
  }

  /** Gives the time that the host has to cool down. Several workers that fail together count once. */
  handleFailure(host: string, cause: string, nowMs: number): number {
    const last = this.failures.get(host);
    if (last && nowMs < last.untilMs) return last.untilMs - nowMs;
    const isForgiven = !last || (last.isMended && nowMs - last.untilMs > MAX_COOLDOWN_FACTOR * this.firstCooldownMs);
    const count = isForgiven ? 1 : last.count + 1;
    const cooldownMs = this.firstCooldownMs * Math.min(MAX_COOLDOWN_FACTOR, 2 ** (count - 1));
    this.failures.set(host, { cause, count, untilMs: nowMs + cooldownMs, isMended: false });
    return cooldownMs;
  }

  handleStart(host: string): void {
    const failure = this.failures.get(host);
    if (failure) failure.isMended = true;
  }

  /** Sentences on what the script lists, and on each host that is missing. `silent` hosts have not answered yet. */
  describe(silent: string[]): string {
    const failed = [...this.failures].filter(([host, { isMended }]) => !isMended && this.listing.has(host));
    const missing = new Map([
      ...silent.map((host) => [host, 'no answer yet'] as const),
      ...failed.map(([host, { cause }]) => [host, cause] as const),
      ...[...this.departed].reverse().map((host) => [host, 'no longer listed'] as const),
    ]);
    const listed = `The script lists ${some([...this.listing].map(([host, slots]) => `${host}:${slots}`)) || 'no host'}.`;
    if (missing.size === 0) return listed;
    return `${listed} Missing: ${some([...missing].map(([host, why]) => `${host} (${why})`))}.`;
  }
}

function some(items: string[]): string {
  const rest = items.length - MAX_HOSTS_NAMED;
  return items.slice(0, MAX_HOSTS_NAMED).join(', ') + (rest > 0 ? ` and ${rest} more` : '');
}
