// Finding the rows that both parties hold.
import type { Exchange } from '../../link/bridge/exchange.js';
import { FedbridgeError, publicError } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { otherRole } from '../../core/role.js';
import type { Role } from '../../core/role.js';
import { formatCount, quoted } from '../../core/text.js';
import { describeIds, unmatchedKinds } from '../../data/ids/id-kinds.js';
import type { RowIds } from '../../data/ids/row-ids.js';
import type { Table } from '../../data/table/table.js';
import { intersect, OT_FEATURE } from '../../matching/intersect.js';
import type { Intersection, MatchingOptions } from '../../matching/intersect.js';
import { verifySameIds } from '../../matching/same-ids.js';
import { BLOCK, BLOCK_ANSWER, NO_SHARED_IDS, hear, malformed, tell } from '../../protocol/messages.js';
import type { JobContext } from '../../run/context.js';
import { WHOLE_FILE, allRows, idsOf } from '../../data/table/source.js';
import type { Source } from '../../data/table/source.js';

/** Below this share of the smaller file, the ids are more likely written differently than truly different. */
const FEW_SHARED = 0.1;
/** OT extension sends tensors of up to 3 MB, which a party with a lower limit would refuse. */
const LEAST_OT_TENSOR_BYTES = 2 ** 22;

type OverlapOptions = { role: Role; minOverlap?: number };

/** The protocols that this party offers in the handshake, besides the one that every release has. */
export function matchingFeatures({ maxTensorBytes = Infinity }: { maxTensorBytes?: number }): string[] {
  return maxTensorBytes >= LEAST_OT_TENSOR_BYTES ? [OT_FEATURE] : [];
}

/** What both parties must have alike for their ids to compare, as terms of the handshake. */
export function idTermsOf(ids: RowIds | undefined): string[] {
  const terms = ids && ids.columns.length > 1 ? [`--id-column (${ids.columns.length} columns)`] : [];
  return ids && ids.format.kind !== 'exact' ? [...terms, `--id-format ${ids.format.kind}`] : terms;
}

export function matchingOptions(
  ids: RowIds,
  { role, minOverlap }: OverlapOptions,
  features: readonly string[],
  { observe, stop: { signal } }: JobContext,
): MatchingOptions {
  const onProgress = (done: number, total: number): void => observe({ kind: 'progress', done, total });
  return { role, ids, features, minOverlap, signal, onProgress };
}

/** This party's shared rows, in the byte order of their ids. `features` are those that both parties have. */
export async function intersectRows(
  exchange: Exchange,
  table: Table,
  options: OverlapOptions,
  features: readonly string[],
  context: JobContext,
): Promise<Int32Array> {
  const ids = idsOf(table);
  const found = await intersect(exchange, matchingOptions(ids, options, features, context));
  if (found.rows.length === 0) {
    // Each party words this itself, so neither leaves before the other knows.
    await tell(exchange, NO_SHARED_IDS, {}).catch(() => {});
    const publicReason = overlapText(ids, found, options.role);
    throw new FedbridgeError('MISMATCH', `${publicReason} ${adviceOn(ids)}`, { publicReason });
  }
  warnOfUnmatchedIds(ids, found, options.role, context.logger);
  return found.rows;
}

/** Warns of signs that the two parties write their ids differently. */
export function warnOfUnmatchedIds(ids: RowIds, found: Intersection, role: Role, logger: Logger): void {
  if (found.rows.length < FEW_SHARED * Math.min(ids.length, found.peerCount))
    logger.warn(`${overlapText(ids, found, role)} ${adviceOn(ids)}`);
  for (const warning of unmatchedKinds(ids, found.rows)) logger.warn(warning);
}

function overlapText(ids: RowIds, { rows, peerCount }: Intersection, role: Role): string {
  const counts = `the ${role} has ${formatCount(ids.length)} and the ${otherRole(role)} ${formatCount(peerCount)}`;
  return `${rows.length === 0 ? 'No' : `Only ${formatCount(rows.length)}`} ids are shared: ${counts}.`;
}

function adviceOn(ids: RowIds): string {
  return `The ids here are ${describeIds(ids)}. Compare that with the other side, and check --id-column and --id-format on both.`;
}

/** All the rows of a table that was joined beforehand, once the peer's is known to match it row by row. */
export async function verifyRows(exchange: Exchange, table: Table, blockId: string, role: Role): Promise<Int32Array> {
  const { same, peerCount } = await verifySameIds(exchange, table.ids ?? new Array<string>(table.rowCount).fill(''));
  if (same) return allRows(table);
  const counts = `the ${role} has ${formatCount(table.rowCount)} rows and the ${otherRole(role)} ${formatCount(peerCount)}`;
  const fault = `do not hold the same ids in the same order: ${counts}`;
  if (blockId === WHOLE_FILE) throw publicError('MISMATCH', `The two files ${fault}. Use --align psi to match them.`);
  throw new FedbridgeError('MISMATCH', `The two blocks ${quoted(blockId)} ${fault}. Join them again.`, {
    publicReason: `The two copies of a block ${fault}.`,
  });
}

/** The leader names a block, or none at the end, and the follower says whether it has it. */
export async function nameBlock(exchange: Exchange, blockId: string | undefined): Promise<boolean> {
  await tell(exchange, BLOCK, { id: blockId });
  return blockId !== undefined && (await hear(exchange, BLOCK_ANSWER)).has;
}

/** The follower's side of `nameBlock`: each named block that it has. */
export async function* namedBlocks(exchange: Exchange, source: Source, logger: Logger): AsyncIterable<string> {
  for (;;) {
    const { id } = await hear(exchange, BLOCK);
    if (id === undefined) return;
    await tell(exchange, BLOCK_ANSWER, { has: source.has(id) });
    if (source.has(id)) yield id;
    else logger.warn(`The leader named the block ${quoted(id)}, which is not in ${source.path}.`);
  }
}

/** The blocks that both parties have, in the leader's order. */
export async function* sharedBlocks(
  exchange: Exchange,
  role: Role,
  source: Source,
  { logger, observe }: JobContext,
): AsyncIterable<string> {
  if (source.layout === 'file') {
    yield WHOLE_FILE;
    return;
  }
  if (role === 'follower') {
    let count = 0;
    for await (const id of namedBlocks(exchange, source, logger)) {
      if (++count > source.blockIds.length) throw malformed('list of blocks');
      yield id;
    }
    return;
  }
  for (const [at, id] of source.blockIds.entries()) {
    observe({ kind: 'progress', done: at, total: source.blockIds.length });
    if (await nameBlock(exchange, id)) yield id;
    else logger.warn(`The follower lacks the block ${quoted(id)}, so it is left out.`);
  }
  await nameBlock(exchange, undefined);
}
