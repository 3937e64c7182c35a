// What the parties say to each other besides the encrypted sums. Everything is checked as it arrives.
import * as z from 'zod';
import { arrayOf, bytesOf } from '../../../core/tensor.js';
import { largestSafeValue, MAX_BINS, MAX_BINS_PER_FEATURE } from '../../../crypto/lwe/parameters.js';
import type { BinLayout } from '../../../data/features/binning/bins.js';
import { MAX_CLASSES } from '../../../data/read/limits.js';
import type { Exchange } from '../../../link/bridge/exchange.js';
import { receiveCount, sendBytes, sendCount } from '../../../protocol/bytes.js';
import type { Traffic } from '../../../protocol/cut.js';
import { count, defineMessage, malformed } from '../../../protocol/messages.js';
import type { FeatureCut } from '../boosting/parties.js';
import { cutCountOf } from '../model/cuts.js';

/** The integer that stands for the largest gradient, unless the rows are so many that a sum could overflow. */
const MAX_VALUE = 63;

export const TASK = defineMessage('task', { logitCount: z.int().min(1).max(MAX_CLASSES) });

const layout = z
  .object({
    kind: z.enum(['ordered', 'category']),
    binCount: z.int().min(1).max(MAX_BINS_PER_FEATURE),
    hasRest: z.boolean(),
  })
  .refine((bins) => cutCountOf(bins) >= 0);

/** The follower's features, and the limits that it will hold the leader to. A limit of 0 is none. */
export const OFFER = defineMessage('offer', {
  layouts: z.array(layout).min(1).max(MAX_BINS),
  names: z.array(z.string()).optional(),
  maxCuts: count,
  maxQueries: count,
  noise: z.number().nonnegative(),
});
export type Offer = z.infer<typeof OFFER.schema>;

/** After a scorecard's last round, a follower that shares its names says what each of its groups of bins holds. */
export const BIN_NAMES = defineMessage('bin-names', { names: z.array(z.array(z.string())) });

/** Both parties work it out alike. Throws if any value at all could overflow a sum. */
export function maxValueFor(rowCount: number, noise: number): number {
  return largestSafeValue(rowCount, MAX_VALUE, noise);
}

/** Other jobs on the follower's data set have spent the rest of a feature's budget, and only the cuts in `left` remain. */
export interface CutRefusal {
  refused: FeatureCut;
  left: Int32Array;
}

/**
 * One iteration: the leader names cuts, often none, and the follower sends every row's bit for each. In place of a
 * cut's bits it may send a refusal, as int32, which ends its answer.
 */
export async function askForBits(
  exchange: Exchange,
  cuts: readonly FeatureCut[],
  rowCount: number,
): Promise<Uint8Array[] | CutRefusal> {
  await exchange.start();
  await sendBytes(exchange, 'cuts', bytesOf(Uint32Array.from(cuts.flatMap(({ feature, index }) => [feature, index]))));
  const bits = [];
  for (const [i, cut] of cuts.entries()) {
    const { dtype, data } = await exchange.receive(`bits.${i}`);
    if (dtype === 'int32') return exchange.commit().then(() => ({ refused: cut, left: data as Int32Array }));
    if (dtype !== 'uint8' || data.length !== Math.ceil(rowCount / 8)) throw malformed("cut's bits");
    // Copied, since a view would keep the whole of the link's buffer alive.
    bits.push(new Uint8Array(data as Uint8Array));
  }
  await exchange.commit();
  return bits;
}

/** The other side of `askForBits`. `disclose` gives a cut's bits or a refusal. Resolves to false after a refusal. */
export async function answerWithBits(
  exchange: Exchange,
  layouts: readonly BinLayout[],
  mostCuts: number,
  disclose: (cut: FeatureCut, position: number) => Promise<Uint8Array | CutRefusal>,
): Promise<boolean> {
  await exchange.start();
  const { dtype, data } = await exchange.receive('cuts');
  if (dtype !== 'uint8' || data.length % 8 !== 0 || data.length > 8 * mostCuts) throw malformed('list of cuts');
  const numbers = arrayOf('uint32', data as Uint8Array) as Uint32Array;
  for (let i = 0; 2 * i < numbers.length; i++) {
    const [feature, index] = numbers.subarray(2 * i);
    if (feature >= layouts.length || index >= cutCountOf(layouts[feature])) throw malformed('cut');
    const answer = await disclose({ feature, index }, i);
    if ('refused' in answer) {
      await exchange.send(`bits.${i}`, { dtype: 'int32', shape: [answer.left.length], data: answer.left });
      return exchange.commit().then(() => false);
    }
    await sendBytes(exchange, `bits.${i}`, answer);
  }
  await exchange.commit();
  return true;
}

/** Ends a round. It is 0 if training goes on, so that the follower does not learn which rounds did better. */
export async function sendKeptRounds(exchange: Exchange, keptRounds: number): Promise<void> {
  await exchange.start();
  await sendCount(exchange, 'kept', keptRounds);
  await exchange.commit();
}

export async function receiveKeptRounds(exchange: Exchange, roundsDone: number): Promise<number> {
  await exchange.start();
  const keptRounds = await receiveCount(exchange, 'kept');
  await exchange.commit();
  if (keptRounds > roundsDone) throw malformed('number of rounds to keep');
  return keptRounds;
}

/** Counts the bytes of the tensors that cross. */
export function metered(exchange: Exchange, traffic: Traffic): Exchange {
  const sizeOf = (data: object): number => (ArrayBuffer.isView(data) ? data.byteLength : 0);
  return {
    start: () => exchange.start(),
    commit: () => exchange.commit(),
    send(name, tensor) {
      traffic.sent += sizeOf(tensor.data);
      return exchange.send(name, tensor);
    },
    async receive(name) {
      const tensor = await exchange.receive(name);
      traffic.received += sizeOf(tensor.data);
      return tensor;
    },
  };
}
