// The runs that a party holds. A reload adds a run as `latest`, and the old one stays `serving` until the peer holds
// the new one too. A run is closed once it has been let go and the last round that uses it has ended.
import { invalidArgument, messageOf } from '../../../core/errors.js';
import { noStats } from '../../../core/stats.js';
import type { Stats } from '../../../core/stats.js';
import type { JobContext } from '../../../run/context.js';
import type { ServedRuns } from '../../../run/events.js';
import { reportDrift } from './drift-report.js';
import type { LoadedRun } from './loaded-run.js';

type Load = (isReload: boolean) => Promise<LoadedRun>;

export class HeldRuns {
  serving: LoadedRun;
  latest: LoadedRun;
  /** While it is set, it is called after each reload, and decides what may be let go. */
  onReloaded?: () => void;
  private readonly byPairing = new Map<string, LoadedRun>();
  private readonly roundCounts = new Map<LoadedRun, number>();
  private reloading = Promise.resolve();
  private isReloadQueued = false;
  private isClosed = false;
  private readonly stopReports: () => void;

  private constructor(
    first: LoadedRun,
    private readonly load: Load,
    private readonly context: JobContext,
    private readonly stats: Stats,
  ) {
    this.serving = this.latest = first;
    this.byPairing.set(first.half.pairing, first);
    this.stopReports = reportDrift(() => this.serving.drift, context.logger, stats);
    this.report();
  }

  static async open(load: Load, context: JobContext, stats = noStats): Promise<HeldRuns> {
    const opening = load(false).then((first) => new HeldRuns(first, load, context, stats));
    // A reload that is asked for during the first reading follows it.
    context.onReload(() => void opening.then((runs) => runs.reload()).catch(() => {}));
    return opening;
  }

  get names(): ServedRuns {
    const { serving, latest } = this;
    return { runId: serving.half.runId, nextRunId: latest === serving ? undefined : latest.half.runId };
  }

  get pairings(): string[] {
    return [...this.byPairing.keys()];
  }

  /** Those that a round may still name: the one that serves, and any that earlier rounds are using. */
  get pairingsInUse(): string[] {
    return [...new Set([this.serving, ...this.roundCounts.keys()].map(({ half }) => half.pairing))];
  }

  find(pairing: string): LoadedRun | undefined {
    return this.byPairing.get(pairing);
  }

  async use<Result>(run: LoadedRun, round: (run: LoadedRun) => Promise<Result>): Promise<Result> {
    this.roundCounts.set(run, (this.roundCounts.get(run) ?? 0) + 1);
    try {
      return await round(run);
    } finally {
      const count = (this.roundCounts.get(run) ?? 1) - 1;
      if (count > 0) this.roundCounts.set(run, count);
      else this.roundCounts.delete(run);
      this.closeIfUnused(run);
    }
  }

  switchTo(run: LoadedRun): void {
    if (run === this.serving) return;
    this.serving = run;
    this.context.logger.info(`Serving run ${run.half.runId}.`);
    this.report();
  }

  /** Lets go of all runs but the one that serves, the latest, and these. */
  keepOnly(pairings: readonly string[] = []): void {
    for (const [pairing, run] of this.byPairing) {
      if (run === this.serving || run === this.latest || pairings.includes(pairing)) continue;
      this.byPairing.delete(pairing);
      this.closeIfUnused(run);
    }
  }

  async close(): Promise<void> {
    this.isClosed = true;
    this.stopReports();
    await this.reloading;
    const runs = [...this.byPairing.values()];
    this.byPairing.clear();
    await Promise.all(runs.map((run) => run.close()));
  }

  /** Reloads take turns, and all that are asked for during one become one more. */
  private reload(): void {
    if (this.isReloadQueued || this.isClosed) return;
    this.isReloadQueued = true;
    this.reloading = this.reloading.then(async () => {
      this.isReloadQueued = false;
      try {
        await this.add(await this.load(true));
        this.stats.record('serve.reloads', 1, 'ok');
      } catch (caught) {
        if (this.context.stop.signal.aborted) return;
        this.stats.record('serve.reloads', 1, 'refused');
        this.context.logger.error(`Refused to reload, so run ${this.serving.half.runId} goes on: ${messageOf(caught)}`);
      }
    });
  }

  private async add(run: LoadedRun): Promise<void> {
    const { pairing, runId, modelSha256 } = run.half;
    const replaced = this.byPairing.get(pairing);
    if (replaced && replaced.half.modelSha256 !== modelSha256) {
      await run.close();
      throw invalidArgument(
        '--from has another model with the same run id and number of steps, so the peer could not tell the two apart. ' +
          'Restart both parties to change it.',
      );
    }
    this.byPairing.set(pairing, (this.latest = run));
    if (replaced === this.serving) this.serving = run;
    if (replaced) this.closeIfUnused(replaced);
    const outlook = run === this.serving ? 'which goes on serving' : 'which serves once the peer holds it too';
    this.context.logger.info(`Reloaded run ${runId}, ${outlook}.`);
    if (this.onReloaded) this.onReloaded();
    else this.keepOnly();
    this.report();
  }

  private closeIfUnused(run: LoadedRun): void {
    if (this.roundCounts.has(run) || this.find(run.half.pairing) === run || this.isClosed) return;
    run.close().catch((caught: unknown) => this.context.logger.debug(`Closing a run failed: ${messageOf(caught)}`));
  }

  private report(): void {
    this.context.observe({ kind: 'runs', runs: this.names });
  }
}
