// Finding the rows that both parties hold.
import type { Exchange } from '../../link/bridge/exchange.js';
import { FedbridgeError, publicError } from '../../core/errors.js';
import type { Logger } from '../../core/logger.js';
import { otherRole } from '../../core/role.js';
import type { Role } from '../../core/role.js';
import { formatCount, quoted } from '../../core/text.js';
import { describeIds } from '../../data/table/ids.js';
import type { Table } from '../../data/table/table.js';
import { intersect, verifySameIds } from '../../matching/ecdh/psi.js';
import { BLOCK, BLOCK_ANSWER, NO_SHARED_IDS, hear, tell } from '../../protocol/messages.js';
import type { JobContext } from '../../run/context.js';
import { WHOLE_FILE, allRows, idsOf } from '../../data/table/source.js';
import type { Source } from '../../data/table/source.js';

/** Below this share of the smaller file, the ids are more likely written differently than truly different. */
const FEW_SHARED = 0.1;

/** This party's shared rows, in the byte order of their ids. */
export async function intersectRows(
  exchange: Exchange,
  table: Table,
  { role, minOverlap }: { role: Role; minOverlap?: number },
  { logger, observe, stop: { signal } }: JobContext,
): Promise<Int32Array> {
  const ids = idsOf(table);
  const onProgress = (done: number, total: number): void => observe({ kind: 'progress', done, total });
  const { rows, peerCount } = await intersect(exchange, { role, ids, minOverlap, signal, onProgress });
  if (rows.length >= FEW_SHARED * Math.min(ids.length, peerCount) && rows.length > 0) return rows;

  const counts = `the ${role} has ${formatCount(ids.length)} and the ${otherRole(role)} ${formatCount(peerCount)}`;
  const advice = `The ids here are ${describeIds(ids)}. Compare that with the other side, and check --id-column on both.`;
  if (rows.length === 0) {
    // Each party words this itself, so neither leaves before the other knows.
    await tell(exchange, NO_SHARED_IDS, {}).catch(() => {});
    const publicReason = `No ids are shared: ${counts}.`;
    throw new FedbridgeError('MISMATCH', `${publicReason} ${advice}`, { publicReason });
  }
  logger.warn(`Only ${formatCount(rows.length)} ids are shared: ${counts}. ${advice}`);
  return rows;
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
