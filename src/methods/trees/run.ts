// What the leader and the follower do alike: bin their rows, set up the encrypted sums, and count the rounds.
import { concatenated } from '../../core/tensor.js';
import { formatBytes, formatCount, formatDuration } from '../../core/text.js';
import { trafficOf } from '../../crypto/lwe/wire.js';
import type { BinLayout, Bins } from '../../data/features/binning/bins.js';
import { Binner, type Feature } from '../../data/features/binning/tree-inputs.js';
import type { Preprocess } from '../../data/features/preprocess.js';
import type { Table } from '../../data/table/table.js';
import type { SharedBudget } from '../../run/hosting.js';
import { type Plan, readPlannedBlock } from '../../run/training/plan.js';
import type { EarlyStopping } from '../../run/training/progress.js';
import type { Party, Session } from '../method.js';
import type { StoredHalf } from './model/export.js';
import type { TreeOptions, TreeSchedule } from './options.js';

export const EARLY_STOPPING: EarlyStopping = { patience: 30, maxEpochs: 3000 };
/** A bin of one or two rows would be a sum over hardly anyone, and no cut there would hold up. */
const MIN_BIN_ROWS = 3;
/** Every bin costs 53 KB and adds noise, so small data gets a bin for this many rows, though no fewer bins than this. */
const USUAL_BIN_ROWS = 16;

export interface FittedTrees {
  preprocess: Preprocess;
}

export interface TreeRun {
  party: Party<TreeOptions>;
  plan: Plan<FittedTrees>;
  schedule: TreeSchedule;
  isScorecard: boolean;
  /** This party's half of the run that this one adds rounds to. */
  earlier?: StoredHalf;
}

/** A party's shared rows, in the order that both use: the training rows of all blocks, then their validation rows. */
export interface BinnedData {
  features: Feature[];
  bins: Bins[];
  /** For each feature, the bin of each row. */
  columns: Uint8Array[];
}

/** Reads each block twice, and keeps only a byte for each value. `visit` sees each run of rows with its place. */
export async function binRows(
  { party, plan, schedule, earlier }: TreeRun,
  visit?: (table: Table, rows: Int32Array, offset: number) => void,
): Promise<BinnedData> {
  const { preprocess, blocks, rows } = plan.value;
  const read = async (index: number): Promise<{ table: Table; train: Int32Array; valid: Int32Array }> => {
    const { table, shared, trainRows, validRows } = await readPlannedBlock(party.source, plan, index);
    return { table, train: trainRows.map((at) => shared[at]), valid: validRows.map((at) => shared[at]) };
  };
  const only = blocks.length === 1 ? await read(0) : undefined;
  const maxBins = Math.min(schedule.bins, Math.max(USUAL_BIN_ROWS, Math.floor(rows.train / USUAL_BIN_ROWS)));
  const binner = new Binner(preprocess, { maxBins, minRows: MIN_BIN_ROWS }, rows.train);
  for (const index of blocks.keys()) {
    const { table, train } = only ?? (await read(index));
    await binner.add(table, train);
  }
  const fitted = await asInEarlierJobs(await binner.finish(), binner.features, party.options.hosting?.budget);
  const bins = fitted.map((own, feature) => reused(earlier?.bins.at(feature)) ?? own);
  const columns = bins.map(() => new Uint8Array(rows.train + rows.valid));
  let [trainAt, validAt] = [0, rows.train];
  for (const index of blocks.keys()) {
    const { table, train, valid } = only ?? (await read(index));
    const binned = await binner.apply(bins, table, concatenated(Int32Array, [train, valid]));
    binned.forEach((column, feature) => {
      columns[feature].set(column.subarray(0, train.length), trainAt);
      columns[feature].set(column.subarray(train.length), validAt);
    });
    visit?.(table, train, trainAt);
    visit?.(table, valid, validAt);
    [trainAt, validAt] = [trainAt + train.length, validAt + valid.length];
  }
  return { features: binner.features, bins, columns };
}

/** Under a job server, the follower's numbers get the same bins in every job on a data set. */
async function asInEarlierJobs(bins: Bins[], features: Feature[], budget: SharedBudget | undefined): Promise<Bins[]> {
  const ordered = bins.flatMap((own, at): [string, Bins][] =>
    own.kind === 'ordered' ? [[features[at].field, own]] : [],
  );
  const fixed = new Map(await budget?.fixBins(ordered));
  return bins.map((own, at) => fixed.get(features[at].field) ?? own);
}

/** The earlier trees' cuts hold only for their own bins. The new rows may have categories for which those had no bin. */
function reused(bins: Bins | undefined): Bins | undefined {
  return bins?.kind === 'category' && !bins.hasRest ? { ...bins, binCount: bins.binCount + 1, hasRest: true } : bins;
}

/** For each level of a tree, its queries: one for the root, and then one for each pair of siblings. */
export function queriesByLevel(depth: number): number[] {
  return Array.from({ length: depth }, (_, level) => 2 ** Math.max(0, level - 1));
}

export function queriesPerRound({ depth }: TreeSchedule, logitCount: number): number {
  return logitCount * 2 ** (depth - 1);
}

export function binCountOf(layouts: readonly BinLayout[]): number {
  return layouts.reduce((sum, { binCount }) => sum + binCount, 0);
}

/** Says what will cross the link, then runs `open` and says how long it took since `sinceMs`. */
export async function announceSetUp<Sums>(
  { party, plan, schedule }: TreeRun,
  job: { layouts: readonly BinLayout[]; logitCount: number; roundsLeft?: number; sinceMs: number },
  open: () => Promise<Sums>,
): Promise<Sums> {
  const { setUpBytes, queryBytes } = trafficOf(plan.value.rows.train, binCountOf(job.layouts));
  const roundBytes = queryBytes * queriesPerRound(schedule, job.logitCount);
  const rounds = job.roundsLeft ?? 100;
  party.logger.info(
    `Expected traffic: ${formatBytes(setUpBytes)} to set up, then ${formatBytes(roundBytes)} a round, ` +
      `which makes ${formatBytes(setUpBytes + rounds * roundBytes)} ${job.roundsLeft ? 'for' : 'if it takes'} ${formatCount(rounds)} rounds.`,
  );
  const sums = await open();
  party.logger.info(`Set up the encrypted sums in ${formatDuration(performance.now() - job.sinceMs)}.`);
  return sums;
}

/** Runs one round, after an iteration in which the parties agree on checkpoints. The leader does not wait for that. */
export async function timedRound<Result>(
  { exchange, control, recorder: { stopwatch } }: Session,
  sums: { takeThreadMs(): number },
  round: () => Promise<Result>,
): Promise<Result> {
  const run = async (): Promise<Result> => {
    await exchange.start();
    await control?.send();
    const news = control?.receive();
    await exchange.commit();
    const result = await round();
    await news;
    return result;
  };
  sums.takeThreadMs();
  const result = await stopwatch.waitFor(run());
  stopwatch.countAsWork(sums.takeThreadMs());
  return result;
}
