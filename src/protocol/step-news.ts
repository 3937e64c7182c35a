// What each party tells the other about checkpoints, inside a step's own iteration so that it costs no round trip. On the
// wire it is a float64 tensor of the four numbers below and then the ranks. A step with no news sends an empty one.
import type { Exchange } from '../link/bridge/exchange.js';
import { malformed } from './messages.js';

const NAME = '_ckpt';

export interface StepNews {
  /** From the leader, the order to save after this step. From the follower, a wish for such an order. */
  wantsCheckpoint: boolean;
  /** The latest step that the sender has saved, and how long that took. */
  savedStep: number;
  saveMs: number;
  /** How long the sender has computed on this link. */
  computeMs: number;
  /** The sender's workers that are waiting to join. */
  waitingRanks: number[];
}

export function sendStepNews(exchange: Exchange, news: StepNews | undefined): Promise<void> {
  const data = Float64Array.from(
    news ? [Number(news.wantsCheckpoint), news.savedStep, news.saveMs, news.computeMs, ...news.waitingRanks] : [],
  );
  return exchange.send(NAME, { dtype: 'float64', shape: [data.length], data });
}

export async function receiveStepNews(exchange: Exchange): Promise<StepNews | undefined> {
  const { data } = await exchange.receive(NAME);
  if (data instanceof Float64Array && data.length === 0) return undefined;
  if (!(data instanceof Float64Array && data.length >= 4 && data.every((value) => value >= 0 && value < 2 ** 53))) {
    throw malformed('checkpoint signal');
  }
  const [wants, savedStep, saveMs, computeMs, ...waitingRanks] = data;
  return { wantsCheckpoint: wants === 1, savedStep, saveMs, computeMs, waitingRanks };
}
