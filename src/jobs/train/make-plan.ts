// The joint pass over the data before the first step: match the rows, split them, and let the method fit its encoding.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { FedbridgeError, publicError } from '../../core/errors.js';
import { Random } from '../../core/random.js';
import type { Tensors } from '../../core/tensor.js';
import { flagOf, formatCount } from '../../core/text.js';
import type { TargetFitter } from '../../data/features/target.js';
import { WHOLE_FILE, allRows } from '../../data/table/source.js';
import { digestRows } from '../../data/table/digest-rows.js';
import type { Table } from '../../data/table/table.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { RowInspector } from '../../methods/labels.js';
import type { Fitter } from '../../methods/method.js';
import { pick } from '../../options/option.js';
import { receiveBytes, sendBytes } from '../../protocol/bytes.js';
import { malformed } from '../../protocol/messages.js';
import { columnsOf } from '../../run/store/trained-half.js';
import { USE, withSharedIds } from '../../run/training/plan.js';
import type { BlockPlan, Plan, PlanValue } from '../../run/training/plan.js';
import { epochsOf, lengthOptionOf } from '../../run/training/schedule.js';
import type { Schedule } from '../../run/training/schedule.js';
import { intersectRows, sharedBlocks, verifyRows } from '../common/align.js';
import type { Training } from './setup.js';

type RowCounts = PlanValue['rows'] & { unlabelled: number };

/** `labels` is the leader's. The caller adds the fingerprint, which depends on the schedule that the plan settles. */
export async function makePlan(
  exchange: Exchange,
  training: Training,
  { features, ...agreed }: Pick<PlanValue, 'runId' | 'schedule'> & { features: string[] },
  fitter: Fitter,
  labels?: TargetFitter,
): Promise<Plan> {
  const { options, source, context } = training;
  const { schedule } = agreed;
  const blocks: BlockPlan[] = [];
  const allUses: Uint8Array[] = [];
  const rows: RowCounts = { own: 0, shared: 0, train: 0, valid: 0, unlabelled: 0 };
  const inspector = new RowInspector(training, labels?.finish());
  const totalWeights = Object.values(USE).map(() => 0);
  let largest: { table: Table; shared: Int32Array; untested: Int32Array } | undefined;

  context.observe({ kind: 'phase', phase: 'matching' });
  for await (const id of sharedBlocks(exchange, options.role, source, context)) {
    const table = await source.read(id);
    const shared =
      schedule.align === 'psi'
        ? await intersectRows(exchange, table, options, features, context)
        : await verifyRows(exchange, table, id, options.role);
    // Each pass over millions of rows takes a while, and heartbeats must go out between them.
    await nextTurn();
    const uses = await shareUses(exchange, shared.length, labels && chooseUses(table, shared, schedule, id));
    const trainRows = rowsWhere(shared, uses, (use) => use === USE.training);
    fitter.add(table, trainRows);
    await nextTurn();
    labels?.fitScale(table, trainRows);
    const validRows = rowsWhere(shared, uses, (use) => use === USE.validation);
    inspector.add(table, trainRows, validRows);
    await nextTurn();
    const validCount = validRows.length;
    const digest = id === WHOLE_FILE ? undefined : digestRows(table, shared);
    blocks.push({ id, offset: rows.shared, rowCount: shared.length, trainCount: trainRows.length, validCount, digest });
    allUses.push(uses);
    if (table.weights) for (const [at, use] of uses.entries()) totalWeights[use] += table.weights[shared[at]];
    rows.own += table.rowCount;
    rows.shared += shared.length;
    rows.train += trainRows.length;
    rows.valid += validCount;
    const untested = rowsWhere(shared, uses, (use) => use !== USE.test);
    if (untested.length < shared.length) rows.test = (rows.test ?? 0) + shared.length - untested.length;
    if (untested.length > (largest?.untested.length ?? -1)) largest = { table, shared, untested };
  }
  if (!largest) {
    throw publicError(
      'MISMATCH',
      'The follower has none of the blocks that the leader named. Check --data on both. If each directory is one table in parts, give both --one-table.',
    );
  }
  const { table, shared, untested } = largest;
  rows.unlabelled = rows.shared - rows.train - rows.valid - (rows.test ?? 0);
  checkEnoughRows(training, rows, schedule);
  reportRows(training, rows, table);
  const meanWeight = table.weights && meanWeightOf(totalWeights, rows);

  const labelling = { ...columnsOf(table), target: labels?.finish() };
  const tensors: Tensors = { uses: bytesTensor(Buffer.concat(allUses)) };
  const fitted = fitter.finish(table, untested, blocks);
  const value = {
    ...agreed,
    schedule: { ...schedule, ...pick(training.table, fitted.chosen ?? {}) },
    fingerprint: {},
    ...fitted,
    ...labelling,
    profile: inspector.finish(),
    blocks,
    rows,
    meanWeight,
  };
  return schedule.align === 'psi' ? withSharedIds({ value, tensors }, table, shared) : { value, tensors };
}

