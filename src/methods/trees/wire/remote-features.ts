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
  readonly maxCuts: number;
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

  async sums(pairs: Int32Array, nodeOfRow: Uint8Array, wanted: readonly number[]): Promise<Int32Array[]> {
    const replies = await this.encrypted.ask(pairs, nodeOfRow, wanted);
    for (const reply of replies)
      for (let i = 0; i < reply.length; i++) if (Math.abs(reply[i]) > this.largestSum) throw malformed('histogram');
    return replies;
  }

  bits(cuts: readonly FeatureCut[]): Promise<Uint8Array[]> {
    return askForBits(this.exchange, cuts, this.rows.train + this.rows.valid);
  }
}
