// The plan is all that is settled before a run's first step. It never changes, and `plan.ckpt` holds it.
import { FedbridgeError } from '../../core/errors.js';
import { flagOf, printable } from '../../core/text.js';
import type { Tensors } from '../../core/tensor.js';
import { IdIndex } from '../../data/ids/id-index.js';
import { unflatten } from '../../data/ids/packed-ids.js';
import { allRows, idsOf } from '../../data/table/source.js';
import type { Source } from '../../data/table/source.js';
import { digestRows } from '../../data/table/digest-rows.js';
import type { Table } from '../../data/table/table.js';
import { flagFor, flagValue } from '../../options/option.js';
import type { OptionTable, Values } from '../../options/option.js';
import type { Bundle } from '../store/bundle.js';
import type { InputBinding } from '../store/trained-half.js';
import type { Summary } from '../summary.js';
import type { Schedule } from './schedule.js';

/** What a shared row is used for. */
export const USE = { nothing: 0, training: 1, validation: 2, test: 3 } as const;

export interface BlockPlan {
  id: string;
  /** Where its rows begin in `uses`. */
  offset: number;
  rowCount: number;
  trainCount: number;
  validCount: number;
  /** Of its content, for a block of a directory. */
  digest?: string;
}

export interface PlanValue extends Omit<InputBinding, 'preprocess' | 'cut'> {
  /** The version that the plan's file says. By default 1. */
  formatVersion?: number;
  runId: string;
  schedule: Schedule;
  /** What the method chose to fit the number of rows. Those that are options stand in the schedule too. */
  chosen?: { patience?: number; codec?: string };
  /** This party's own options and digests, to notice a change on resuming. */
  fingerprint: Values;
  blocks: BlockPlan[];
  rows: Summary['rows'];
  /** Of the training rows, if they have weights. Every method divides by it, so that their scale does not matter. */
  meanWeight?: number;
}

/**
 * `Fitted` is what the method has learnt from the training rows, such as their encoding. The tensors are `uses`, one for
 * each shared row, and after a set intersection the shared ids.
 */
export type Plan<Fitted = object> = Bundle<PlanValue & Fitted>;

/** One block of this party's data, or its whole file. */
export interface PlannedBlock {
  table: Table;
  /** The table's shared rows, in the order that both parties have. */
  shared: Int32Array;
  /** Indices into `shared`. */
  trainRows: Int32Array;
  validRows: Int32Array;
  testRows: Int32Array;
}

export async function readPlannedBlock(source: Source, plan: Plan, index: number): Promise<PlannedBlock> {
  const { id, offset, rowCount, digest } = plan.value.blocks[index];
  const table = await source.read(id);
  const shared = sharedRowsOf(plan, table);
  if (digest !== undefined && digestRows(table, shared) !== digest) {
    const message = `${table.path} has changed since the run began. Put it back, or start over with ${flagOf('fresh')}.`;
    throw new FedbridgeError('INVALID_DATA', message);
  }
  const uses = (plan.tensors.uses.data as Uint8Array).subarray(offset, offset + rowCount);
  const rowsFor = (use: number): Int32Array => allRows({ rowCount }).filter((at) => uses[at] === use);
  return {
    table,
    shared,
    trainRows: rowsFor(USE.training),
    validRows: rowsFor(USE.validation),
    testRows: rowsFor(USE.test),
  };
}

/** A plan of version 1 holds the ids as JSON, in the tensor `ids`. */
export function withSharedIds(plan: Plan, table: Table, shared: Int32Array): Plan {
  const { bytes, lengths } = idsOf(table).flatten(shared);
  const tensors: Tensors = {
    idBytes: { dtype: 'uint8', shape: [bytes.length], data: bytes },
    idLengths: { dtype: 'int32', shape: [lengths.length], data: lengths },
  };
  return { value: { ...plan.value, formatVersion: 2 }, tensors: { ...plan.tensors, ...tensors } };
}

function sharedIdsOf({ tensors: { ids, idBytes, idLengths } }: Plan): Iterable<string> | undefined {
  if (idBytes) return unflatten({ bytes: idBytes.data as Uint8Array, lengths: idLengths.data as Int32Array });
  return ids && (JSON.parse(Buffer.from(ids.data as Uint8Array).toString()) as string[]);
}

/** Goes by the stored ids, since the file may have been reordered since the run began. */
function sharedRowsOf(plan: Plan, table: Table): Int32Array {
  const sharedIds = sharedIdsOf(plan);
  if (!sharedIds) return allRows(table);
  const index = IdIndex.of(idsOf(table));
  const rows = new Int32Array(plan.value.blocks[0].rowCount);
  let at = 0;
  for (const id of sharedIds) rows[at++] = index.get(id) as number;
  index.free();
  return rows;
}

export interface Changes {
  /** With the values, for this party's user. */
  told: string;
  /** Only the flags, for the peer. */
  named: string;
}

/** What differs from the stored run and may not. A run that is older than an option had its default. */
export function changesSince(
  table: OptionTable,
  stored: Pick<PlanValue, 'schedule' | 'fingerprint'>,
  wanted: Pick<PlanValue, 'schedule' | 'fingerprint'>,
): Changes | undefined {
  const [before, now] = [stored, wanted].map(({ schedule, fingerprint }): Values => ({ ...schedule, ...fingerprint }));
  const shown = (values: Values, name: string): string =>
    JSON.stringify(flagValue(table[name], values[name] ?? table[name]?.default)) ?? 'not given';
  const names = Object.keys({ ...before, ...now }).filter(
    (name) => !['free', 'grows'].includes(table[name]?.resume ?? '') && shown(before, name) !== shown(now, name),
  );
  if (names.length === 0) return undefined;
  const flag = (name: string): string => flagFor(name, table[name]);
  const tell = (name: string): string =>
    table[name]?.resume === 'content'
      ? `the content of ${flag(name)}`
      : `${flag(name)} (${printable(shown(before, name), 80)} then, ${printable(shown(now, name), 80)} now)`;
  return { told: names.map(tell).join(', '), named: names.map(flag).join(', ') };
}