const bytesTensor = (data: Uint8Array): Tensors[string] => ({ dtype: 'uint8', shape: [data.length], data });

/** A typed array's own `filter` gathers on the heap first, which is slow for millions of rows. */
function rowsWhere(rows: Int32Array, uses: Uint8Array, isKept: (use: number) => boolean): Int32Array {
  const kept = new Int32Array(rows.length);
  let count = 0;
  for (let at = 0; at < rows.length; at++) if (isKept(uses[at])) kept[count++] = rows[at];
  return kept.slice(0, count);
}

/** The split looks only at which rows have a label, never at its value, since the follower learns it. */
function chooseUses(table: Table, shared: Int32Array, { seed, validFraction }: Schedule, blockId: string): Uint8Array {
  const uses = new Uint8Array(shared.length).map((_, at) => {
    const row = shared[at];
    if (!table.hasLabel(row)) return USE.nothing;
    if (table.isTest?.[row]) return USE.test;
    return table.isValid?.[row] ? USE.validation : USE.training;
  });
  if (table.isValid || validFraction === 0) return uses;
  const labelled = rowsWhere(allRows({ rowCount: uses.length }), uses, (use) => use === USE.training);
  const validCount = Math.min(labelled.length - 1, Math.max(1, Math.round(labelled.length * validFraction)));
  for (const at of new Random('split', seed, blockId).shuffle(labelled).subarray(0, validCount))
    uses[at] = USE.validation;
  return uses;
}

async function shareUses(exchange: Exchange, rowCount: number, chosen: Uint8Array | undefined): Promise<Uint8Array> {
  await exchange.start();
  if (chosen) await sendBytes(exchange, 'uses', chosen);
  const uses = chosen ?? (await receiveBytes(exchange, 'uses', rowCount));
  await exchange.commit();
  if (uses.some((use) => use > USE.test)) throw malformed('split of the rows');
  return uses;
}

function checkEnoughRows(
  { table, options }: Training,
  { train, valid, test, shared }: RowCounts,
  schedule: Schedule,
): void {
  const among = `Of the ${shared} shared rows, none is left for`;
  const heldBack = test ? 'the validation and test rows' : 'the validation rows';
  if (train === 0) throw publicError('MISMATCH', `${among} training. Check the labels, and ${heldBack}.`);
  if (options.testColumn !== undefined && !test)
    throw publicError('INVALID_DATA', "The leader's --test-column marks none of the shared rows that have a label.");
  if (valid > 0 || epochsOf(table, schedule) !== undefined) return;
  const advice = `Give the leader ${flagOf(lengthOptionOf(table))}.`;
  throw publicError('MISMATCH', `${among} validation, so nothing tells training when to stop. ${advice}`);
}

/** `totals` is indexed by use. */
function meanWeightOf(totals: number[], { train, valid }: RowCounts): number {
  if (totals[USE.training] > 0 && (totals[USE.validation] > 0 || valid === 0)) return totals[USE.training] / train;
  const kind = totals[USE.training] > 0 ? 'validation' : 'training';
  throw new FedbridgeError('INVALID_DATA', `Every ${kind} row has the weight 0. Check ${flagOf('weightColumn')}.`);
}

function reportRows({ options, logger }: Training, rows: RowCounts, table: Table): void {
  const [own, shared, train, valid] = [rows.own, rows.shared, rows.train, rows.valid].map(formatCount);
  if (!table.ids) logger.warn('The data has no ids, so only the numbers of rows were compared with the peer.');
  if (rows.shared < (options.minOverlap ?? 0)) {
    throw publicError(
      'MISMATCH',
      `Only ${shared} rows are shared, which is below the ${options.role}'s --min-overlap.`,
    );
  }
  const unlabelled = rows.unlabelled > 0 ? `, and ${formatCount(rows.unlabelled)} left out for having no label` : '';
  const test = rows.test ? `, ${formatCount(rows.test)} for the test` : '';
  logger.info(
    `${shared} of this party's ${own} rows are shared: ${train} for training, ${valid} for validation${test}${unlabelled}.`,
  );
}
