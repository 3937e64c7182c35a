// Compares the rows being scored with the training profile, and warns the party that owns a column when it has changed.
// A warning needs a change that is both large and too large for chance, so a few odd rows draw none.
import { type Clock, systemClock } from '../../core/clock.js';
import type { Logger } from '../../core/logger.js';
import { formatCount, quoted } from '../../core/text.js';
import { countBelow } from '../features/value-sample.js';
import { listNames } from '../read/faults.js';
import { columnFinder } from '../table/columns.js';
import type { Table } from '../table/table.js';
import { type CategoryProfile, forEachValue, type NumberProfile, type Profile } from './profile.js';

/** The least rise in the share of values that are missing, unseen or out of range, where training had none. */
const MIN_RISE = 0.05;
/** The least share of the values that must have crossed one of the training quantiles. */
const MIN_SHIFT = 0.25;
/** A change must be less likely by chance than e to the minus this. */
const MIN_SURPRISE = 12;
/** What training never saw is still expected this often, so that one row is never enough for a warning. */
const MIN_EXPECTED_SHARE = 0.002;
/** A column's counts start afresh once this many values have been judged, so that a long past hides no change. */
const WINDOW_VALUES = 1000;
const REPEAT_AFTER_MS = 10 * 60_000;
const MAX_COLUMNS_NAMED = 20;
const EXAMPLE_COUNT = 3;

interface Share {
  share: number;
  /** The number of values that it was measured on. */
  of: number;
}

/** Whether two shares differ by more than chance explains, by the Chernoff bound. */
function isBeyondChance(now: Share, trained: Share): boolean {
  const floor = Math.max(MIN_EXPECTED_SHARE, 1 / (trained.of + 2));
  const expected = Math.min(1 - floor, Math.max(floor, trained.share));
  const term = (p: number, q: number): number => (p > 0 ? p * Math.log(p / q) : 0);
  const divergence = term(now.share, expected) + term(1 - now.share, 1 - expected);
  return divergence / (1 / now.of + 1 / trained.of) >= MIN_SURPRISE;
}

/** What was already common in training must rise by more: from 0 to 5%, but from 40% to 55%. */
function hasRisen(now: Share, trained: Share): boolean {
  const leastRise = (1 - trained.share) * (MIN_RISE + trained.share / 2);
  return now.share > trained.share && now.share - trained.share >= leastRise && isBeyondChance(now, trained);
}

const percent = ({ share }: Share): string => `${Math.round(100 * share)}%`;

/** The counts of one column's values since they were last judged. */
class ColumnCounts {
  private count = 0;
  private missingCount = 0;
  /** Numbers outside the training range, or categories that the profile does not list. */
  private strangeCount = 0;
  private readonly examples = new Set<string>();
  private readonly binCounts: Float64Array;

  constructor(
    readonly trained: Profile[number],
    private readonly listed = new Set(trained.kind === 'category' ? trained.categories : []),
  ) {
    this.binCounts = new Float64Array(trained.kind === 'category' ? 0 : trained.edges.length + 1);
  }

  readonly add = (value: number | string | undefined): void => {
    if (value === undefined) return void this.missingCount++;
    const { trained } = this;
    this.count++;
    if (trained.kind !== 'category') {
      const bin = countBelow(trained.edges, value as number);
      this.binCounts[bin]++;
      if (bin === trained.edges.length || (value as number) < trained.min) this.strangeCount++;
    } else if (!this.listed.has(value as string)) {
      this.strangeCount++;
      if (this.examples.size < EXAMPLE_COUNT) this.examples.add(value as string);
    }
  };

  get isFull(): boolean {
    return this.count + this.missingCount >= WINDOW_VALUES;
  }

  /** The same column, with fresh counts if these are enough to have been judged well. */
  next(): ColumnCounts {
    return this.isFull ? new ColumnCounts(this.trained, this.listed) : this;
  }

  /** Each completes "The column ...". */
  changes(): string[] {
    const { trained } = this;
    const ofValues = trained.kind === 'category' ? this.unseen(trained) : this.shifted(trained);
    return [this.missing(), ofValues].filter((change) => change !== undefined);
  }

