import type { Exchange } from '../../link/bridge/exchange.js';
import { awaitedLater } from '../../core/deferred.js';
import { FedbridgeError } from '../../core/errors.js';
import type { Role } from '../../core/role.js';
import { exampleIdBucket } from './farmhash.js';

const NAME = '_verify_example_ids';

/**
 * Fedlearner's check that both parties are on the same rows. Call it in the batch's iteration; on the follower, the
 * promise settles once the leader's hashes have come.
 */
export function verifyExampleIds(exchange: Exchange, role: Role, ids: string[], step: number): Promise<void> {
  const data = BigInt64Array.from(ids, exampleIdBucket);
  if (role === 'leader') return awaitedLater(exchange.send(NAME, { dtype: 'int64', shape: [ids.length], data }));
  const compared = exchange.receive(NAME).then(({ data: theirs }) => {
    if (
      theirs instanceof BigInt64Array &&
      theirs.length === data.length &&
      theirs.every((hash, at) => hash === data[at])
    )
      return;
    throw new FedbridgeError(
      'MISMATCH',
      `The parties' example ids differ at step ${step}. Check the join, and --batch-size on both.`,
    );
  });
  return awaitedLater(compared);
}
