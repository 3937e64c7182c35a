// A party that is ready to predict: its half and its rows, and whatever else its options ask for.
import { DriftMonitor } from '../../data/checks/drift.js';
import { UnknownLabels } from '../../data/checks/label-checks.js';
import type { Source } from '../../data/table/source.js';
import type { Exchange } from '../../link/bridge/exchange.js';
import { ColumnCounter } from '../../metrics/evaluation/stability.js';
import { type InferenceModel, loadForInference } from '../../onnx/inference-model.js';
import { mostWorkers } from '../../options/workers.js';
import { Cut } from '../../protocol/cut.js';
import { SCORING_DETAILS, disagreement, shakeHands } from '../../protocol/handshake.js';
import type { InferenceContext } from '../../protocol/joint-inference.js';
import type { JobContext } from '../../run/context.js';
import type { TrainedHalf } from '../../run/store/trained-half.js';
import { idTermsOf, matchingFeatures } from '../common/align.js';
import { type Fallback, openFallback } from '../scoring/fallback.js';
import { openHalf, openRowsToScore } from '../scoring/inputs.js';
import { wantsFigures } from '../scoring/options.js';
import { namesToShare, Reasons } from '../scoring/reasons.js';
import type { PredictConfig } from './options.js';

export class Predictor {
  /** These three are given the rows that are scored. Only the leader has the second, and the third needs figures. */
  readonly drift: DriftMonitor;
  readonly unknownLabels?: UnknownLabels;
  readonly counter?: ColumnCounter;
  /** Those that both parties have, once they have shaken hands. */
  features: string[] = [];
  /** On the leader, once it has shaken hands with a follower that shares them. */
  private followerNames?: string[];
  private opened?: { joint: Reasons; alone?: Reasons };

  private constructor(
    readonly options: PredictConfig,
    readonly context: JobContext,
    readonly half: TrainedHalf,
    readonly source: Source,
    readonly model: InferenceModel,
    /** For the fallback, and for the figures of what the partner adds. */
    readonly baseline: Fallback | undefined,
  ) {
    this.drift = new DriftMonitor(half.profile);
    this.unknownLabels = half.target && new UnknownLabels(half.target);
    if (wantsFigures(options)) this.counter = new ColumnCounter(half.profile);
  }

  static async open(options: PredictConfig, context: JobContext): Promise<Predictor> {
    const { logger, observe } = context;
    observe({ kind: 'phase', phase: 'reading' });
    const half = await openHalf(options, logger);
    const source = await openRowsToScore('predict', options, half);
    const settings = { threads: options.threads, signal: context.stop.signal };
    const model = await loadForInference(half.modelPath, { ...settings, logger });
    const needsBaseline = options.fallback || (wantsFigures(options) && half.baselineSha256 !== undefined);
    try {
      const baseline = needsBaseline ? await openFallback(half, settings) : undefined;
      return new Predictor(options, context, half, source, model, baseline);
    } catch (caught) {
      await model.close();
      throw caught;
    }
  }

  /** Refuses a peer whose half is of another run. */
  async shakeHands(exchange: Exchange): Promise<void> {
    const { options, source } = this;
    const { role } = options;
    const { pairing } = this.half;
    const names = role === 'follower' ? await namesToShare(this.half, options.shareNames) : undefined;
    const own = {
      role,
      command: 'predict',
      terms: idTermsOf(source.first.ids),
      features: matchingFeatures(options),
      layout: source.layout,
      workers: mostWorkers(options),
    };
    const { peer, features } = await shakeHands(exchange, own, SCORING_DETAILS, { pairing, names });
    this.followerNames = peer.names;
    this.features = features;
    if (peer.pairing === pairing) return;
    throw disagreement(
      role,
      'the run in --from',
      pairing,
      peer.pairing,
      'Halves of different runs do not fit together.',
    );
  }

  on(exchange: Exchange): InferenceContext {
    return { exchange, cut: new Cut(exchange, this.half.cut), model: this.model };
  }

  /** Call it after the handshake, which brings the follower's names. The baseline's names take in the joint model's. */
  async reasons(): Promise<{ joint?: Reasons; alone?: Reasons }> {
    const { options, half, model, followerNames, context } = this;
    if (this.opened || !(options.reasons || options.contributions)) return this.opened ?? {};
    const joint = await Reasons.open(half, model, { followerNames, logger: context.logger });
    const baseline = options.fallback ? this.baseline : undefined;
    return (this.opened = {
      joint,
      alone: baseline && (await Reasons.open(baseline.half, baseline.model, { after: joint.names })),
    });
  }

  async close(): Promise<void> {
    await Promise.all([this.model.close(), this.baseline?.model.close()]);
  }
}