  private missing(): string | undefined {
    const [now, trained] = [this.count, this.trained.count].map((count, at) => {
      const missingCount = at === 0 ? this.missingCount : this.trained.missingCount;
      return { share: missingCount / (count + missingCount), of: count + missingCount };
    });
    if (hasRisen(now, trained))
      return `is missing in ${percent(now)} of the rows, against ${percent(trained)} in training`;
    if (trained.share === 1 && now.share < 1 - MIN_RISE)
      return 'was empty in training, so the model has learnt nothing from it';
    return undefined;
  }

  private get strange(): Share {
    return { share: this.strangeCount / this.count, of: this.count };
  }

  private unseen({ categories, unlisted, count }: CategoryProfile): string | undefined {
    if (!hasRisen(this.strange, { share: unlisted, of: count })) return undefined;
    return (
      `has categories that training ${unlisted < MIN_RISE ? 'did not see' : 'saw rarely or never'} ` +
      `in ${percent(this.strange)} of its values, such as ${listNames([...this.examples])}, ` +
      `where training had ${listNames(categories, EXAMPLE_COUNT)}`
    );
  }

  private shifted({ kind, min, edges, shares, count }: NumberProfile): string | undefined {
    const shown = (value: number): string =>
      kind === 'date' ? new Date(1000 * value).toJSON()?.slice(0, 10) : String(Number(value.toPrecision(7)));
    if (hasRisen(this.strange, { share: 2 / (count + 1), of: count })) {
      const range = `${shown(min)} to ${shown(edges[edges.length - 1])}`;
      return `has ${percent(this.strange)} of its values outside the range of training, ${range}`;
    }
    let largest = { shift: MIN_SHIFT, text: undefined as string | undefined };
    const now = { share: 0, of: this.count };
    const trained = { share: 0, of: count };
    edges.forEach((edge, bin) => {
      now.share += this.binCounts[bin] / this.count;
      trained.share += shares[bin];
      const shift = Math.abs(now.share - trained.share);
      if (!(shift > largest.shift && isBeyondChance(now, trained))) return;
      const text = `has shifted: ${percent(now)} of its values are at most ${shown(edge)}, against ${percent(trained)} in training`;
      largest = { shift, text };
    });
    return largest.text;
  }
}

/** Give it the rows as they are scored, and call `warn` as often as you like: it names a column once in ten minutes. */
export class DriftMonitor {
  /** Those that differed from training when `warn` last had enough of their values to judge. */
  readonly changedColumns = new Set<string>();
  private columns: ColumnCounts[];
  private readonly warnedAtMs = new Map<string, number>();

  /** A run that stored no profile draws no warnings. */
  constructor(
    profile: Profile = [],
    private readonly clock: Pick<Clock, 'nowMs'> = systemClock,
  ) {
    this.columns = profile.map((trained) => new ColumnCounts(trained));
  }

  add(table: Table, rows: Int32Array): void {
    const findColumn = columnFinder(table);
    for (const { trained, add } of this.columns) forEachValue(table, findColumn(trained.name), rows, add);
  }

  warn(logger: Logger): void {
    const nowMs = this.clock.nowMs();
    const warnings = this.columns.flatMap((column) => {
      const { name } = column.trained;
      const changes = column.changes();
      if (changes.length > 0) this.changedColumns.add(name);
      else if (column.isFull) this.changedColumns.delete(name);
      if (changes.length === 0 || nowMs - (this.warnedAtMs.get(name) ?? -Infinity) < REPEAT_AFTER_MS) return [];
      this.warnedAtMs.set(name, nowMs);
      return [`The column ${quoted(name)} ${changes.join(', and ')}. Check it, since the scores may be wrong.`];
    });
    for (const warning of warnings.slice(0, MAX_COLUMNS_NAMED)) logger.warn(warning);
    if (warnings.length > MAX_COLUMNS_NAMED)
      logger.warn(`${formatCount(warnings.length - MAX_COLUMNS_NAMED)} more columns have changed since training.`);
    this.columns = this.columns.map((column) => column.next());
  }
}
