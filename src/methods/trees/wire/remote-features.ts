// The follower's features as the leader's booster sees them.
import { NOISE_TAIL } from '../../../crypto/lwe/parameters.js';
import type { SumsLeader } from '../../../crypto/lwe/sums-leader.js';
import type { BinLayout } from '../../../data/features/binning/bins.js';
import type { Exchange } from '../../../link/bridge/exchange.js';
import { malformed } from '../../../protocol/messages.js';
import type { FeatureCut, FeatureHolder } from '../boosting/parties.js';
import { askForBits, maxValueFor, type Offer } from './messages.js';

export class RemoteFeatures implements FeatureHolder {
  readonly layouts: readonly BinLayout[];
  private readonly maxCuts: number;
  /** The features whose budget other jobs have helped to spend, each with the cuts that it is left with. */
  private readonly closed = new Map<number, Set<number>>();
  private readonly largestSum: number;

  constructor(
    private readonly exchange: Exchange,
    private readonly encrypted: SumsLeader,
    { layouts, maxCuts, noise }: Offer,
    private readonly rows: { train: number; valid: number },
  ) {
    this.layouts = layouts;
    this.maxCuts = maxCuts || Infinity;
    this.largestSum = maxValueFor(rows.train, noise) * (rows.train + NOISE_TAIL * noise) + 1;
  }

  offers(feature: number, index: number, usedCount: number): boolean {
    return usedCount < this.maxCuts && (this.closed.get(feature)?.has(index) ?? true);
  }

  async sums(pairs: Int32Array, nodeOfRow: Uint8Array, wanted: readonly number[]): Promise<Int32Array[]> {
    const replies = await this.encrypted.ask(pairs, nodeOfRow, wanted);
    for (const reply of replies)
      for (let i = 0; i < reply.length; i++) if (Math.abs(reply[i]) > this.largestSum) throw malformed('histogram');
    return replies;
  }

  async bits(cuts: readonly FeatureCut[]): Promise<Uint8Array[] | undefined> {
    const answer = await askForBits(this.exchange, cuts, this.rows.train + this.rows.valid);
    if (Array.isArray(answer)) return answer;
    const { feature, index } = answer.refused;
    if (this.closed.has(feature) || answer.left.includes(index)) throw malformed('refusal of a cut');
    this.closed.set(feature, new Set(answer.left));
    return undefined;
  }
}
