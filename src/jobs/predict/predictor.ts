// A party that is ready to predict: its half and its rows, and whatever else its options ask for.
import { ColumnCounter } from '../../metrics/evaluation/stability.js';
import type { JobContext } from '../../run/context.js';
import { type Fallback, openFallback } from '../scoring/fallback.js';
import { wantsFigures } from '../scoring/options.js';
import { Reasons } from '../scoring/reasons.js';
import { Scorer } from '../scoring/scorer.js';
import type { PredictConfig } from './options.js';

export class Predictor {
  /** Only if the figures are wanted. */
  readonly counter?: ColumnCounter;
  private opened?: { joint: Reasons; alone?: Reasons };

  private constructor(
    readonly scorer: Scorer<PredictConfig>,
    /** For the fallback, and for the figures of what the partner adds. */
    readonly baseline: Fallback | undefined,
  ) {
    if (wantsFigures(scorer.options)) this.counter = new ColumnCounter(scorer.half.profile);
  }

  static async open(options: PredictConfig, context: JobContext): Promise<Predictor> {
    const scorer = await Scorer.open(options, context);
    const { half } = scorer;
    const needsBaseline = options.fallback || (wantsFigures(options) && half.baselineSha256 !== undefined);
    try {
      const settings = { threads: options.threads, signal: context.stop.signal };
      return new Predictor(scorer, needsBaseline ? await openFallback(half, settings) : undefined);
    } catch (caught) {
      await scorer.model.close();
      throw caught;
    }
  }

  /** Call it after the handshake, which brings the follower's names. The baseline's names take in the joint model's. */
  async reasons(): Promise<{ joint?: Reasons; alone?: Reasons }> {
    const { options, half, model, followerNames, context } = this.scorer;
    if (this.opened || !(options.reasons || options.contributions)) return this.opened ?? {};
    const joint = await Reasons.open(half, model, { followerNames, logger: context.logger });
    const baseline = options.fallback ? this.baseline : undefined;
    return (this.opened = {
      joint,
      alone: baseline && (await Reasons.open(baseline.half, baseline.model, { after: joint.names })),
    });
  }

  async close(): Promise<void> {
    await Promise.all([this.scorer.model.close(), this.baseline?.model.close()]);
  }
}
