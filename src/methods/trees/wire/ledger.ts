// The follower's record of all that it has disclosed, and the limits that it holds the leader to. Each line is written
// before the disclosure that it records. Checkpoints do not hold it, since going back to one takes nothing back.
// Nor does a new run, which the leader can begin at will until there is a checkpoint. Only the follower's own fresh
// start deletes it.
import { appendFileSync } from 'node:fs';
import * as z from 'zod';
import { publicError } from '../../../core/errors.js';
import { checkFormatVersion, writeFailure } from '../../../core/files.js';
import { flagOf, formatCount, parseJson } from '../../../core/text.js';
import { aliasOf } from '../../../data/features/binning/tree-inputs.js';
import { count } from '../../../protocol/messages.js';
import { readIfPresent } from '../../../run/store/files.js';
import type { FeatureCut } from '../boosting/parties.js';

/** A later line must be refused. Passing over it would forget a disclosure. */
const LEDGER_VERSION = 1;

const entry = z.union([
  z.object({ binsDigest: z.string() }),
  z.object({ firstQuery: count, queries: count }),
  z.object({ feature: count, cut: count }),
]);
type Entry = z.infer<typeof entry>;

function cutsOfOtherBins(): Error {
  return publicError(
    'LIMIT_EXCEEDED',
    `The follower has disclosed cuts in a run with other rows or bins, and a new run would add to them beyond its ` +
      `${flagOf('maxCuts')}. To allow that, start both parties again with ${flagOf('fresh')}.`,
  );
}

export class Ledger {
  /** The places in the run at which a query was answered. */
  queries = 0;
  /** Answers beyond the first at a place, after a resume or a new start that the follower did not ask for. */
  repeatedQueries = 0;
  private binsDigest?: string;
  private readonly cuts = new Map<number, Set<number>>();

  private constructor(
    private readonly path: string,
    /** A limit of 0 is none. */
    private readonly limits: { maxCuts: number; maxQueries: number },
  ) {}

  /** `binsDigest` is a hash of every row's bins. A cut's number means the same only while that stays the same. */
  static async open(path: string, binsDigest: string, limits: Ledger['limits']): Promise<Ledger> {
    const text = (await readIfPresent(path))?.toString() ?? '';
    const ledger = new Ledger(path, limits);
    for (const line of text.split('\n')) {
      const json = parseJson(line) as { formatVersion?: unknown } | undefined;
      checkFormatVersion(path, json?.formatVersion, LEDGER_VERSION);
      // A line that a crash cut short stands for something that was never sent.
      ledger.count(entry.safeParse(json).data);
    }
    if (text !== '' && !text.endsWith('\n')) ledger.append('\n');
    if (ledger.binsDigest === binsDigest) return ledger;
    if (limits.maxCuts > 0 && ledger.cuts.size > 0) throw cutsOfOtherBins();
    ledger.record({ binsDigest }, true);
    return ledger;
  }

  cutsOf(feature: number): number[] {
    return [...(this.cuts.get(feature) ?? [])];
  }

  /** Throws unless these queries may be answered. They may be asked again, but only as often in all as the limit. */
  admitQueries(firstQuery: number, queries: number): void {
    const { maxQueries } = this.limits;
    const repeated = this.repeatedQueries + this.repeatsAmong(firstQuery, queries);
    if (maxQueries > 0 && Math.max(firstQuery + queries, repeated) > maxQueries) {
      const asked = repeated > maxQueries ? 'repeated more queries after resuming' : 'asked more queries';
      const limit = `the ${formatCount(maxQueries)} of the follower's ${flagOf('maxQueries')}`;
      throw publicError('LIMIT_EXCEEDED', `The leader has ${asked} than ${limit}.`);
    }
    this.record({ firstQuery, queries }, maxQueries > 0);
  }

  /** Throws unless this cut's bits may be sent. */
  admitCut({ feature, index }: FeatureCut): void {
    const { maxCuts } = this.limits;
    const disclosed = this.cutsOf(feature);
    if (disclosed.includes(index)) return;
    if (maxCuts > 0 && disclosed.length >= maxCuts) {
      const limit = `the ${maxCuts} of the follower's ${flagOf('maxCuts')}`;
      throw publicError('LIMIT_EXCEEDED', `The leader has asked for more cuts of ${aliasOf(feature)} than ${limit}.`);
    }
    this.record({ feature, cut: index }, true);
  }

  private repeatsAmong(firstQuery: number, queries: number): number {
    return Math.max(0, Math.min(queries, this.queries - firstQuery));
  }

  /** A line that counts against a limit must outlast a power cut. The others are not worth the wait. */
  private record(line: Entry, flush: boolean): void {
    this.append(`${JSON.stringify({ formatVersion: LEDGER_VERSION, ...line })}\n`, flush);
    this.count(line);
  }

  private count(line: Entry | undefined): void {
    if (!line) return;
    if ('binsDigest' in line) {
      [this.binsDigest, this.repeatedQueries, this.queries] = [line.binsDigest, this.repeatedQueries + this.queries, 0];
      this.cuts.clear();
    } else if ('queries' in line) {
      this.repeatedQueries += this.repeatsAmong(line.firstQuery, line.queries);
      this.queries = Math.max(this.queries, line.firstQuery + line.queries);
    } else this.cuts.set(line.feature, (this.cuts.get(line.feature) ?? new Set<number>()).add(line.cut));
  }

  private append(text: string, flush = false): void {
    try {
      appendFileSync(this.path, text, { mode: 0o600, flush });
    } catch (cause) {
      throw writeFailure(this.path, cause);
    }
  }
}
