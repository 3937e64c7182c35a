// The joint pass over the data before the first step: match the rows, split them, and fit the preprocessing.
import type { Exchange } from '../../link/bridge/exchange.js';
import { publicError } from '../../core/errors.js';
import { Random, deriveSeed } from '../../core/random.js';
import type { TensorSpec, Tensors } from '../../core/tensor.js';
import { formatCount, quoted } from '../../core/text.js';
import { encodeRows } from '../../data/features/preprocess.js';
import { digestRows } from '../../data/table/digest-rows.js';
import type { Table } from '../../data/table/table.js';
import type { TargetFitter } from '../../data/features/target.js';
import { receiveBytes, sendBytes } from '../../protocol/bytes.js';
import { idsOf, intersectRows, nameBlock, namedBlocks, verifyRows } from '../align.js';
import { malformed } from '../../protocol/messages.js';
import { loggerOf, observerOf } from '../options.js';
import { WHOLE_FILE, allRows } from '../../data/table/source.js';
import { preprocessFitter } from './inputs.js';
import type { Inputs } from './inputs.js';
import { USE, checkEnoughRows } from './plan.js';
import type { BlockPlan, Plan, PlanValue } from './plan.js';
import type { Schedule } from './schedule.js';

export interface Agreement extends Pick<PlanValue, 'runId' | 'schedule' | 'fingerprint'> {
  cut: TensorSpec[];
}

/** `labels` is the leader's. */
export async function makePlan(
  exchange: Exchange,
  inputs: Inputs,
  agreement: Agreement,
  labels?: TargetFitter,
): Promise<Plan> {
  const { options, source } = inputs;
  const { schedule, cut } = agreement;
  const fitter = preprocessFitter(inputs, options.role === 'leader' ? cut : []);
  const blocks: BlockPlan[] = [];
  const allUses: Uint8Array[] = [];
  const rows = { own: 0, shared: 0, train: 0, valid: 0, unlabelled: 0 };
  // Its features seed the weights, so it must not be an empty block.
  let largest: { table: Table; shared: Int32Array } | undefined;

  observerOf(options)({ kind: 'phase', phase: 'matching' });
  for await (const id of sharedBlocks(exchange, inputs)) {
    const table = await source.read(id);
    const shared =
      schedule.align === 'psi'
        ? await intersectRows(exchange, table, options)
        : await verifyRows(exchange, table, id, options);
    const uses = await shareUses(exchange, shared.length, labels && chooseUses(table, shared, schedule, id));
    const trainRows = shared.filter((_, at) => uses[at] === USE.training);
    fitter.add(table, trainRows);
    labels?.fitScale(table, trainRows);
    const validCount = uses.reduce((count, use) => count + Number(use === USE.validation), 0);
    const digest = id === WHOLE_FILE ? undefined : digestRows(table, shared);
    blocks.push({ id, offset: rows.shared, rowCount: shared.length, trainCount: trainRows.length, validCount, digest });
    allUses.push(uses);
    rows.own += table.rowCount;
    rows.shared += shared.length;
    rows.train += trainRows.length;
    rows.valid += validCount;
    if (shared.length > (largest?.shared.length ?? -1)) largest = { table, shared };
  }
  if (!largest)
    throw publicError('MISMATCH', 'The follower has none of the blocks that the leader named. Check --data on both.');
  rows.unlabelled = rows.shared - rows.train - rows.valid;
  checkEnoughRows(rows, schedule);
  reportRows(inputs, rows, largest.table);

  const preprocess = fitter.finish();
  const { table, shared } = largest;
  const privateSeed = deriveSeed(schedule.seed, options.role, encodeRows(preprocess, table, shared).digest()).toString(
    'hex',
  );
  const wiring = { preprocess, idColumn: table.idColumn, labelColumn: table.labels?.column, target: labels?.finish() };
  const tensors: Tensors = { uses: bytesTensor(Buffer.concat(allUses)) };
  if (schedule.align === 'psi')
    tensors.ids = bytesTensor(Buffer.from(JSON.stringify(Array.from(shared, (row) => idsOf(table)[row]))));
  return { value: { ...agreement, ...wiring, blocks, rows, privateSeed }, tensors };
}

const bytesTensor = (data: Uint8Array): Tensors[string] => ({ dtype: 'uint8', shape: [data.length], data });

/** The rows that the plan's `uses` speak of. The file may have been reordered since. */
export function sharedRowsOf({ tensors }: Plan, table: Table): Int32Array {
  if (!tensors.ids) return allRows(table);
  const sharedIds = JSON.parse(Buffer.from(tensors.ids.data as Uint8Array).toString()) as string[];
  const rowOfId = new Map<string, number>();
  idsOf(table).forEach((id, row) => rowOfId.set(id, row));
  return Int32Array.from(sharedIds, (id) => rowOfId.get(id) as number);
}

async function* sharedBlocks(exchange: Exchange, { options, source }: Inputs): AsyncIterable<string> {
  if (source.layout === 'file') {
    yield WHOLE_FILE;
    return;
  }
  if (options.role === 'follower') {
    let count = 0;
    for await (const id of namedBlocks(exchange, source, options)) {
      if (++count > source.blockIds.length) throw malformed('list of blocks');
      yield id;
    }
    return;
  }
  for (const [at, id] of source.blockIds.entries()) {
    observerOf(options)({ kind: 'progress', done: at, total: source.blockIds.length });
    if (await nameBlock(exchange, id)) yield id;
    else loggerOf(options).warn(`The follower lacks the block ${quoted(id)}, so it is left out.`);
  }
  await nameBlock(exchange, undefined);
}

/** The split looks only at which rows have a label, never at its value, since the follower learns it. */
function chooseUses(table: Table, shared: Int32Array, { seed, validFraction }: Schedule, blockId: string): Uint8Array {
  const uses = Uint8Array.from(shared, (row) => {
    if (!table.hasLabel(row)) return USE.nothing;
    return table.isValid?.[row] ? USE.validation : USE.training;
  });
  if (table.isValid || validFraction === 0) return uses;
  const labelled = allRows({ rowCount: uses.length }).filter((at) => uses[at] === USE.training);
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
  if (uses.some((use) => use > USE.validation)) throw malformed('split of the rows');
  return uses;
}

function reportRows({ options }: Inputs, rows: Required<PlanValue['rows']>, table: Table): void {
  const [own, shared, train, valid] = [rows.own, rows.shared, rows.train, rows.valid].map(formatCount);
  const logger = loggerOf(options);
  if (!table.ids) logger.warn('The data has no ids, so only the numbers of rows were compared with the peer.');
  if (rows.shared < (options.minOverlap ?? 0)) {
    throw publicError('MISMATCH', `Only ${shared} rows are shared, which is below the follower's --min-overlap.`);
  }
  const unlabelled = rows.unlabelled > 0 ? `, and ${formatCount(rows.unlabelled)} left out for having no label` : '';
  logger.info(
    `${shared} of this party's ${own} rows are shared: ${train} for training, ${valid} for validation${unlabelled}.`,
  );
}
