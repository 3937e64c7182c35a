import type { Logger } from '../../../core/logger.js';
import type { InferenceModel } from '../../../onnx/inference-model.js';
import type { TrainedHalf } from '../../../run/store/trained-half.js';
import { Reasons } from '../../scoring/reasons.js';

/** A loaded model. On the leader it also explains its scores, for which it prepares when it is first asked. */
export class ServedModel {
  private opened?: { followerNames?: readonly string[]; reasons: Promise<Reasons> };

  constructor(
    private readonly half: TrainedHalf,
    readonly model: InferenceModel,
    private readonly logger: Logger,
  ) {}

  /** A follower that restarts may share its names, or stop sharing them. */
  reasons(followerNames: readonly string[] | undefined): Promise<Reasons> {
    if (!this.opened || this.opened.followerNames !== followerNames) {
      const { half, model, logger } = this;
      this.opened = { followerNames, reasons: Reasons.open(half, model, { followerNames, logger }) };
    }
    return this.opened.reasons;
  }
}
