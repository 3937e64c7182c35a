// The follower's side of the encrypted sums. sums-leader.ts has the overview.
import { bytesOf, freeArrays } from '../../core/tensor.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { receiveBytes, sendBytes } from '../../protocol/bytes.js';
import { PRIMES, SECRETS_PER_BATCH } from './parameters.js';
import { freshSecrets, gaussianPairs, shared } from './samplers.js';
import { TaskRunner } from './task-runner.js';
import { type BinMatrix, divideByDelta, strideOf } from './tasks.js';
import {
  agreeOnPolynomials,
  checkBinCount,
  type ChunkMessage,
  chunkMessages,
  hintMessages,
  outOfRange,
  replyName,
  type SumsOptions,
} from './wire.js';

/** One feature: how many bins it has, 256 at most, and the bin of each row. Rows past `rowCount` are left out. */
export interface BinnedRows {
  binCount: number;
  bins: Uint8Array;
}

/** The noise on one reply. */
export interface Noise {
  deviation: number;
  /** 32 secret bytes. The same key gives the same noise, so that asking a query again gains nothing. */
  key: Uint8Array;
}

export class SumsFollower {
  private constructor(
    private readonly exchange: Exchange,
    private readonly matrix: BinMatrix,
    private readonly binCount: number,
    /** Each bin's r_j, which hides its rows in the hint. */
    private readonly secrets: Uint8Array,
    private readonly runner: TaskRunner,
  ) {}

  /** The set-up, in two iterations, while the leader calls `SumsLeader.open`. It fits only these rows, in this order. */
  static async open(
    exchange: Exchange,
    features: readonly BinnedRows[],
    rowCount: number,
    { threads, onProgress }: SumsOptions = {},
  ): Promise<SumsFollower> {
    const binCounts = features.map(({ binCount }) => binCount);
    const columns = binCounts.flatMap((length, feature) => Array.from({ length }, (_, bin) => ({ feature, bin })));
    checkBinCount(columns.length);
    const matrix = { rowCount, binCounts, bins: shared(Uint8Array, features.length * strideOf(rowCount)) };
    features.forEach(({ bins }, feature) => matrix.bins.set(bins.subarray(0, rowCount), feature * strideOf(rowCount)));
    const secrets = freshSecrets(Math.ceil(columns.length / SECRETS_PER_BATCH));
    const runner = await TaskRunner.start(rowCount, columns.length, threads);
    try {
      const publics = await agreeOnPolynomials(exchange, 'follower', rowCount);
      await exchange.start();
      await runner.inOrder(
        hintMessages(columns.length),
        ({ from, to }) =>
          runner.run('makeHints', { matrix, publics, secrets, firstColumn: from, columns: columns.slice(from, to) }),
        async (hints, { name, to }) => {
          await sendBytes(exchange, name, hints);
          freeArrays([hints]);
          onProgress?.(to, columns.length);
        },
      );
      await exchange.commit();
    } catch (caught) {
      await runner.close();
      throw caught;
    }
    return new SumsFollower(exchange, matrix, columns.length, secrets, runner);
  }

  /** Answers one call of the leader's `ask`. `noises` has an entry for each of its queries. */
  async answer(noises: readonly Noise[]): Promise<void> {
    const { exchange, matrix, secrets, runner } = this;
    const sums = new Float64Array(4 * this.binCount);
    const replies: Uint32Array[] = [];
    const messages = chunkMessages(noises.length, matrix.rowCount);
    const lastFirstRow = messages.at(-1)?.firstRow;
    const sumChunk = async ({ name, firstRow, byteCount }: ChunkMessage): Promise<Uint32Array | undefined> => {
      const chunk = await receiveBytes(exchange, name, byteCount);
      const ownsBuffer = chunk.length === chunk.buffer.byteLength;
      return runner.run(
        'sumChunk',
        { matrix, secrets, firstRow, chunk },
        ownsBuffer ? [chunk.buffer as ArrayBuffer] : [],
      );
    };
    await exchange.start();
    await runner.inOrder(messages, sumChunk, (part, { name, query, firstRow }) => {
      if (!part) throw outOfRange(name);
      for (let i = 0; i < part.length; i++) sums[i] += part[i];
      if (firstRow !== lastFirstRow) return;
      replies.push(replyOf(sums, noises[query]));
      sums.fill(0);
    });
    // The leader reads nothing until it has sent all, so an earlier reply could block both parties.
    for (const [query, reply] of replies.entries()) await sendBytes(exchange, replyName(query), bytesOf(reply));
    await exchange.commit();
  }

  /** The time since the last call that looked like waiting, but in which this party's threads were at work. */
  takeThreadMs(): number {
    return this.runner.takeThreadMs();
  }

  close(): Promise<void> {
    return this.runner.close();
  }
}

/** Never send the sums themselves: their low half is an error that depends on the bins, and the division removes it. */
function replyOf(sums: Float64Array, { deviation, key }: Noise): Uint32Array {
  const reduced = new Uint32Array(sums.length);
  for (let i = 0; i < sums.length; i++) reduced[i] = sums[i] - Math.floor(sums[i] / PRIMES[i & 3]) * PRIMES[i & 3];
  const reply = divideByDelta(reduced);
  if (deviation === 0) return reply;
  const noise = gaussianPairs(key, reply.length / 2, deviation);
  for (let i = 0; i < reply.length; i++) reply[i] = (reply[i] + noise[i] + PRIMES[i & 1]) % PRIMES[i & 1];
  return reply;
}
