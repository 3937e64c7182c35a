// Some failures show far from their cause: a paused party seems to have lost its peer, and a deleted run directory seems
// to hold damaged files. The runner asks here for the true cause before it reports one.
import { existsSync } from 'node:fs';
import { FedbridgeError, toFedbridgeError } from '../../core/errors.js';
import { liveDirectoryOf } from '../../core/net/local-socket.js';
import { otherRole } from '../../core/role.js';
import type { Role } from '../../core/role.js';
import { formatDuration } from '../../core/text.js';

const TICK_MS = 200;
/** Long enough to matter to a peer, even one whose heartbeat timeout is shorter than ours. */
const LONG_PAUSE_MS = 5000;
/** A process that used more of a gap than this was busy, not paused. */
const IDLE_CPU_SHARE = 0.1;

function cpuMs(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

export class Diagnosis {
  /** The directory that the job holds locked, if any. */
  lockedDirectory?: string;
  /** By the wall clock, since the monotonic one stands still while a machine sleeps. */
  private lastTick = { atMs: Date.now(), cpuMs: cpuMs() };
  private lastPause?: { endedAtMs: number; lengthMs: number };
  private readonly timer = setInterval(() => this.tick(), TICK_MS).unref();

  constructor(
    private readonly role: Role,
    private readonly heartbeatTimeoutMs: number,
  ) {}

  /** The error as it is, unless a truer cause is known. */
  explain(caught: unknown): FedbridgeError {
    const error = toFedbridgeError(caught);
    if (error.code === 'PEER_LOST') return this.pauseBehind(error) ?? error;
    const dir = this.lockedDirectory;
    if (!['STORAGE_FAILED', 'INTERNAL'].includes(error.code) || !dir || existsSync(liveDirectoryOf(dir))) return error;
    const advice = 'Put it back and run the same command again, or start both parties again with --fresh.';
    return new FedbridgeError('STORAGE_FAILED', `${dir} was deleted or moved while the job was running. ${advice}`, {
      cause: error,
      publicReason: 'its run directory was deleted or moved',
    });
  }

  dispose(): void {
    clearInterval(this.timer);
  }

  private pauseBehind(cause: FedbridgeError): FedbridgeError | undefined {
    this.tick();
    const pause = this.lastPause;
    this.lastPause = undefined;
    if (!pause || Date.now() - pause.endedAtMs > this.heartbeatTimeoutMs) return undefined;
    const why = `this party was paused for ${formatDuration(pause.lengthMs)}: it was suspended, or its machine was asleep or overloaded`;
    return new FedbridgeError('PEER_LOST', `Lost the ${otherRole(this.role)}, because ${why}.`, { cause });
  }

  private tick(): void {
    const now = { atMs: Date.now(), cpuMs: cpuMs() };
    const lengthMs = now.atMs - this.lastTick.atMs;
    const isLong = lengthMs - TICK_MS >= Math.min(LONG_PAUSE_MS, this.heartbeatTimeoutMs / 2);
    if (isLong && now.cpuMs - this.lastTick.cpuMs < IDLE_CPU_SHARE * lengthMs)
      this.lastPause = { endedAtMs: now.atMs, lengthMs };
    this.lastTick = now;
  }
}
