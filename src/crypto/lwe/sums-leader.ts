// Encrypted sums over the follower's bins.
//
// The follower has put every row into one bin of each of its features. The leader has a pair of integers for every row,
// and learns their sums in each bin. All that the follower receives is ring-LWE ciphertext. After a set-up in which
// `SumsFollower` sends a hint, the leader may ask as often as it likes. docs/cryptography.md specifies the scheme.
import { awaitedLater } from '../../core/deferred.js';
import { FedbridgeError } from '../../core/errors.js';
import { arrayOf, freeArrays } from '../../core/tensor.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { receiveBytes, sendBytes } from '../../protocol/bytes.js';
import { MAX_SUM, PACKED_POLYNOMIAL_BYTES, PRIMES, SECRETS_PER_BATCH } from './parameters.js';
import { freshSecrets, shared } from './samplers.js';
import { TaskRunner } from './task-runner.js';
import { unpack } from './tasks.js';
import {
  agreeOnPolynomials,
  checkBinCount,
  chunkMessages,
  hintMessages,
  outOfRange,
  REPLY_BYTES_PER_BIN,
  replyName,
  type SumsOptions,
} from './wire.js';

const HINTS_PER_TASK = 128;

export interface SumsShape {
  rowCount: number;
  /** Over all of the follower's features. */
  binCount: number;
  /** No value that is asked about is larger in size. `largestSafeValue` gives one that leaves room for noise. */
  maxValue: number;
}

/** Secrets for the next queries, and the masks that they leave on the replies: by part of the hint, then by secret. */
interface SecretBatch {
  secrets: Uint8Array;
  usedCount: number;
  masks?: Promise<Uint32Array[][]>;
}

export class SumsLeader {
  private batch = freshBatch();
  private readonly pairs: Int32Array;
  private readonly groups: Uint8Array;

  private constructor(
    private readonly exchange: Exchange,
    private readonly shape: SumsShape,
    private readonly publics: Uint32Array,
    private readonly hints: Uint8Array,
    private readonly runner: TaskRunner,
  ) {
    this.pairs = shared(Int32Array, 2 * shape.rowCount);
    this.groups = shared(Uint8Array, shape.rowCount);
  }

  /** The set-up, in two iterations, while the follower calls `SumsFollower.open`. */
  static async open(exchange: Exchange, shape: SumsShape, options: SumsOptions = {}): Promise<SumsLeader> {
    const { rowCount, binCount, maxValue } = shape;
    checkBinCount(binCount);
    if (rowCount * maxValue > MAX_SUM) throw overflow();
    const publics = await agreeOnPolynomials(exchange, 'leader', rowCount);
    const runner = await TaskRunner.start(rowCount, binCount, options.threads);
    try {
      return new SumsLeader(exchange, shape, publics, await receiveHints(exchange, binCount, options), runner);
    } catch (caught) {
      await runner.close();
      throw caught;
    }
  }

  /**
   * One iteration and one round trip, with a query for each of the `wanted` groups of rows. `pairs` holds two integers
   * for each row, and `groups` each row's group. Returns for each query the two sums of each bin, with the follower's
   * noise. The follower learns only how many queries there are. Calls must not overlap.
   */
  async ask(pairs: Int32Array, groups: Uint8Array, wanted: readonly number[]): Promise<Int32Array[]> {
    const { exchange, runner, publics } = this;
    const { rowCount, binCount, maxValue } = this.shape;
    for (let i = 0; i < 2 * rowCount; i++) if (Math.abs(pairs[i]) > maxValue) throw overflow();
    this.pairs.set(pairs.subarray(0, 2 * rowCount));
    this.groups.set(groups.subarray(0, rowCount));
    const queries = wanted.map((group) => ({ group, ...this.takeSecret() }));
    await exchange.start();
    await runner.inOrder(
      chunkMessages(queries.length, rowCount),
      ({ query, firstRow }) => {
        const { group, batch, secret } = queries[query];
        const rows = { pairs: this.pairs, groups: this.groups, group, firstRow };
        return runner.run('encryptChunk', { publics, batch: batch.secrets, secret, ...rows });
      },
      (chunk, { name }) => sendBytes(exchange, name, chunk).then(() => freeArrays([chunk])),
    );
    // The masks are computed while the follower sums, and so are those of the next queries.
    const masks = queries.map(({ batch }) => this.masksOf(batch));
    void this.masksOf(this.batch);
    const sums = [];
    for (const [query, { secret }] of queries.entries()) {
      const name = replyName(query);
      const reply = arrayOf('uint32', await receiveBytes(exchange, name, binCount * REPLY_BYTES_PER_BIN));
      const mask = (await masks[query]).map((part) => part[secret]);
      sums.push(unmask(name, reply as Uint32Array, mask));
    }
    await exchange.commit();
    return sums;
  }

  /** The time since the last call that looked like waiting, but in which this party's threads were at work. */
  takeThreadMs(): number {
    return this.runner.takeThreadMs();
  }

  close(): Promise<void> {
    return this.runner.close();
  }

  /** Two queries under one secret would reveal their difference, so each is handed out once. */
  private takeSecret(): { batch: SecretBatch; secret: number } {
    const { batch } = this;
    const secret = batch.usedCount++;
    if (batch.usedCount === SECRETS_PER_BATCH) this.batch = freshBatch();
    return { batch, secret };
  }

  private masksOf(batch: SecretBatch): Promise<Uint32Array[][]> {
    const partBytes = HINTS_PER_TASK * PACKED_POLYNOMIAL_BYTES;
    const maskPart = (_: unknown, part: number): Promise<Uint32Array[]> => {
      const hints = this.hints.subarray(part * partBytes, (part + 1) * partBytes);
      return this.runner.run('makeMasks', { hints, batch: batch.secrets });
    };
    const length = Math.ceil(this.hints.length / partBytes);
    return (batch.masks ??= awaitedLater(Promise.all(Array.from({ length }, maskPart))));
  }
}

function freshBatch(): SecretBatch {
  return { secrets: freshSecrets(1), usedCount: 0 };
}

function overflow(): FedbridgeError {
  return new FedbridgeError('LIMIT_EXCEEDED', 'These values are too large for encrypted sums: a sum could overflow.');
}

async function receiveHints(exchange: Exchange, binCount: number, { onProgress }: SumsOptions): Promise<Uint8Array> {
  const hints = shared(Uint8Array, binCount * PACKED_POLYNOMIAL_BYTES);
  await exchange.start();
  for (const { name, from, to } of hintMessages(binCount)) {
    const bytes = await receiveBytes(exchange, name, (to - from) * PACKED_POLYNOMIAL_BYTES);
    if (!unpack(bytes)) throw outOfRange(name);
    hints.set(bytes, from * PACKED_POLYNOMIAL_BYTES);
    onProgress?.(to, binCount);
  }
  await exchange.commit();
  return hints;
}

/** Subtracts the mask from a reply, and centres each residue on 0. */
function unmask(name: string, reply: Uint32Array, maskParts: Uint32Array[]): Int32Array {
  const sums = new Int32Array(reply.length);
  let at = 0;
  for (const mask of maskParts) {
    for (let i = 0; i < mask.length; i++, at++) {
      const prime = PRIMES[i & 1];
      if (reply[at] >= prime) throw outOfRange(name);
      const residue = (reply[at] + prime - mask[i]) % prime;
      sums[at] = 2 * residue > prime ? residue - prime : residue;
    }
  }
  return sums;
}
