// What all jobs together have disclosed of one of the follower's data sets, in `datasets/NAME/budget.jsonl`. A line is written
// before the disclosure that it records. The file outlives the jobs, and only its owner can start the count anew.
import * as z from 'zod';
import { publicError } from '../../core/errors.js';
import { appendLine, checkFormatVersion } from '../../core/files.js';
import { flagOf, formatCount, parseJson } from '../../core/text.js';
import type { Bins } from '../../data/features/binning/bins.js';
import { count } from '../../protocol/messages.js';
import { readIfPresent } from '../../run/store/files.js';

const BUDGET_VERSION = 1;

const BINS = z.object({
  kind: z.literal('ordered'),
  binCount: count,
  hasRest: z.boolean(),
  edges: z.array(z.number()),
  missingBin: count,
});
const ENTRY = z.union([
  z.object({ bins: z.array(z.tuple([z.string(), BINS])) }),
  z.object({ column: z.string(), cut: z.string() }),
  z.object({ job: z.string(), firstQuery: count, queries: count }),
]);
type Entry = z.infer<typeof ENTRY>;

/** A limit of 0 is none. */
export interface BudgetLimits {
  maxCuts: number;
  maxQueries: number;
}

/** Its calls must not overlap. */
export class Budget {
  /** Counts each place in a job once. */
  queries = 0;
  /** Answers beyond the first at a place, after a job went back to a checkpoint. They carry the same noise again. */
  private repeatedQueries = 0;
  private readonly queriesByJob = new Map<string, number>();
  private readonly bins = new Map<string, Bins>();
  private readonly cuts = new Map<string, Set<string>>();

  private constructor(private readonly path: string) {}

  static async open(path: string): Promise<Budget> {
    const budget = new Budget(path);
    for (const line of ((await readIfPresent(path))?.toString() ?? '').split('\n')) {
      const json = parseJson(line) as { formatVersion?: unknown } | undefined;
      checkFormatVersion(path, json?.formatVersion, BUDGET_VERSION);
      // A line that a crash cut short stands for something that was never sent.
      const { data } = ENTRY.safeParse(json);
      if (data) budget.count(data);
    }
    return budget;
  }

  queriesOf(job: string): number {
    return this.queriesByJob.get(job) ?? 0;
  }

  async fixBins(own: [string, Bins][], { maxCuts }: BudgetLimits): Promise<[string, Bins][]> {
    if (maxCuts === 0) return own;
    const added = own.filter(([column]) => !this.bins.has(column)) as [string, z.infer<typeof BINS>][];
    if (added.length > 0) await this.record({ bins: added }, true);
    return own.map(([column]) => [column, this.bins.get(column) as Bins]);
  }

  cutsOf(column: string): string[] {
    return [...(this.cuts.get(column) ?? [])];
  }

  async admitCut(column: string, cut: string, { maxCuts }: BudgetLimits): Promise<'new' | 'known' | 'refused'> {
    const disclosed = this.cutsOf(column);
    if (disclosed.includes(cut)) return 'known';
    if (maxCuts > 0 && disclosed.length >= maxCuts) return 'refused';
    await this.record({ column, cut }, true);
    return 'new';
  }

  /** As in a single run, queries may be repeated, but only as often in all as the limit. */
  async admitQueries(job: string, firstQuery: number, queries: number, { maxQueries }: BudgetLimits): Promise<void> {
    const repeats = this.repeatsAmong(job, firstQuery, queries);
    if (maxQueries > 0 && Math.max(this.queries + queries - repeats, this.repeatedQueries + repeats) > maxQueries) {
      const limit = `${formatCount(maxQueries)} queries of the follower's ${flagOf('maxQueries')}`;
      throw publicError('LIMIT_EXCEEDED', `The jobs on this data set have spent the ${limit}.`);
    }
    await this.record({ job, firstQuery, queries }, maxQueries > 0);
  }

  private repeatsAmong(job: string, firstQuery: number, queries: number): number {
    return Math.max(0, Math.min(queries, this.queriesOf(job) - firstQuery));
  }

  private async record(entry: Entry, flush: boolean): Promise<void> {
    await appendLine(this.path, JSON.stringify({ formatVersion: BUDGET_VERSION, ...entry }), { flush });
    this.count(entry);
  }

  private count(entry: Entry): void {
    if ('bins' in entry) for (const [column, bins] of entry.bins) this.bins.set(column, bins);
    else if ('cut' in entry) this.cuts.set(entry.column, new Set([...this.cutsOf(entry.column), entry.cut]));
    else {
      const { job, firstQuery, queries } = entry;
      const repeats = this.repeatsAmong(job, firstQuery, queries);
      this.repeatedQueries += repeats;
      this.queries += queries - repeats;
      this.queriesByJob.set(job, this.queriesOf(job) + queries - repeats);
    }
  }
}
