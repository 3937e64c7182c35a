// What all jobs together have disclosed of one of the follower's data sets, in `datasets/NAME/budget.jsonl`. A line is written
// before the disclosure that it records. The file outlives the jobs, and only its owner can start the count anew.
import * as z from 'zod';
import { publicError } from '../../core/errors.js';
import { appendLine, checkFormatVersion, writeAtomically } from '../../core/files.js';
import { flagOf, formatCount, parseJson } from '../../core/text.js';
import type { Bins } from '../../data/features/binning/bins.js';
import { count } from '../../protocol/messages.js';
import { readIfPresent } from '../../run/store/files.js';

const BUDGET_VERSION = 1;
/** Each round adds a line. After this many, the file is written again with one for each job. */
const MAX_ROUND_LINES = 20_000;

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
type Cut = Extract<Entry, { cut: string }>;

const lineOf = (entry: Entry): string => JSON.stringify({ formatVersion: BUDGET_VERSION, ...entry });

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
  /** The lines of queries in the file, beyond the first of each job. */
  private roundLines = 0;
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

  /** Takes all of another data set's cuts and resolves to the new ones, or takes none and resolves to undefined. */
  async admitCutsOf(other: Budget, { maxCuts }: BudgetLimits): Promise<Cut[] | undefined> {
    const added = other.allCuts().filter(({ column, cut }) => !this.cuts.get(column)?.has(cut));
    const isTooMany = (column: string): boolean =>
      new Set([...this.cutsOf(column), ...other.cutsOf(column)]).size > maxCuts;
    if (maxCuts > 0 && [...new Set(added.map(({ column }) => column))].some(isTooMany)) return undefined;
    for (const cut of added) await this.record(cut, true);
    return added;
  }

  /** As in a single run, queries may be repeated, but only as often in all as the limit. */
  async admitQueries(job: string, firstQuery: number, queries: number, { maxQueries }: BudgetLimits): Promise<void> {
    const repeats = this.repeatsAmong(job, firstQuery, queries);
    if (maxQueries > 0 && Math.max(this.queries + queries - repeats, this.repeatedQueries + repeats) > maxQueries) {
      const limit = `${formatCount(maxQueries)} queries of the follower's ${flagOf('maxQueries')}`;
      throw publicError('LIMIT_EXCEEDED', `The jobs on this data set have spent the ${limit}.`);
    }
    await this.record({ job, firstQuery, queries }, maxQueries > 0);
    if (this.roundLines >= MAX_ROUND_LINES) await this.compact();
  }

  private allCuts(): Cut[] {
    return [...this.cuts].flatMap(([column, cuts]) => [...cuts].map((cut) => ({ column, cut })));
  }

  private async compact(): Promise<void> {
    const jobs = [...this.queriesByJob].map(([job, queries]) => ({ job, firstQuery: 0, queries }));
    // Only the number of repeated queries counts, so they are written as repeats of the longest job.
    const longest = jobs.reduce((one, other) => (other.queries > one.queries ? other : one));
    for (let left = this.repeatedQueries; left > 0; left -= longest.queries)
      jobs.push({ ...longest, queries: Math.min(left, longest.queries) });
    const entries = [{ bins: [...this.bins] } as Entry, ...this.allCuts(), ...jobs];
    await writeAtomically(this.path, entries.map((entry) => `${lineOf(entry)}\n`).join(''));
    this.roundLines = 0;
  }

  private repeatsAmong(job: string, firstQuery: number, queries: number): number {
    return Math.max(0, Math.min(queries, this.queriesOf(job) - firstQuery));
  }

  private async record(entry: Entry, flush: boolean): Promise<void> {
    await appendLine(this.path, lineOf(entry), { flush });
    this.count(entry);
  }

  private count(entry: Entry): void {
    if ('bins' in entry) for (const [column, bins] of entry.bins) this.bins.set(column, bins);
    else if ('cut' in entry)
      this.cuts.set(entry.column, (this.cuts.get(entry.column) ?? new Set<string>()).add(entry.cut));
    else {
      const { job, firstQuery, queries } = entry;
      const repeats = this.repeatsAmong(job, firstQuery, queries);
      if (this.queriesByJob.has(job)) this.roundLines++;
      this.repeatedQueries += repeats;
      this.queries += queries - repeats;
      this.queriesByJob.set(job, this.queriesOf(job) + queries - repeats);
    }
  }
}
