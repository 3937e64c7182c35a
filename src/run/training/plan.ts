// The plan is all that is settled before a run's first step. It never changes, and `plan.ckpt` holds it.
import { FedbridgeError } from '../../core/errors.js';
import { flagOf, printable } from '../../core/text.js';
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
export const USE = { nothing: 0, training: 1, validation: 2 } as const;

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
  runId: string;
  schedule: Schedule;
  /** This party's own options and digests, to notice a change on resuming. */
  fingerprint: Values;
  blocks: BlockPlan[];
  rows: Summary['rows'];
}

/**
 * `Fitted` is what the method has learnt from the training rows, such as their encoding. The tensors are `uses`, one for
 * each shared row, and after a set intersection `ids`, as JSON.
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
  return { table, shared, trainRows: rowsFor(USE.training), validRows: rowsFor(USE.validation) };
}

/** Goes by the stored ids, since the file may have been reordered since the run began. */
function sharedRowsOf({ tensors }: Plan, table: Table): Int32Array {
  if (!tensors.ids) return allRows(table);
  const sharedIds = JSON.parse(Buffer.from(tensors.ids.data as Uint8Array).toString()) as string[];
  const rowOfId = new Map<string, number>();
  idsOf(table).forEach((id, row) => rowOfId.set(id, row));
  return Int32Array.from(sharedIds, (id) => rowOfId.get(id) as number);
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
